{{- if .Values.operator.enabled }}
{{- /* Releases in different namespaces may have the same name. */}}
{{- $roleName := printf "%s-%s" .Release.Namespace (include "sidelane.operatorName" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sidelane.operatorMetadata" . | nindent 2 }}
{{- range $namespace, $_ := .Values.operator.namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $roleName }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "sidelane.operatorLabels" $ | nindent 4 }}
rules:
  # Includes the status subresources. A patch of a resource sets its finalizer.
  - apiGroups: [sidelane.dev]
    resources: ["*"]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $roleName }}
  namespace: {{ $namespace | quote }}
  labels:
    {{- include "sidelane.operatorLabels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $roleName }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "sidelane.operatorName" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
