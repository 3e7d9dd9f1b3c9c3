{{- /* A template, because Helm never upgrades the files in crds/. */}}
{{- if and .Values.operator.enabled .Values.operator.installCrds }}
{{ .Files.Get "files/crds.yaml" }}
{{- end }}
