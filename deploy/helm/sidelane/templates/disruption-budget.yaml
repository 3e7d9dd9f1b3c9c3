{{- range include "sidelane.services" . | fromJsonArray }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- toYaml .metadata | nindent 2 }}
spec:
  maxUnavailable: {{ .maxUnavailable }}
  # A replica that cannot start must not block a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- toYaml .selector | nindent 6 }}
{{- end }}
