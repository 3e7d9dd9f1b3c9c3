{{/* A container's environment. Takes `root` and `service`. */}}
{{- define "sidelane.env" -}}
{{- $values := .root.Values -}}
{{- $service := .service -}}

{{- $nats := $values.secrets.natsUrls -}}
{{- $secret := dict "SIDELANE_MONGO_URL" $values.secrets.mongodbUrl -}}
{{- $_ := set $secret "SIDELANE_NATS_URL" (dict "name" $nats.name "key" (print $nats.keyPrefix $service.name)) -}}
{{- $plain := dict "SIDELANE_METRICS_PORT" $values.ports.metrics "SIDELANE_DRAIN_SECONDS" $service.drainSeconds -}}
{{- $addresses := list "SIDELANE_METRICS_HOST" -}}

{{- if eq $service.name "gateway" -}}
  {{- $_ = set $secret "SIDELANE_ADMIN_KEY" $values.secrets.adminKey -}}
  {{- $_ = set $plain "SIDELANE_PORT" $values.ports.http -}}
  {{- $_ = set $plain "SIDELANE_LAME_DUCK_SECONDS" $values.lameDuckSeconds -}}
  {{- $addresses = append $addresses "SIDELANE_HOST" -}}
  {{- if $values.trustedProxies -}}
    {{- $_ = set $plain "SIDELANE_TRUSTED_PROXIES" (join "," $values.trustedProxies) -}}
  {{- else if and (or $values.ingress.enabled $values.httpRoute.enabled) (not (has "SIDELANE_TRUSTED_PROXIES" (keys $service.env $service.secretEnv))) -}}
    {{- fail "Set trustedProxies to the addresses of the ingress controller or the Gateway's proxies, such as --set 'trustedProxies={10.42.7.0/24}'. Otherwise all clients share one limit on failed sign-ins, and any client can block everyone's sign-in." -}}
  {{- end -}}
{{- else if eq $service.name "vault" -}}
  {{- $_ = set $secret "SIDELANE_ENCRYPTION_KEYS" $values.secrets.encryptionKeys -}}
  {{- $transit := $values.transit -}}
  {{- if $transit.url -}}
    {{- $_ = set $secret "SIDELANE_ENCRYPTION_KEYS" (merge (dict "optional" true) $values.secrets.encryptionKeys) -}}
    {{- range $name := list "url" "mount" "key" "namespace" -}}
      {{- $_ = set $plain (printf "SIDELANE_TRANSIT_%s" (upper $name)) (get $transit $name) -}}
    {{- end -}}
    {{- if $transit.caSecret -}}
      {{- $_ = set $plain "SIDELANE_TRANSIT_CA_FILE" (printf "%s/transit-ca/ca.crt" $values.mountRoot) -}}
    {{- end -}}
    {{- if $transit.kubernetesRole -}}
      {{- $_ = set $plain "SIDELANE_TRANSIT_KUBERNETES_ROLE" $transit.kubernetesRole -}}
      {{- $_ = set $plain "SIDELANE_TRANSIT_KUBERNETES_MOUNT" $transit.kubernetesMount -}}
      {{- $_ = set $plain "SIDELANE_TRANSIT_KUBERNETES_TOKEN_FILE" (printf "%s/transit-login/token" $values.mountRoot) -}}
    {{- else -}}
      {{- $_ = set $secret "SIDELANE_TRANSIT_TOKEN" $values.secrets.transitToken -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- if and (has "mcp-proxy" $service.hostedServices) (include "sidelane.hasMcpRunner" .root) -}}
  {{- $_ = set $secret "SIDELANE_MCP_RUNNER_TOKEN" $values.secrets.mcpRunnerToken -}}
  {{- $_ = set $plain "SIDELANE_MCP_RUNNER_URL" (printf "http://%s.%s.svc:%d" (include "sidelane.mcpRunnerName" .root) .root.Release.Namespace (int $values.ports.mcpRunner)) -}}
{{- else if and (eq $service.name "forms") $values.formsVolume -}}
  {{- $_ = set $plain "SIDELANE_FORMS_DIR" (printf "%s/forms" $values.mountRoot) -}}
{{- end -}}

{{- range $use, $setting := dict "nats" "NATS" "mongodb" "MONGO" "egress" "EGRESS" -}}
  {{- if get $values.caSecrets $use -}}
    {{- $_ = set $plain (printf "SIDELANE_%s_CA_FILE" $setting) (printf "%s/%s-ca/ca.crt" $values.mountRoot $use) -}}
  {{- end -}}
{{- end -}}

{{- if eq $service.name "mcp-runner" -}}
  {{- /* Replaces all of the above: the runner uses neither NATS nor MongoDB. */ -}}
  {{- $secret = dict "SIDELANE_MCP_RUNNER_TOKEN" $values.secrets.mcpRunnerToken -}}
  {{- $plain = dict "SIDELANE_DRAIN_SECONDS" $service.drainSeconds "SIDELANE_MCP_RUNNER_PORT" $values.ports.mcpRunner "SIDELANE_MCP_CONFIG" (printf "%s/mcp/mcp.json" $values.mountRoot) -}}
  {{- $addresses = list "SIDELANE_MCP_RUNNER_HOST" -}}
{{- end -}}

{{- $reserved := concat (keys $plain $secret) $addresses (list "SIDELANE_ADMIN_KEY" "SIDELANE_ENCRYPTION_KEYS" "SIDELANE_TRANSIT_TOKEN" "SIDELANE_NATS_URL" "SIDELANE_MONGO_URL") -}}
{{- range keys $service.env $service.secretEnv -}}
  {{- if has (upper .) $reserved -}}
    {{- fail (printf "%s cannot be set in env or secretEnv: the chart sets it from its own values." .) -}}
  {{- end -}}
{{- end -}}

{{- if and (eq $service.name "gateway") (not (hasKey $service.env "SIDELANE_WAIT_FOR")) -}}
  {{- /* The gateway would never be ready if it waited for a disabled service. */ -}}
  {{- $awaited := list -}}
  {{- range include "sidelane.services" .root | fromJsonArray -}}
    {{- range .hostedServices -}}
      {{- if has . (list "gateway" "dispatch" "vault" "audit") -}}
        {{- $awaited = append $awaited . -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
  {{- $_ = set $plain "SIDELANE_WAIT_FOR" (join "," $awaited) -}}
{{- end -}}

{{- range $addresses }}
- name: {{ . }}
  {{- if $values.listenAddress }}
  value: {{ $values.listenAddress | quote }}
  {{- else }}
  valueFrom:
    fieldRef: {fieldPath: status.podIP}
  {{- end }}
{{- end }}
{{- range $name, $value := merge $plain $service.env }}
- name: {{ $name | quote }}
  {{- /* Helm would print a large number as 1e+09. */}}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- range $name, $source := merge $secret $service.secretEnv }}
- name: {{ $name | quote }}
  valueFrom:
    secretKeyRef:
      name: {{ $source.name | default (include "sidelane.secretName" $.root) | required (printf "Set existingSecret to the Secret that holds %s." $name) | quote }}
      key: {{ $source.key | required (printf "Name the Secret's key that holds %s." $name) | quote }}
      {{- if $source.optional }}
      optional: true
      {{- end }}
{{- end }}
{{- end -}}
