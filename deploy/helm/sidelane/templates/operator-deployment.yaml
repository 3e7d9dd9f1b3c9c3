{{- $operator := .Values.operator }}
{{- if $operator.enabled }}
{{- if not $operator.namespaces }}
{{- fail "Set operator.namespaces to a map from each watched namespace to its organisation." }}
{{- end }}
{{- if hasKey $operator.namespaces .Release.Namespace }}
{{- fail "operator.namespaces cannot include the release's namespace: a resource there could reference the admin key and the encryption keys." }}
{{- end }}
{{- $mapping := list }}
{{- range $namespace, $organization := $operator.namespaces }}
{{- $mapping = append $mapping (printf "%s=%s" $namespace $organization) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sidelane.operatorMetadata" . | nindent 2 }}
spec:
  # There is no leader election.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "sidelane.operatorSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "sidelane.operatorLabels" . | fromYaml) .Values.defaults.podLabels | toYaml | nindent 8 }}
      {{- with .Values.defaults.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "sidelane.operatorName" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- with pick .Values.defaults.podSpec "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      containers:
        - name: operator
          image: {{ include "sidelane.image" (dict "root" . "service" (dict "name" "operator")) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [sidelane, serve, operator]
          env:
            - name: SIDELANE_URL
              value: "http://{{ include "sidelane.name" . }}.{{ .Release.Namespace }}.svc:{{ .Values.service.port }}"
            - {name: SIDELANE_OPERATOR_NAMESPACES, value: {{ join "," $mapping | quote }}}
            - {name: SIDELANE_OPERATOR_KEYS_DIR, value: "{{ .Values.mountRoot }}/operator-keys"}
            - {name: SIDELANE_OPERATOR_RESYNC_SECONDS, value: {{ $operator.resyncSeconds | quote }}}
            - {name: SIDELANE_OPERATOR_PORT, value: "8091"}
            - name: SIDELANE_OPERATOR_HOST
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: health, containerPort: 8091}
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $operator.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: keys, mountPath: "{{ .Values.mountRoot }}/operator-keys", readOnly: true}
      volumes:
        - name: keys
          secret:
            secretName: {{ required "Set operator.keysSecret to the Secret with each organisation's key." $operator.keysSecret | quote }}
            # The keys can be created only once the gateway runs.
            optional: true
            items:
              {{- range values $operator.namespaces | uniq | sortAlpha }}
              - {key: {{ . | quote }}, path: {{ . | quote }}}
              {{- end }}
{{- end }}
