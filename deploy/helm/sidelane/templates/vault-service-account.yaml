{{- range include "sidelane.services" . | fromJsonArray }}
{{- if and (eq .name "vault") $.Values.transit.url $.Values.transit.kubernetesRole }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml .metadata | nindent 2 }}
automountServiceAccountToken: false
{{- end }}
{{- end }}
