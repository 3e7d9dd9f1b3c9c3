{{- with .Values.ingress }}
{{- if .enabled }}
{{- $host := required "Set ingress.host." .host }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "sidelane.metadata" $ | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  tls:
    - hosts: [{{ $host | quote }}]
      secretName: {{ required "Set ingress.tlsSecret: requests carry keys and values." .tlsSecret | quote }}
  rules:
    - host: {{ $host | quote }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: {{ include "sidelane.name" $ }}
                port: {name: http}
{{- end }}
{{- end }}
