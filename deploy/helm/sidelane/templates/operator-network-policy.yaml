{{- if and .Values.operator.enabled .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sidelane.operatorMetadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sidelane.operatorSelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: [{port: {{ .Values.ports.http }}}]
      to:
        - podSelector:
            matchLabels:
              {{- include "sidelane.releaseSelector" . | nindent 14 }}
              app.kubernetes.io/component: gateway
    - ports:
        {{- range .Values.operator.apiServer.ports }}
        - port: {{ . }}
        {{- end }}
      to: {{ toJson .Values.operator.apiServer.to }}
---
# Policies are additive, so this admits the operator whatever networkPolicy.gatewayFrom lists.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "sidelane.operatorName" . }}-to-gateway
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "sidelane.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sidelane.releaseSelector" . | nindent 6 }}
      app.kubernetes.io/component: gateway
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: {{ .Values.ports.http }}}]
      from:
        - podSelector:
            matchLabels:
              {{- include "sidelane.operatorSelector" . | nindent 14 }}
{{- end }}
