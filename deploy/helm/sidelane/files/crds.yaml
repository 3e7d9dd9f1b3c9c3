# `sidelane contracts` writes this file from the models of the API.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: agents.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Agent
    plural: agents
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection agents.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              model:
                type: string
                description: The name of a model.
              instructions:
                type: string
                description: '`{{name}}` takes a value from `agent.variables`.'
              variables:
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                description: Defaults for `agent.variables`. The model reads these.
              tools:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type:
                      type: string
                    name:
                      type: string
                  required:
                  - type
                  - name
                description: As in a request. A string is a tool's name.
              timeout_seconds:
                type: number
                description: Its deadline when it is called as a tool.
            required:
            - model
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: aliases.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Alias
    plural: aliases
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection aliases.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              install_values:
                type: object
                additionalProperties:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type:
                      type: string
                    value:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description:
                      type: string
                    has_value:
                      type: boolean
                  required:
                  - type
                  - value
                  not:
                    anyOf:
                    - required:
                      - value
                      - type
                      properties:
                        type:
                          enum:
                          - secret
                        value:
                          not:
                            maxLength: 0
              call_variables:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  type:
                    type: string
                  properties:
                    type: object
                    additionalProperties:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        type:
                          type: string
                        title:
                          type: string
                        description:
                          type: string
                        enum:
                          type: array
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                        default:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        x-secret:
                          type: boolean
                      required:
                      - type
                  required:
                    type: array
                    items:
                      type: string
              tool:
                type: string
              arguments:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: Fixed, and hidden from the model.
              result_filter:
                type: string
                description: A jq filter over a successful JSON result.
              max_result_chars:
                type: integer
                description: A longer result is cut at whole items.
            required:
            - tool
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apiconnectors.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: ApiConnector
    plural: apiconnectors
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection api_connectors.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              install_values:
                type: object
                additionalProperties:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type:
                      type: string
                    value:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description:
                      type: string
                    has_value:
                      type: boolean
                  required:
                  - type
                  - value
                  not:
                    anyOf:
                    - required:
                      - value
                      - type
                      properties:
                        type:
                          enum:
                          - secret
                        value:
                          not:
                            maxLength: 0
              call_variables:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  type:
                    type: string
                  properties:
                    type: object
                    additionalProperties:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        type:
                          type: string
                        title:
                          type: string
                        description:
                          type: string
                        enum:
                          type: array
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                        default:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        x-secret:
                          type: boolean
                      required:
                      - type
                  required:
                    type: array
                    items:
                      type: string
              auth:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  type:
                    type: string
                  token:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  header:
                    type: string
                  value:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  username:
                    type: string
                  password:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  token_url:
                    type: string
                  client_id:
                    type: string
                  client_secret:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  scope:
                    type: string
                  audience:
                    type: string
                  resource:
                    type: string
                  grant:
                    type: string
                    description: RFC 8693, or Microsoft Entra's on-behalf-of grant.
                  subject_token_type:
                    type: string
                    description: The type that RFC 8693 declares for the caller's token.
                  oauth_client:
                    type: string
              timeout_seconds:
                type: number
                description: The call's total deadline.
              propagate_trace_context:
                type: boolean
                description: Send the call's W3C `traceparent` to the upstream.
              http_url:
                type: string
              parameters:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              request:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  method:
                    type: string
                  query:
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                  headers:
                    type: object
                    additionalProperties:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                  body:
                    x-kubernetes-preserve-unknown-fields: true
                    nullable: true
              argument_options:
                type: object
                additionalProperties:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    style:
                      type: string
                      description: How a list or an object is serialized.
                    default:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      description: Sent if the argument is absent or null.
                    omit_null:
                      type: boolean
                      description: Treat null as an absent argument.
                    content_type:
                      type: string
                      description: The Content-Type of its multipart part.
              imported_from:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  name:
                    type: string
                    description: The name of the import.
                  title:
                    type: string
                    description: The document's `info.title`.
                  operation:
                    type: string
                    description: The method and the path.
                  operation_id:
                    type: string
                  selected_by:
                    type: string
                    description: The entry of `operations` that selected it.
                  options:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    description: The import's options, without `auth`.
                  description_digest:
                    type: string
                  request_digest:
                    type: string
                required:
                - name
                - title
                - operation
                - operation_id
                - selected_by
                - options
                - description_digest
                - request_digest
              response_headers:
                type: array
                items:
                  type: string
                description: These join the result.
              result_filter:
                type: string
                description: A jq filter over a successful JSON result.
              max_result_chars:
                type: integer
                description: A longer result is cut at whole items.
              read_only:
                type: boolean
                description: By default, from the method.
              destructive:
                type: boolean
                description: By default, from the method.
              idempotent:
                type: boolean
                description: By default, from the method.
            required:
            - http_url
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: credentials.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Credential
    plural: credentials
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection credentials.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              user:
                type: string
              password:
                type: object
                description: A key of a Secret in this namespace.
                required:
                - secretKeyRef
                properties:
                  secretKeyRef:
                    type: object
                    required:
                    - name
                    - key
                    properties:
                      name:
                        type: string
                      key:
                        type: string
              host:
                type: string
              port:
                type: integer
              db_type:
                type: string
                description: '`mysql`, `postgres`, `mongodb`, `mssql`, `oracle` or an SQLAlchemy dialect.'
              db_name:
                type: string
              secure:
                type: boolean
                description: Reach the database over verified TLS. By default, unless `host` is local.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: evalscenarios.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: EvalScenario
    plural: evalscenarios
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection eval_scenarios.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              input:
                x-kubernetes-preserve-unknown-fields: true
                nullable: true
              tool_variables:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: Test data that readers can see.
              tool_variable_secrets:
                type: object
                additionalProperties:
                  type: object
                  description: A key of a Secret in this namespace.
                  required:
                  - secretKeyRef
                  properties:
                    secretKeyRef:
                      type: object
                      required:
                      - name
                      - key
                      properties:
                        name:
                          type: string
                        key:
                          type: string
                description: Write-only values, which are stored encrypted and masked in tool results.
              agent_variables:
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
                description: For the agent's instructions.
              expect:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  equals:
                    type: string
                    description: The whole answer, but for space at its ends.
                  contains:
                    type: array
                    items:
                      type: string
                    description: In any letter case.
                  not_contains:
                    type: array
                    items:
                      type: string
                  matches:
                    type: string
                    description: A regular expression, found anywhere.
                  tools_called:
                    type: array
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        name:
                          type: string
                        arguments:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                          description: The call may have more.
                      required:
                      - name
                  tools_not_called:
                    type: array
                    items:
                      type: string
              suite:
                type: string
                description: The name of its evaluation suite.
            required:
            - input
            - suite
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: evalsuites.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: EvalSuite
    plural: evalsuites
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection eval_suites.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              agent:
                type: string
                description: An agent's name or id. A run may name another.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: issuers.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Issuer
    plural: issuers
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection issuers.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              issuer:
                type: string
                description: The `iss` of its tokens, such as its OIDC issuer URL.
              audience:
                type: string
                description: A value that the `aud` of a token must contain.
              jwks_uri:
                type: string
                description: The URL of its signing keys. Null reads it from the issuer's metadata.
              subject_claim:
                type: string
                description: The path of the claim with the end user's id.
              variables:
                type: object
                additionalProperties:
                  type: string
                description: The claim path of each bound variable, such as `tenant.id`.
              open_variables:
                type: array
                items:
                  type: string
                description: The only variable names that a request may send.
              oauth_scopes:
                type: array
                items:
                  type: string
                description: The scopes that an MCP client is told to request.
              policy:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  requests_per_minute:
                    type: integer
                  calls_per_day:
                    type: integer
                    description: Tool calls, nested ones too, per UTC day.
                  tokens_per_day:
                    type: integer
                    description: Input and output tokens per UTC day.
                  tools:
                    type: array
                    items:
                      type: string
                    description: Globs of the tools that the key may call.
                  models:
                    type: array
                    items:
                      type: string
                    description: Globs of the models that the key may use. Null means none for a key with
                      bound values, and all for any other. An update that omits it keeps it.
                  per_end_user:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      requests_per_minute:
                        type: integer
                      calls_per_day:
                        type: integer
                        description: Tool calls, nested ones too, per UTC day.
                      tokens_per_day:
                        type: integer
                        description: Input and output tokens per UTC day.
                    description: Limits for each end user.
                description: As on a key. A null `models` allows no model.
            required:
            - issuer
            - audience
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: mcpservers.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: McpServer
    plural: mcpservers
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection mcp_servers.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              install_values:
                type: object
                additionalProperties:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type:
                      type: string
                    value:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description:
                      type: string
                    has_value:
                      type: boolean
                  required:
                  - type
                  - value
                  not:
                    anyOf:
                    - required:
                      - value
                      - type
                      properties:
                        type:
                          enum:
                          - secret
                        value:
                          not:
                            maxLength: 0
              call_variables:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  type:
                    type: string
                  properties:
                    type: object
                    additionalProperties:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        type:
                          type: string
                        title:
                          type: string
                        description:
                          type: string
                        enum:
                          type: array
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                        default:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        x-secret:
                          type: boolean
                      required:
                      - type
                  required:
                    type: array
                    items:
                      type: string
              auth:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  type:
                    type: string
                  token:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  header:
                    type: string
                  value:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  username:
                    type: string
                  password:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  token_url:
                    type: string
                  client_id:
                    type: string
                  client_secret:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  scope:
                    type: string
                  audience:
                    type: string
                  resource:
                    type: string
                  grant:
                    type: string
                    description: RFC 8693, or Microsoft Entra's on-behalf-of grant.
                  subject_token_type:
                    type: string
                    description: The type that RFC 8693 declares for the caller's token.
                  oauth_client:
                    type: string
              timeout_seconds:
                type: number
                description: The call's total deadline.
              propagate_trace_context:
                type: boolean
                description: Send the call's W3C `traceparent` to the upstream.
              url:
                type: string
              headers:
                type: object
                additionalProperties:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              discovery_auth:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  type:
                    type: string
                  token:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  header:
                    type: string
                  value:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  username:
                    type: string
                  password:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  token_url:
                    type: string
                  client_id:
                    type: string
                  client_secret:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  scope:
                    type: string
                  audience:
                    type: string
                  resource:
                    type: string
                  grant:
                    type: string
                    description: RFC 8693, or Microsoft Entra's on-behalf-of grant.
                  subject_token_type:
                    type: string
                    description: The type that RFC 8693 declares for the caller's token.
                  oauth_client:
                    type: string
                description: Sent with background reads of the tool list, and never with a call.
              read_only_tools:
                type: array
                items:
                  type: string
                description: Globs of its tools that have no side effects, without `mcp__SERVER__`.
              pin_tools:
                type: boolean
                description: Hold changed and new tool definitions until a manager accepts them.
            required:
            - url
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: models.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Model
    plural: models
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection models.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              provider:
                type: string
              model:
                type: string
                description: The provider's name for it. By default, `name`.
              base_url:
                type: string
                description: As the provider's SDK takes it. By default, the provider's own.
              api_key:
                type: object
                description: A key of a Secret in this namespace.
                required:
                - secretKeyRef
                properties:
                  secretKeyRef:
                    type: object
                    required:
                    - name
                    - key
                    properties:
                      name:
                        type: string
                      key:
                        type: string
              timeout_seconds:
                type: number
                description: The deadline of one request to the model.
              fallbacks:
                type: array
                items:
                  type: string
                description: Models to try in order if this one is overloaded or unreachable.
            required:
            - provider
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: oauthclients.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: OAuthClient
    plural: oauthclients
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection oauth_clients.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              confirmation:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  type:
                    type: string
                  url:
                    type: string
                    description: The page that calls `POST /connections/confirm` as its user.
                  issuer:
                    type: string
                    description: The name of the issuer at which the browser's user signs in.
                  client_id:
                    type: string
                  client_secret:
                    type: object
                    description: A key of a Secret in this namespace.
                    required:
                    - secretKeyRef
                    properties:
                      secretKeyRef:
                        type: object
                        required:
                        - name
                        - key
                        properties:
                          name:
                            type: string
                          key:
                            type: string
                  scope:
                    type: string
                required:
                - type
                description: Who confirms that the browser's user is the end user of the link.
              origins:
                type: array
                items:
                  type: string
                description: Where tokens may be sent. By default that of `resource`.
              resource:
                type: string
                description: An MCP server's URL, or another resource indicator (RFC 8707).
              authorization_server:
                type: string
                description: Its issuer URL. By default the one that `resource` advertises.
              authorization_url:
                type: string
                description: With `token_url`, skips discovery.
              token_url:
                type: string
              revocation_url:
                type: string
              client_id:
                type: string
                description: If null, Sidelane registers a client.
              client_secret:
                type: object
                description: A key of a Secret in this namespace.
                required:
                - secretKeyRef
                properties:
                  secretKeyRef:
                    type: object
                    required:
                    - name
                    - key
                    properties:
                      name:
                        type: string
                      key:
                        type: string
              scope:
                type: string
                description: By default what `resource` advertises.
              authorization_params:
                type: object
                additionalProperties:
                  type: string
                description: More parameters of the authorization request.
              return_url:
                type: string
                description: Where the browser goes once connected.
            required:
            - confirmation
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: policies.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Policy
    plural: policies
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection policies.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              tools:
                type: array
                items:
                  type: string
                description: Globs of the tools that it applies to.
              when:
                type: string
                description: A CEL expression over tool, arguments, caller, variables and conversation.
              effect:
                type: string
              approver:
                type: string
                description: Who decides, for require_approval.
              message:
                type: string
                description: Shown to the caller or the model.
              notify:
                type: string
                description: A tool that is called for each approval request.
            required:
            - tools
            - effect
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: publications.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Publication
    plural: publications
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection publications.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              tool:
                type: string
                description: '`api__NAME` or `mcp__NAME`.'
              credential:
                type: string
              organizations:
                type: array
                items:
                  type: string
                description: 'Who may install it: names, or `"*"` for all.'
            required:
            - tool
            - organizations
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: schedules.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Schedule
    plural: schedules
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection schedules.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              cron:
                type: string
                description: A five-field cron expression. Excludes `run_at`.
              run_at:
                type: string
                description: The time of a single run, with a UTC offset.
              timezone:
                type: string
                description: The time zone of `cron`, such as `Europe/Amsterdam`.
              enabled:
                type: boolean
              allow_overlap:
                type: boolean
                description: Whether a run may start while the previous one is running.
              request:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                description: What to run, with its variables.
              tool_variable_secrets:
                type: object
                additionalProperties:
                  type: object
                  description: A key of a Secret in this namespace.
                  required:
                  - secretKeyRef
                  properties:
                    secretKeyRef:
                      type: object
                      required:
                      - name
                      - key
                      properties:
                        name:
                          type: string
                        key:
                          type: string
                description: Its secret variables.
            description: A schedule in `/apply`.
            required:
            - request
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scripts.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Script
    plural: scripts
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection scripts.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              install_values:
                type: object
                additionalProperties:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type:
                      type: string
                    value:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description:
                      type: string
                    has_value:
                      type: boolean
                  required:
                  - type
                  - value
                  not:
                    anyOf:
                    - required:
                      - value
                      - type
                      properties:
                        type:
                          enum:
                          - secret
                        value:
                          not:
                            maxLength: 0
              call_variables:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  type:
                    type: string
                  properties:
                    type: object
                    additionalProperties:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        type:
                          type: string
                        title:
                          type: string
                        description:
                          type: string
                        enum:
                          type: array
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                        default:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        x-secret:
                          type: boolean
                      required:
                      - type
                  required:
                    type: array
                    items:
                      type: string
              parameters:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              source:
                type: string
                description: Its last expression is the result.
              tools:
                type: array
                items:
                  type: string
                description: What `call_tool` may reach.
              timeout_seconds:
                type: number
                description: Its tools' time included.
              read_only:
                type: boolean
                description: Declares that it has no side effects. Policies read it as `tool.read_only`.
            required:
            - source
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: toolsets.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Toolset
    plural: toolsets
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection toolsets.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
                description: Given to MCP clients as the server's instructions.
              tools:
                type: array
                items:
                  x-kubernetes-preserve-unknown-fields: true
                  nullable: true
              servers:
                type: array
                items:
                  type: string
                description: The MCP servers whose resources, prompts and instructions it offers.
              task_tools:
                type: array
                items:
                  type: string
                description: Full names or globs of the tools that run as tasks for an MCP client that
                  declares the tasks extension.
              router:
                type: boolean
                description: Let the model search the members instead of offering all.
              code_mode:
                type: boolean
                description: Let the model search the members, and call them from its own Python.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: users.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: User
    plural: users
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection users.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              password:
                type: object
                description: A key of a Secret in this namespace.
                required:
                - secretKeyRef
                properties:
                  secretKeyRef:
                    type: object
                    required:
                    - name
                    - key
                    properties:
                      name:
                        type: string
                      key:
                        type: string
              groups:
                type: array
                items:
                  type: string
                description: Such as `local/admins`.
              role:
                type: string
                description: What the user may do after signing in.
              asserted_at:
                type: string
                description: When the identity provider gave these groups and this role.
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workflows.sidelane.dev
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  group: sidelane.dev
  scope: Namespaced
  names:
    kind: Workflow
    plural: workflows
    categories:
    - sidelane
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Version
      type: integer
      jsonPath: .status.version
    - name: Message
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].message
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        type: object
        description: An entry of Sidelane's collection workflows.
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              name:
                type: string
                description: 'The declaration''s name. Default: metadata.name.'
              description:
                type: string
              install_values:
                type: object
                additionalProperties:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    type:
                      type: string
                    value:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    description:
                      type: string
                    has_value:
                      type: boolean
                  required:
                  - type
                  - value
                  not:
                    anyOf:
                    - required:
                      - value
                      - type
                      properties:
                        type:
                          enum:
                          - secret
                        value:
                          not:
                            maxLength: 0
              call_variables:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  type:
                    type: string
                  properties:
                    type: object
                    additionalProperties:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        type:
                          type: string
                        title:
                          type: string
                        description:
                          type: string
                        enum:
                          type: array
                          items:
                            x-kubernetes-preserve-unknown-fields: true
                            nullable: true
                        default:
                          x-kubernetes-preserve-unknown-fields: true
                          nullable: true
                        x-secret:
                          type: boolean
                      required:
                      - type
                  required:
                    type: array
                    items:
                      type: string
              parameters:
                type: object
                x-kubernetes-preserve-unknown-fields: true
              steps:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    id:
                      type: string
                    tool:
                      type: string
                    arguments:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    needs:
                      type: array
                      items:
                        type: string
                      description: Beside the steps whose results it uses.
                    if:
                      x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                    retries:
                      type: integer
                  required:
                  - id
                  - tool
              output:
                x-kubernetes-preserve-unknown-fields: true
                nullable: true
                description: A template. By default, each step's result by its id.
              timeout_seconds:
                type: number
                description: Its deadline when it is called as a tool.
              read_only:
                type: boolean
                description: Declares that it has no side effects. Policies read it as `tool.read_only`.
            required:
            - steps
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
              id:
                type: string
                description: The declaration's id.
              version:
                type: integer
                description: The declaration's version.
              secretVersions:
                type: object
                description: The resourceVersion of each Secret that was read.
                additionalProperties:
                  type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastTransitionTime:
                      type: string
                    observedGeneration:
                      type: integer
