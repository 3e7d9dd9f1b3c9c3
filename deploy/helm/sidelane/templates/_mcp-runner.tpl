{{/* The name of the runner's Deployment and Service. A Service's name has at most 63 characters. */}}
{{- define "sidelane.mcpRunnerName" -}}
{{- printf "%s-mcp-runner" (include "sidelane.name" .) | trunc 63 -}}
{{- end -}}

{{/* "true" if the runner is deployed, else empty. */}}
{{- define "sidelane.hasMcpRunner" -}}
{{- range include "sidelane.services" . | fromJsonArray -}}
  {{- if eq .name "mcp-runner" }}true{{ end -}}
{{- end -}}
{{- end -}}

{{/* The runner's defaults as JSON. Its servers are third-party code, so it inherits no credential. */}}
{{- define "sidelane.mcpRunnerDefaults" -}}
{{- $defaults := deepCopy .Values.defaults -}}
{{- range $field, $empty := dict "env" dict "secretEnv" dict "volumes" list "volumeMounts" list -}}
  {{- $_ := set $defaults $field $empty -}}
{{- end -}}
{{- $_ := set $defaults "podSpec" (pick $defaults.podSpec "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName") -}}
{{- $_ = set $defaults "autoscaling" (dict "enabled" false) -}}
{{- $_ = set $defaults "replicas" 1 -}}
{{- toJson $defaults -}}
{{- end -}}
