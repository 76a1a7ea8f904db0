{{- $types := include "nodemend.providerTypes" . | fromJson -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-controller
  labels: {{- include "nodemend.labels" (list $ "controller") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  # For a relay's own token.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-worker
  labels: {{- include "nodemend.labels" (list $ "worker") | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, patch{{ if include "nodemend.deletesNodes" . }}, delete{{ end }}]}
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  # An Event about a pod goes to the pod's namespace.
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list]}
  {{- if $types.node }}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [{{ include "nodemend.jobNamespace" . | quote }}], verbs: [get]}
  {{- end }}
{{- range list "controller" "worker" }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nodemend.metadata" (list $ .) | nindent 2 }}
  {{- if and (eq . "worker") $.Values.worker.serviceAccountAnnotations }}
  annotations: {{ toJson $.Values.worker.serviceAccountAnnotations }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemend-{{ . }}
  labels: {{- include "nodemend.labels" (list $ .) | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodemend-{{ . }}}
subjects:
  - {kind: ServiceAccount, name: nodemend-{{ . }}, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nodemend.metadata" (list $ "controller") | nindent 2 }}
rules:
  # RBAC cannot limit `create` to a name.
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [nodemend-ledger], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [nodemend], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nodemend.metadata" (list $ "controller") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodemend-controller}
subjects:
  - {kind: ServiceAccount, name: nodemend-controller, namespace: {{ .Release.Namespace | quote }}}
---
# A Node has no namespace, so its Events go to `default`.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nodemend.metadata" (list $ "events" "default") | nindent 2 }}
rules:
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nodemend.metadata" (list $ "events" "default") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodemend-events}
subjects:
  - {kind: ServiceAccount, name: nodemend-controller, namespace: {{ .Release.Namespace | quote }}}
---
# A kubelet's Lease tells whether its node is still alive.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nodemend.metadata" (list $ "node-leases" "kube-node-lease") | nindent 2 }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nodemend.metadata" (list $ "node-leases" "kube-node-lease") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodemend-node-leases}
subjects:
  {{- range list "controller" "worker" }}
  - {kind: ServiceAccount, name: nodemend-{{ . }}, namespace: {{ $.Release.Namespace | quote }}}
  {{- end }}
