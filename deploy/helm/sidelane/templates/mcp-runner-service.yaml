{{- range include "sidelane.services" . | fromJsonArray }}
{{- if eq .name "mcp-runner" }}
{{- if or .autoscaling.enabled (gt (int .replicas) 1) }}
{{- fail "services.mcp-runner must have one replica: a session is bound to one of its processes." }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- toYaml .metadata | nindent 2 }}
spec:
  selector:
    {{- toYaml .selector | nindent 4 }}
  ports:
    - {name: http, port: {{ $.Values.ports.mcpRunner }}, targetPort: http}
{{- end }}
{{- end }}
