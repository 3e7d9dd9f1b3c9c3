{{/* A pod's spec. Takes `root` and `service`. */}}
{{- define "sidelane.pod" -}}
{{- $values := .root.Values -}}
{{- $service := .service -}}
{{- $isGateway := eq $service.name "gateway" -}}
{{- $isRunner := eq $service.name "mcp-runner" -}}
{{- $healthPort := ternary "http" "metrics" $isRunner -}}
{{- $caSecrets := ternary dict $values.caSecrets $isRunner -}}
{{- $hasForms := and (eq $service.name "forms") $values.formsVolume -}}
automountServiceAccountToken: false
{{- $usesTransit := and (eq $service.name "vault") $values.transit.url }}
{{- $hasTransitLogin := and $usesTransit $values.transit.kubernetesRole }}
{{- if $usesTransit }}
{{- $caSecrets = merge (dict "transit" $values.transit.caSecret) $caSecrets }}
{{- end }}
{{- if $hasTransitLogin }}
serviceAccountName: {{ $service.metadata.name }}
{{- end }}
# A Service named "sidelane" would otherwise be injected as the setting SIDELANE_PORT.
enableServiceLinks: false
# The pause container is then process 1, and reaps a playbook's orphaned processes.
shareProcessNamespace: true
# Requests and runs drain first, then the bus, and then the last events are stored.
terminationGracePeriodSeconds: {{ add $values.lameDuckSeconds (mul 2 $service.drainSeconds) 10 }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{ toJson $service.selector }}
containers:
  - name: {{ $service.name }}
    image: {{ include "sidelane.image" . | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    {{- $options := ternary (list "--workers" (toString $values.colocatedWorkers)) list (and $isGateway (gt (int $values.colocatedWorkers) 0)) }}
    command: {{ concat (list "sidelane" "serve") $service.hostedServices $options | toJson }}
    env:
      {{- include "sidelane.env" . | nindent 6 }}
    ports:
      {{- if $isRunner }}
      - {name: http, containerPort: {{ $values.ports.mcpRunner }}}
      {{- else }}
      {{- range $name, $port := $service.metricsPorts }}
      - {name: {{ $name }}, containerPort: {{ $port }}}
      {{- end }}
      {{- end }}
      {{- if $isGateway }}
      - {name: http, containerPort: {{ $values.ports.http }}}
      {{- end }}
    startupProbe:
      httpGet: {path: /healthz, port: {{ $healthPort }}}
      periodSeconds: 1
      failureThreshold: 120
    livenessProbe:
      httpGet: {path: /healthz, port: {{ $healthPort }}}
      periodSeconds: 10
      timeoutSeconds: 5
      failureThreshold: 6
    readinessProbe:
      httpGet: {path: /readyz, port: {{ ternary "http" $healthPort $isGateway }}}
      periodSeconds: 2
      timeoutSeconds: 3
    terminationMessagePolicy: FallbackToLogsOnError
    resources: {{ toJson $service.resources }}
    securityContext:
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: tmp, mountPath: /tmp}
      {{- range $use, $secret := $caSecrets }}
      {{- if $secret }}
      - {name: {{ $use }}-ca, mountPath: "{{ $values.mountRoot }}/{{ $use }}-ca", readOnly: true}
      {{- end }}
      {{- end }}
      {{- if $hasTransitLogin }}
      - {name: transit-login, mountPath: "{{ $values.mountRoot }}/transit-login", readOnly: true}
      {{- end }}
      {{- if $hasForms }}
      - {name: forms, mountPath: "{{ $values.mountRoot }}/forms", readOnly: true}
      {{- end }}
      {{- if $isRunner }}
      - {name: mcp-config, mountPath: "{{ $values.mountRoot }}/mcp", readOnly: true}
      {{- end }}
      {{- range $service.volumeMounts }}
      - {{ toJson . }}
      {{- end }}
volumes:
  - name: tmp
    emptyDir: {sizeLimit: {{ $service.tmpSize | quote }}}
  {{- range $use, $secret := $caSecrets }}
  {{- if $secret }}
  - name: {{ $use }}-ca
    secret:
      secretName: {{ $secret | quote }}
      # Such a Secret often contains the server's private key too.
      items: [{key: ca.crt, path: ca.crt}]
  {{- end }}
  {{- end }}
  {{- if $hasTransitLogin }}
  - name: transit-login
    projected:
      sources:
        - serviceAccountToken: {path: token, audience: {{ $values.transit.audience | quote }}}
  {{- end }}
  {{- if $hasForms }}
  - {{ merge (dict "name" "forms") $values.formsVolume | toJson }}
  {{- end }}
  {{- if $isRunner }}
  - name: mcp-config
    secret:
      secretName: {{ $values.mcpConfigSecret | quote }}
      items: [{key: mcp.json, path: mcp.json}]
  {{- end }}
  {{- range $service.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end -}}
