image:
  # Required: where you pushed the image that deploy/Dockerfile builds.
  repository: ""
  # The image with Ansible. Empty: the repository above, with "-forms" appended.
  formsRepository: ""
  # The image with the MCP servers' programs, built on the first one. Empty: the first one.
  mcpRunnerRepository: ""
  # Empty: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Also runs one NATS and one MongoDB, without TLS, and generates the Secret. Not for production.
evaluation:
  enabled: false
  natsImage: nats:2.15-alpine
  # For NATS's liveness probe. No Service exposes it.
  natsMonitorPort: 8222
  mongodbImage: mongo:8.0
  # For each of the two volumes. Empty: the cluster's default class.
  storageClassName: ""
  storageSize: 5Gi
  # For each container of the two pods.
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}

# Required outside evaluation mode. Each pod receives only the keys of this Secret that it needs.
existingSecret: ""
# Each `name` may point at another Secret than the one above.
secrets:
  adminKey: {name: "", key: admin-key}
  encryptionKeys: {name: "", key: encryption-keys}
  # Needed only with transit.url and no transit.kubernetesRole.
  transitToken: {name: "", key: transit-token}
  mongodbUrl: {name: "", key: mongodb-url}
  # Needed only with mcpConfigSecret.
  mcpRunnerToken: {name: "", key: mcp-runner-token}
  # One key for each service, with its own NATS user: nats-url-gateway, nats-url-vault and so on.
  natsUrls: {name: "", keyPrefix: nats-url-}

# Secrets with a private certificate authority under the key ca.crt.
caSecrets:
  nats: ""
  mongodb: ""
  # For the APIs, MCP servers and models that Sidelane calls.
  egress: ""

# The transit engine of Vault or OpenBao. With `url`, the key encryption-keys is optional.
transit:
  url: ""
  mount: transit
  key: sidelane
  namespace: ""
  # A Secret with that server's certificate authority under the key ca.crt.
  caSecret: ""
  # The role for Kubernetes login. The vault then has a service account, named as its Deployment.
  kubernetesRole: ""
  kubernetesMount: kubernetes
  # The role's `audience`.
  audience: vault

# A volume with config.yaml, forms/ and playbooks/, such as
#   persistentVolumeClaim: {claimName: forms}
formsVolume: {}
# A Secret with the MCP runner's servers under the key mcp.json. Empty: no runner is deployed.
mcpConfigSecret: ""
# The directory under which the CA certificates, the forms and mcp.json are mounted.
mountRoot: /etc/sidelane

ports:
  http: 8080
  metrics: 9464
  mcpRunner: 8090
# Empty: only the pod's own address. That suits IPv6, but not `kubectl port-forward`.
listenAddress: 0.0.0.0

# Addresses and CIDR blocks of the proxies that connect to the gateway, such as the ingress
# controller's pods. Sign-in throttling reads X-Forwarded-For only from these. Empty: loopback.
# Required with `ingress.enabled` or `httpRoute.enabled`.
trustedProxies: []

# How long a stopping gateway still accepts requests, while load balancers deregister it.
lameDuckSeconds: 5

# Above 0, each gateway pod runs this many processes of gateway, dispatch and mcp-proxy together,
# with that multiple of `defaults.resources`. NATS then needs `sidelane nats-accounts --colocate`.
colocatedWorkers: 0

# Defaults for every service. An entry under `services` may override any of them.
defaults:
  enabled: true
  replicas: 2
  # Settings and OTEL_* variables, by name.
  env: {}
  # The same from Secrets: OTEL_EXPORTER_OTLP_HEADERS: {name: telemetry, key: headers}
  secretEnv: {}
  # A replica uses one core, so scale by replicas.
  resources:
    requests: {cpu: 250m, memory: 192Mi}
    limits: {memory: 1Gi}
  autoscaling:
    # Needs a metrics server. `replicas` is then the minimum.
    enabled: false
    maxReplicas: 10
    # A percentage of the requested CPU.
    cpuPercent: 200
  maxUnavailable: 1
  # How long a stopping replica's work may take to finish. An idle replica stops immediately.
  drainSeconds: 120
  # Whether the network policy lets the service reach more than DNS, NATS, MongoDB and `extraEgress`.
  callsOut: false
  tmpSize: 256Mi
  podLabels: {}
  podAnnotations: {}
  # More fields of the pod's spec, such as nodeSelector, tolerations or serviceAccountName.
  podSpec: {}
  volumes: []
  volumeMounts: []

services:
  # Set callsOut if users sign in through OIDC, or if an organisation has an issuer.
  gateway: {}
  dispatch: {callsOut: true}
  # Set callsOut if end users connect their own accounts: the vault refreshes their tokens.
  vault: {}
  audit: {}
  mcp-proxy: {callsOut: true}
  # Has one replica. It inherits no env, secretEnv or volumes, and of podSpec only the scheduling.
  mcp-runner: {callsOut: true, tmpSize: 2Gi, resources: {limits: {memory: 4Gi}}}
  turns: {callsOut: true}
  scheduler: {}
  forms: {callsOut: true, tmpSize: 2Gi, drainSeconds: 1800}

# Applies Sidelane's custom resources. Of `defaults` it takes pod labels, annotations and scheduling.
operator:
  enabled: false
  # The organisation of each watched namespace: {team-shop: shop}. Not the release's namespace.
  namespaces: {}
  # A Secret with one entry for each organisation: its key, with the scopes manage and call.
  keysSecret: ""
  installCrds: true
  # The interval at which drift is detected and repaired.
  resyncSeconds: 10
  # For the network policy. An empty `to` means anywhere.
  apiServer: {ports: [443, 6443], to: []}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

service:
  type: ClusterIP
  port: 80
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # Required, since requests contain keys and tool variables.
  tlsSecret: ""
  annotations: {}

# A route of the Gateway API, as an alternative to the Ingress.
httpRoute:
  enabled: false
  # Each names an HTTPS listener: {name: public, namespace: gateways, sectionName: https}
  parentRefs: []
  hostnames: []
  annotations: {}

# Each `from` and `to` is a list of NetworkPolicy peers. An empty list means anywhere.
networkPolicy:
  enabled: true
  gatewayFrom: []
  metricsFrom:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
  nats: {port: 4222, to: []}
  mongodb: {port: 27017, to: []}
  # For the vault only, with transit.url.
  transit: {port: 8200, to: []}
  # More egress rules for every service but mcp-runner, such as one for the OTLP collector.
  extraEgress: []

monitoring:
  # These two need the Prometheus operator.
  podMonitor: false
  alerts: false
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: false
  # Labels by which your Prometheus selects monitors and rules.
  labels: {}
