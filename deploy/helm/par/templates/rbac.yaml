apiVersion: v1
kind: ServiceAccount
metadata:
  name: par-operator
  labels: {{- include "par.labels" . | nindent 4 }}
---
# The operator has no right outside this namespace. Server-side apply takes `create` and `patch`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: par-operator
  labels: {{- include "par.labels" . | nindent 4 }}
rules:
  - {apiGroups: [par.runtime], resources: [agents, languageagents], verbs: [get, list, watch]}
  - {apiGroups: [par.runtime], resources: [agents/status, languageagents/status], verbs: [patch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # Some clusters ask for `delete` before they let it mark a replaced ConfigMap as owned again.
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets, services], verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [get, create, patch]}
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, create, patch, delete]
  # It removes its routes of the kind that is not chosen, as the choice may have changed.
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, delete{{ if eq .Values.route.kind "ingress" }}, create, patch{{ end }}]
  - apiGroups: [gateway.networking.k8s.io]
    resources: [httproutes]
    verbs: [get, delete{{ if eq .Values.route.kind "gateway" }}, create, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: par-operator
  labels: {{- include "par.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: par-operator}
subjects:
  - {kind: ServiceAccount, name: par-operator, namespace: {{ .Release.Namespace | quote }}}
