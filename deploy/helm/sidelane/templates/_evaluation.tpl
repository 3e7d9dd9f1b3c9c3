{{/* The name of the Secret that the services read by default. */}}
{{- define "sidelane.secretName" -}}
{{- if .Values.evaluation.enabled -}}
  {{- include "sidelane.name" . }}-evaluation
{{- else -}}
  {{- .Values.existingSecret -}}
{{- end -}}
{{- end -}}

{{/* The name of the StatefulSet and Service of `server`. The former has at most 52 characters. */}}
{{- define "sidelane.serverName" -}}
{{- include "sidelane.name" .root | trunc 44 | trimSuffix "-" }}-{{ .server }}
{{- end -}}

{{/* The host and port of `server`. */}}
{{- define "sidelane.serverAddress" -}}
{{- include "sidelane.serverName" . }}.{{ .root.Release.Namespace }}.svc:{{ (get .root.Values.networkPolicy .server).port }}
{{- end -}}

{{/* The services that use NATS and MongoDB, as a JSON list. */}}
{{- define "sidelane.natsUsers" -}}
["audit", "dispatch", "forms", "gateway", "mcp-proxy", "scheduler", "turns", "vault"]
{{- end -}}

{{/* The fields that every container of a server has. Takes `root`. */}}
{{- define "sidelane.serverContainer" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
resources: {{ toJson .Values.evaluation.resources }}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  - {name: config, mountPath: "{{ .Values.mountRoot }}/config"}
  - {name: data, mountPath: "{{ .Values.mountRoot }}/data"}
{{- end -}}

{{/* The Service, NetworkPolicy and StatefulSet of `server`. `containers` is part of the pod's spec. */}}
{{- define "sidelane.server" -}}
{{- $values := .root.Values -}}
{{- $port := (get $values.networkPolicy .server).port -}}
{{- $selector := set (include "sidelane.releaseSelector" .root | fromYaml) "app.kubernetes.io/component" .server -}}
{{- $metadata := set (include "sidelane.metadata" .root | fromYaml) "name" (include "sidelane.serverName" .) -}}
{{- $_ := merge $metadata.labels $selector -}}
apiVersion: v1
kind: Service
metadata: {{ toJson $metadata }}
spec:
  selector: {{ toJson $selector }}
  ports:
    - {name: {{ .server }}, port: {{ $port }}, targetPort: {{ .server }}}
{{- if $values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ toJson $metadata }}
spec:
  podSelector:
    matchLabels: {{ toJson $selector }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: {{ $port }}}]
      from:
        - podSelector:
            matchLabels:
              {{- include "sidelane.releaseSelector" .root | nindent 14 }}
            matchExpressions:
              - key: app.kubernetes.io/component
                operator: In
                values: {{ include "sidelane.natsUsers" . }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- end }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{ toJson $metadata }}
spec:
  serviceName: {{ $metadata.name }}
  replicas: 1
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ toJson $metadata.labels }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      {{- with $values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- with pick $values.defaults.podSpec "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: config, emptyDir: {}}
      {{- .containers | nindent 6 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.evaluation.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ $values.evaluation.storageSize | quote }}}
{{- end -}}
