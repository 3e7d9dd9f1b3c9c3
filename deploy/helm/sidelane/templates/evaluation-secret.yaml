{{- if .Values.evaluation.enabled }}
{{- if .Values.existingSecret }}
{{- fail "evaluation.enabled generates the Secret, so unset existingSecret. To supply one key, set its name under secrets." }}
{{- end }}
{{- if or .Values.caSecrets.nats .Values.caSecrets.mongodb }}
{{- fail "With evaluation.enabled, NATS and MongoDB have no TLS. Unset caSecrets.nats and caSecrets.mongodb." }}
{{- end }}
{{- $name := include "sidelane.secretName" . }}
{{- $keys := .Values.secrets }}
{{- $users := include "sidelane.natsUsers" . | fromJsonArray }}

{{- /* The prefix keeps NATS from reading a password as a number. MongoDB's is also its key file. */}}
{{- $data := dict $keys.encryptionKeys.key (randBytes 32) "mongodb-password" (randAlphaNum 48) }}
{{- range list $keys.adminKey.key $keys.mcpRunnerToken.key }}
  {{- $_ := set $data . (print "sl_" (randAlphaNum 48)) }}
{{- end }}
{{- range $users }}
  {{- $_ := set $data (print "nats-password-" .) (print "sl_" (randAlphaNum 48)) }}
{{- end }}

{{- /* An upgrade keeps the values of the installed Secret. */}}
{{- range $key, $value := (lookup "v1" "Secret" .Release.Namespace $name).data }}
  {{- $_ := set $data $key (b64dec $value) }}
{{- end }}

{{- $mongodb := include "sidelane.serverAddress" (dict "root" . "server" "mongodb") }}
{{- $_ := set $data $keys.mongodbUrl.key (printf "mongodb://sidelane:%s@%s/sidelane?authSource=admin&directConnection=true" (get $data "mongodb-password") $mongodb) }}
{{- $nats := include "sidelane.serverAddress" (dict "root" . "server" "nats") }}
{{- range $users }}
  {{- $_ := set $data (print $keys.natsUrls.keyPrefix .) (printf "nats://%s:%s@%s" . (get $data (print "nats-password-" .)) $nats) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  {{- set (include "sidelane.metadata" . | fromYaml) "name" $name | toYaml | nindent 2 }}
  annotations:
    # The volumes outlive `helm uninstall`, and cannot be opened without these keys.
    helm.sh/resource-policy: keep
# `helm template` cannot look up the installed keys, and its new ones must not replace them.
immutable: true
data:
  {{- range $key, $value := $data }}
  {{ $key | quote }}: {{ b64enc $value | quote }}
  {{- end }}
{{- end }}
