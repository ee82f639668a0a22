{{- $name := include "berth.name" . }}
# For API pods and workers, which have no rights and no token.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" (list . "" "api") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "berth.metadata" (list . "-controller" "controller") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "berth.metadata" (list . "-controller" "controller") | nindent 2 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create] # which RBAC cannot limit by name
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $name }}-controller]
    verbs: [get, update]
  - apiGroups: [""]
    resources: [podtemplates]
    resourceNames: [{{ $name }}-pool]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "berth.metadata" (list . "-controller" "controller") | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-controller }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-controller, namespace: {{ quote .Release.Namespace }} }
{{- range $namespace := .Values.controller.namespaces }}
{{- $granted := list }}
{{- range $.Values.controller.grants }}
{{- if eq .namespace $namespace }}
{{- $granted = append $granted .secret }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-tenant
  namespace: {{ quote $namespace }}
  labels: {{- include "berth.labels" (list $ "controller") | nindent 4 }}
rules:
  - apiGroups: [berth.dev]
    resources: [templates, warmpools]
    verbs: [list, watch]
  - apiGroups: [berth.dev]
    resources: [templates/status, warmpools/status]
    verbs: [update]
  {{- with $granted }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: {{ uniq . | toJson }}
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-tenant
  namespace: {{ quote $namespace }}
  labels: {{- include "berth.labels" (list $ "controller") | nindent 4 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-tenant }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}-controller, namespace: {{ quote $.Release.Namespace }} }
{{- end }}
