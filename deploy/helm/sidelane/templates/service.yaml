apiVersion: v1
kind: Service
metadata:
  {{- include "sidelane.metadata" . | nindent 2 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "sidelane.releaseSelector" . | nindent 4 }}
    app.kubernetes.io/component: gateway
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
