{{- with .Values.httpRoute }}
{{- if .enabled }}
{{- if not (and .parentRefs .hostnames) }}
{{- fail "Set httpRoute.parentRefs and httpRoute.hostnames." }}
{{- end }}
{{- range .parentRefs }}
{{- if not (or .sectionName .port) }}
{{- fail "Each of httpRoute.parentRefs needs the sectionName or port of an HTTPS listener. Otherwise the route also attaches to plain HTTP listeners, and requests contain keys and tool variables." }}
{{- end }}
{{- end }}
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "sidelane.metadata" $ | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  parentRefs: {{ toJson .parentRefs }}
  hostnames: {{ toJson .hostnames }}
  rules:
    # The whole host, since MCP clients discover authorization under /.well-known/.
    - matches:
        - path: {type: PathPrefix, value: /}
      # 0s disables the proxy's timeout (15 s in Envoy), which would end streams and slow calls.
      timeouts: {request: 0s}
      backendRefs:
        - name: {{ include "sidelane.name" $ }}
          port: {{ $.Values.service.port }}
{{- end }}
{{- end }}
