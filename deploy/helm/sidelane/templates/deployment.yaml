{{- range include "sidelane.services" . | fromJsonArray }}
{{- $pod := include "sidelane.pod" (dict "root" $ "service" .) | fromYaml }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- toYaml .metadata | nindent 2 }}
spec:
  {{- if not .autoscaling.enabled }}
  replicas: {{ .replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels:
      {{- toYaml .selector | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (dict) .metadata.labels .podLabels | toYaml | nindent 8 }}
      {{- with .podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- mergeOverwrite $pod .podSpec | toYaml | nindent 6 }}
{{- end }}
