{{- /* For the API's callers. The chart binds nobody to them. */}}
{{- $operator := list "get" "cordon" "drain" "reboot" "steer" }}
{{- $admin := concat $operator (list "terminate" "fence" "override" "pause" "publish") }}
{{- range $name, $verbs := dict "viewer" (list "get") "operator" $operator "admin" $admin }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-{{ $name }}
  labels: {{- include "nodemend.labels" (list $ "roles") | nindent 4 }}
rules:
  - {apiGroups: [nodemend.io], resources: [pools], verbs: {{ toJson $verbs }}}
{{- end }}
