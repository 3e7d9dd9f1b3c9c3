{{- define "sidelane.natsContainers" -}}
{{- $config := printf "%s/config/nats.conf" .Values.mountRoot -}}
{{- $port := .Values.networkPolicy.nats.port -}}
{{- $monitorPort := .Values.evaluation.natsMonitorPort -}}
initContainers:
  # The permissions come from the image, so they always match the services' subjects.
  - name: config
    image: {{ include "sidelane.image" (dict "root" . "service" (dict "name" "nats")) | quote }}
    command:
      - sh
      - -ec
      - |
        cat > "{{ $config }}" <<'END'
        jetstream { store_dir: "{{ .Values.mountRoot }}/data", sync_interval: always, max_file_store: 1TB }
        ping_interval: "1s"
        ping_max: 4
        END
        sidelane nats-accounts {{- if .Values.colocatedWorkers }} --colocate{{ end }} >> "{{ $config }}"
    {{- include "sidelane.serverContainer" . | nindent 4 }}
containers:
  - name: nats
    image: {{ .Values.evaluation.natsImage | quote }}
    command: [nats-server, --config, {{ quote $config }}, --addr, "$(POD_IP)", --port, {{ quote $port }}, --http_port, {{ quote $monitorPort }}]
    env:
      - name: POD_IP
        valueFrom:
          fieldRef: {fieldPath: status.podIP}
      {{- range include "sidelane.natsUsers" . | fromJsonArray }}
      - name: NATS_PASSWORD_{{ upper . | replace "-" "_" }}
        valueFrom:
          secretKeyRef: {name: {{ include "sidelane.secretName" $ }}, key: nats-password-{{ . }}}
      {{- end }}
    ports:
      - {name: nats, containerPort: {{ $port }}}
      - {name: monitor, containerPort: {{ $monitorPort }}}
    startupProbe:
      tcpSocket: {port: nats}
      periodSeconds: 2
      failureThreshold: 150
    # After a failed write, a stream rejects every write until its server restarts.
    livenessProbe:
      httpGet: {path: /healthz, port: monitor}
      periodSeconds: 5
      timeoutSeconds: 5
    readinessProbe:
      tcpSocket: {port: nats}
      periodSeconds: 2
    {{- include "sidelane.serverContainer" . | nindent 4 }}
{{- end -}}

{{- if .Values.evaluation.enabled }}
{{ include "sidelane.server" (dict "root" . "server" "nats" "containers" (include "sidelane.natsContainers" .)) }}
{{- end }}
