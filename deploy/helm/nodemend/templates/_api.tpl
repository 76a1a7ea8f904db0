{{/* The values under `api`, as JSON. With --reuse-values from an earlier release, they are absent. */}}
{{- define "nodemend.api" -}}
{{- $given := .Values.api | default dict }}
{{- $api := dict "enabled" true "replicas" 1 "tlsSecret" "" "tlsProxy" false "requestsPerSecond" 100 "databaseSecret" "" }}
{{- if not $given }}
{{- $_ := set $api "resources" (dict "requests" (dict "cpu" "100m" "memory" "256Mi") "limits" (dict "memory" "1Gi")) }}
{{- end }}
{{- range $key, $value := $given }}
{{- $_ := set $api $key $value }}
{{- end }}
{{- $persistence := dict "enabled" "auto" "size" "5Gi" "storageClass" "" }}
{{- range $key, $value := $given.persistence }}
{{- $_ := set $persistence $key $value }}
{{- end }}
{{- $_ := set $api "persistence" $persistence }}
{{- set $api "exposed" (and $api.enabled (or (not (empty $api.tlsSecret)) $api.tlsProxy)) | toJson }}
{{- end }}

{{/* A claim that nothing provisions would keep the pod, and `helm upgrade --wait`, pending for ever. */}}
{{- define "nodemend.apiHasVolume" -}}
{{- $api := include "nodemend.api" . | fromJson }}
{{- if and $api.enabled (not $api.databaseSecret) }}
{{- if ne (toString $api.persistence.enabled) "auto" }}
{{- if $api.persistence.enabled }}yes{{ end }}
{{- else if or $api.persistence.storageClass (lookup "v1" "PersistentVolumeClaim" .Release.Namespace "nodemend-history") }}yes
{{- else }}
{{- range (lookup "storage.k8s.io/v1" "StorageClass" "" "").items }}
{{- if eq (dig "metadata" "annotations" "storageclass.kubernetes.io/is-default-class" "" .) "true" }}yes{{ end }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* `node` or `shared`. A relay that runs with the shared token keeps it until someone says otherwise. */}}
{{- define "nodemend.relayToken" -}}
{{- $wanted := .Values.relay.token | default "auto" }}
{{- if and (eq $wanted "node") .Values.relay.anyNode }}
{{- fail "relay.anyNode needs the shared token, since a pod's own is good for its node only; set relay.token to shared or auto" }}
{{- end }}
{{- $running := lookup "apps/v1" "DaemonSet" (include "nodemend.relayNamespace" .) "nodemend-relay" }}
{{- if ne $wanted "auto" }}{{ $wanted }}
{{- else if or .Values.relay.anyNode (semverCompare "<1.30.0-0" .Capabilities.KubeVersion.Version) }}shared
{{- else if contains "NODEMEND_HTTP__TOKEN" (toJson $running) }}shared
{{- else }}node
{{- end }}
{{- end }}
