{{- /* The rights of `metal3` and `cluster_api`: in a provider's `namespace`, or everywhere if it has none. */}}
{{- $typesIn := dict }}
{{- range include "nodemend.mapping" .Values.settings.providers | fromJson }}
{{- $keys := include "nodemend.mapping" . | fromJson }}
{{- $type := include "nodemend.providerType" $keys }}
{{- if has $type (list "metal3" "cluster_api") }}
{{- $namespace := $keys.namespace | default "" | toString | trim }}
{{- $_ := set $typesIn $namespace (append (get $typesIn $namespace | default list) $type) }}
{{- end }}
{{- end }}

{{- range $namespace, $types := $typesIn }}
{{- $kind := empty $namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := include "nodemend.metadata" (list $ "machines" $namespace) | fromYaml }}
{{- if not $namespace }}
{{- $metadata = omit $metadata "namespace" }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  {{- if has "metal3" $types }}
  - {apiGroups: [metal3.io], resources: [baremetalhosts], verbs: [get, list, patch]}
  - {apiGroups: [cluster.x-k8s.io, machine.openshift.io], resources: [machines], verbs: [list]}
  {{- end }}
  {{- if has "cluster_api" $types }}
  - {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [list, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: nodemend-machines}
subjects:
  - {kind: ServiceAccount, name: nodemend-worker, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
