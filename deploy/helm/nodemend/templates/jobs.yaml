{{- /* The namespace in which the `node` provider runs its privileged pods. */}}
{{- if (include "nodemend.providerTypes" . | fromJson).node }}
{{- $namespace := include "nodemend.jobNamespace" . }}
{{- $me := list $ "jobs" $namespace }}
{{- if eq $namespace .Release.Namespace }}
{{- fail "settings.job_namespace must not be the release's namespace: whoever may create pods there can read the engine's Secrets" }}
{{- end }}
{{- /* With --reuse-values from an earlier release, the value is absent. */}}
{{- if ne (toString (.Values.jobNamespace).create) "false" }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote $namespace }}
  labels:
    {{- include "nodemend.labels" $me | nindent 4 }}
    pod-security.kubernetes.io/enforce: privileged
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, delete]}
  {{- if .Values.openshift }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodemend-jobs}
subjects:
  - {kind: ServiceAccount, name: nodemend-worker, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
