{{- define "sidelane.name" -}}
{{- $name := ternary .Release.Name (printf "%s-sidelane" .Release.Name) (contains "sidelane" .Release.Name) -}}
{{- $name | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{- define "sidelane.releaseSelector" -}}
app.kubernetes.io/name: sidelane
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "sidelane.labels" -}}
{{ include "sidelane.releaseSelector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* The services that have a Deployment, as a JSON list, each with the defaults merged in. */}}
{{- define "sidelane.services" -}}
{{- $services := list -}}
{{- range $name, $own := .Values.services -}}
  {{- $isRunner := eq $name "mcp-runner" -}}
  {{- $defaults := ternary (include "sidelane.mcpRunnerDefaults" $ | fromJson) (deepCopy $.Values.defaults) $isRunner -}}
  {{- $service := mergeOverwrite $defaults (deepCopy $own) -}}
  {{- $selector := include "sidelane.releaseSelector" $ | fromYaml -}}
  {{- $_ := set $selector "app.kubernetes.io/component" $name -}}
  {{- $labels := merge (include "sidelane.labels" $ | fromYaml) $selector -}}
  {{- $metadata := dict "name" (printf "%s-%s" (include "sidelane.name" $) $name) "labels" $labels -}}
  {{- if $isRunner -}}
    {{- $_ = set $metadata "name" (include "sidelane.mcpRunnerName" $) -}}
  {{- end -}}
  {{- $_ = set $metadata "namespace" $.Release.Namespace -}}
  {{- $_ = merge $service (dict "name" $name "selector" $selector "metadata" $metadata) -}}
  {{- $_ = merge $service (dict "hostedServices" (list $name) "metricsPorts" (dict "metrics" $.Values.ports.metrics)) -}}
  {{- if and $.Values.colocatedWorkers (eq $name "gateway") -}}
    {{- $_ = include "sidelane.colocate" (dict "root" $ "gateway" $service) -}}
  {{- end -}}
  {{- $isInGateway := and $.Values.colocatedWorkers (has $name (list "dispatch" "mcp-proxy")) -}}
  {{- if and $service.enabled (not $isInGateway) (or (not $isRunner) $.Values.mcpConfigSecret) -}}
    {{- $services = append $services $service -}}
  {{- end -}}
{{- end -}}
{{- toJson $services -}}
{{- end -}}

{{/* For resources that exist once per release. */}}
{{- define "sidelane.metadata" -}}
name: {{ include "sidelane.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "sidelane.labels" . | nindent 2 }}
{{- end -}}

{{- define "sidelane.image" -}}
{{- $image := .root.Values.image -}}
{{- $repository := required "Set image.repository to where you pushed the image." $image.repository -}}
{{- if eq .service.name "forms" -}}
  {{- $repository = $image.formsRepository | default (printf "%s-forms" $repository) -}}
{{- else if eq .service.name "mcp-runner" -}}
  {{- $repository = $image.mcpRunnerRepository | default $repository -}}
{{- end -}}
{{- printf "%s:%s" $repository ($image.tag | default .root.Chart.AppVersion) -}}
{{- end -}}
