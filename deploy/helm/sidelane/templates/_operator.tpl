{{/* The labels that select the operator's pod. */}}
{{- define "sidelane.operatorSelector" -}}
{{ include "sidelane.releaseSelector" . }}
app.kubernetes.io/component: operator
{{- end -}}

{{- define "sidelane.operatorName" -}}
{{ include "sidelane.name" . }}-operator
{{- end -}}

{{- define "sidelane.operatorLabels" -}}
{{ include "sidelane.labels" . }}
app.kubernetes.io/component: operator
{{- end -}}

{{- define "sidelane.operatorMetadata" -}}
name: {{ include "sidelane.operatorName" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "sidelane.operatorLabels" . | nindent 2 }}
{{- end -}}
