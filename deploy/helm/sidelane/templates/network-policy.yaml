{{- $policy := .Values.networkPolicy }}
{{- if $policy.enabled }}
{{- range include "sidelane.services" . | fromJsonArray }}
{{- $isRunner := eq .name "mcp-runner" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- toYaml .metadata | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- toYaml .selector | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- if $isRunner }}
    - ports: [{port: {{ $.Values.ports.mcpRunner }}}]
      from:
        - podSelector:
            matchLabels:
              {{- include "sidelane.releaseSelector" $ | nindent 14 }}
              app.kubernetes.io/component: {{ include "sidelane.mcpProxyComponent" $ }}
    {{- else }}
    - ports:
        {{- range .metricsPorts }}
        - port: {{ . }}
        {{- end }}
      from: {{ toJson $policy.metricsFrom }}
    {{- end }}
    {{- if eq .name "gateway" }}
    - ports: [{port: {{ $.Values.ports.http }}}]
      from: {{ toJson $policy.gatewayFrom }}
    {{- end }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- if and (has "mcp-proxy" .hostedServices) (include "sidelane.hasMcpRunner" $) }}
    - ports: [{port: {{ $.Values.ports.mcpRunner }}}]
      to:
        - podSelector:
            matchLabels:
              {{- include "sidelane.releaseSelector" $ | nindent 14 }}
              app.kubernetes.io/component: mcp-runner
    {{- end }}
    {{- range ternary list (list $policy.nats $policy.mongodb) $isRunner }}
    - ports: [{port: {{ .port }}}]
      to: {{ toJson .to }}
    {{- end }}
    {{- if and (eq .name "vault") $.Values.transit.url }}
    - ports: [{port: {{ $policy.transit.port }}}]
      to: {{ toJson $policy.transit.to }}
    {{- end }}
    {{- if .callsOut }}
    # Anywhere but the link-local ranges, and AWS's metadata address for IPv6.
    - to:
        - namespaceSelector: {}
        - ipBlock: {cidr: 0.0.0.0/0, except: [169.254.0.0/16]}
        - ipBlock: {cidr: "::/0", except: ["fe80::/10", "fd00:ec2::254/128"]}
    {{- end }}
    {{- range ternary list $policy.extraEgress $isRunner }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
