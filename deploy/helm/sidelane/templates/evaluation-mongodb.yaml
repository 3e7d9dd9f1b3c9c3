{{- define "sidelane.mongodbContainers" -}}
{{- $keyFile := printf "%s/config/replica.key" .Values.mountRoot -}}
{{- $port := .Values.networkPolicy.mongodb.port -}}
{{- $password := dict "secretKeyRef" (dict "name" (include "sidelane.secretName" .) "key" "mongodb-password") -}}
containers:
  - name: mongodb
    image: {{ .Values.evaluation.mongodbImage | quote }}
    # A replica set with passwords needs a key file, also when it has one member.
    command:
      - sh
      - -ec
      - |
        rm -f "{{ $keyFile }}"
        (umask 077; printenv MONGODB_PASSWORD > "{{ $keyFile }}")
        exec mongod --replSet sidelane --keyFile "{{ $keyFile }}" --dbpath "{{ .Values.mountRoot }}/data" \
          --ipv6 --bind_ip "127.0.0.1,$POD_IP" --port {{ $port }} --nounixsocket --quiet \
          --wiredTigerCacheSizeGB 0.25 --oplogSize 512 \
          --setParameter shutdownTimeoutMillisForSignaledShutdown=0
    env:
      - {name: MONGODB_PASSWORD, valueFrom: {{ toJson $password }}}
      - name: POD_IP
        valueFrom:
          fieldRef: {fieldPath: status.podIP}
    ports:
      - {name: mongodb, containerPort: {{ $port }}}
    readinessProbe:
      tcpSocket: {port: mongodb}
      periodSeconds: 2
    {{- include "sidelane.serverContainer" . | nindent 4 }}
  # MongoDB accepts its first user only over loopback, so this cannot be a Job.
  - name: setup
    image: {{ include "sidelane.image" (dict "root" . "service" (dict "name" "mongodb")) | quote }}
    command: [python, -m, sidelane_cli.mongo_sidecar, {{ quote $port }}]
    env:
      - {name: MONGODB_PASSWORD, valueFrom: {{ toJson $password }}}
    {{- include "sidelane.serverContainer" . | nindent 4 }}
{{- end -}}

{{- if .Values.evaluation.enabled }}
{{ include "sidelane.server" (dict "root" . "server" "mongodb" "containers" (include "sidelane.mongodbContainers" .)) }}
{{- end }}
