{{/*
Objects have fixed names. A cluster takes one installation, and so Helm refuses a second release.
Helpers that depend on the component take (list $ "component").
*/}}

{{/* A drain evicts pods with this name label last. */}}
{{- define "nodemend.selector" -}}
app.kubernetes.io/name: nodemend
app.kubernetes.io/component: {{ index . 1 }}
{{- end }}

{{- define "nodemend.labels" -}}
{{ include "nodemend.selector" . }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes the namespace as an optional third item. */}}
{{- define "nodemend.metadata" -}}
name: nodemend-{{ index . 1 }}
namespace: {{ slice . 2 | first | default (first .).Release.Namespace | quote }}
labels: {{- include "nodemend.labels" . | nindent 2 }}
{{- end }}

{{- define "nodemend.relayNamespace" -}}
{{ .Values.relay.namespace | default .Release.Namespace }}
{{- end }}

{{/* A receiver that names no file is refused too: it may be a bare URL, or text that only the engine can read. */}}
{{- define "nodemend.requireUrlsInFiles" -}}
{{- range $index, $receiver := include "nodemend.many" .Values.settings.notify | fromJsonArray }}
{{- if and $receiver (or .url .apprise (not (or .url_file .apprise_file))) }}
{{- fail (printf "settings.notify[%d]: a receiver's URL is a secret, and the settings go into a ConfigMap; put it in a Secret, name that in providerFiles, and set url_file or apprise_file" $index) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "nodemend.settings" -}}
{{- include "nodemend.requireUrlsInFiles" . }}
{{- /* A schema cannot compare items. */}}
{{- range $key := list "rules" "gates" "pools" "notify" }}
{{- $seen := dict }}
{{- range include "nodemend.many" (get $.Values.settings $key) | fromJsonArray }}
{{- if hasKey $seen (toString .name) }}
{{- fail (printf "settings.%s: the name %v is used twice; each needs its own" $key .name) }}
{{- end }}
{{- $_ := set $seen (toString .name) true }}
{{- end }}
{{- end }}
{{- set (deepCopy .Values.settings) "namespace" .Release.Namespace | toYaml }}
{{- end }}

{{/* A setting that takes a mapping also takes one as text. Returns a JSON object. */}}
{{- define "nodemend.mapping" -}}
{{ if kindIs "string" . }}{{ fromYaml . | toJson }}{{ else }}{{ . | default dict | toJson }}{{ end }}
{{- end }}

{{/* A setting that takes a list of mappings also takes one bare item, or either as text. Returns a JSON list. */}}
{{- define "nodemend.many" -}}
{{- $given := . | default list }}
{{- if kindIs "string" $given }}
{{- $given = hasPrefix "[" (trim $given) | ternary (fromYamlArray $given) (list $given) }}
{{- end }}
{{- $items := list }}
{{- range kindIs "map" $given | ternary (list $given) $given }}
{{- $items = append $items (include "nodemend.mapping" . | fromJson) }}
{{- end }}
{{- toJson $items }}
{{- end }}

{{- define "nodemend.image" -}}
{{- $repository := required "set image.repository: build the Dockerfile and push it, as docs/how-to/install.md shows" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "nodemend.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What every pod but the relay's has. Takes (list $ uid), and an affinity of its own as a third item. */}}
{{- define "nodemend.pod" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  {{- if not $values.openshift }}
  runAsUser: {{ index . 1 }}
  runAsGroup: {{ index . 1 }}
  fsGroup: {{ index . 1 }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
affinity: {{ slice . 2 | first | default $values.affinity | toJson }}
{{- end }}

{{/*
A pod leaves a dead node after 5 s, in place of Kubernetes' 300. Ours comes first, since the first toleration that
matches a taint is the one whose time counts.
*/}}
{{- define "nodemend.tolerations" -}}
{{- $key := "node.kubernetes.io/unreachable" }}
{{- $ours := list (dict "key" $key "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 5) }}
{{- range .Values.tolerations }}
{{- if eq (toString .key) $key }}
{{- $ours = list }}
{{- end }}
{{- end -}}
tolerations: {{ concat $ours (.Values.tolerations | default list) | toJson }}
{{- end }}

{{/*
A rule, so that no node holds all pods of a kind. Nodes that are cordoned, dead or otherwise tainted do not count, so
pods do share a node that is the only one left, and an evicted pod has somewhere to go.
*/}}
{{- define "nodemend.spreadOverHosts" -}}
topologyKey: kubernetes.io/hostname
maxSkew: 1
whenUnsatisfiable: DoNotSchedule
nodeTaintsPolicy: Honor
{{- end }}

{{/* Each revision is spread by itself, or the old pods of a rollout could push the new ones together. */}}
{{- define "nodemend.scheduling" -}}
{{- $values := (first .).Values -}}
priorityClassName: {{ $values.priorityClass.name | quote }}
{{ include "nodemend.tolerations" (first .) }}
topologySpreadConstraints:
{{- range $values.spreadOver }}
  {{- if eq . "kubernetes.io/hostname" }}
  - {{- include "nodemend.spreadOverHosts" . | nindent 4 }}
  {{- else }}
  - topologyKey: {{ . | quote }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
  {{- end }}
    matchLabelKeys: [pod-template-hash]
    labelSelector:
      matchLabels: {{- include "nodemend.selector" $ | nindent 8 }}
{{- end }}
{{- end }}

{{- define "nodemend.redisPassword" -}}
valueFrom:
  secretKeyRef: {name: {{ .Values.redis.existingSecret | default "nodemend-redis" | quote }}, key: password}
{{- end }}

{{/* With --reuse-values from an earlier release, the value is absent. */}}
{{- define "nodemend.hasStandby" -}}
{{ if and (not .Values.redis.urlSecret) (ne (toString (.Values.redis.standby).enabled) "false") }}yes{{ end }}
{{- end }}

{{- define "nodemend.redisStorage" -}}
--dir, /data, --appendonly, "yes", --save, "",
--maxmemory, {{ include "nodemend.redisMaxMemory" . | quote }}, --maxmemory-policy, noeviction,
{{- end }}

{{/* Without -e, redis-cli exits 0 on an error reply, such as the one while the data is loading. */}}
{{- define "nodemend.redisProbes" -}}
readinessProbe:
  exec: {command: [redis-cli, -e, -h, 127.0.0.1, -p, "6379", ping]}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe:
  exec: {command: [redis-cli, -h, 127.0.0.1, -p, "6379", ping]}
  periodSeconds: 15
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}

{{- define "nodemend.redisEnv" -}}
{{- if .Values.redis.urlSecret -}}
- name: NODEMEND_REDIS_URL
  valueFrom:
    secretKeyRef: {name: {{ .Values.redis.urlSecret | quote }}, key: url}
{{- else -}}
- name: REDIS_PASSWORD
  {{- include "nodemend.redisPassword" . | nindent 2 }}
- name: NODEMEND_REDIS_URL
  value: redis://:$(REDIS_PASSWORD)@nodemend-redis.{{ .Release.Namespace }}.svc:6379/0
    {{- if include "nodemend.hasStandby" . }}?standby=nodemend-redis-standby.{{ .Release.Namespace }}.svc:6379{{ end }}
{{- end }}
{{- end }}

{{- define "nodemend.tokenEnv" -}}
- name: NODEMEND_HTTP__TOKEN
  valueFrom:
    secretKeyRef: {name: {{ .Values.intake.existingSecret | default "nodemend-intake" | quote }}, key: token}
{{- end }}

{{/* By subPath, so that the probes and commands in a running pod see the settings that it started with. */}}
{{- define "nodemend.settingsMount" -}}
- {name: settings, mountPath: /etc/nodemend/settings.yaml, subPath: settings.yaml, readOnly: true}
{{- end }}

{{- define "nodemend.anyAddress" -}}
{{ if .Values.ipv6 }}::{{ else }}0.0.0.0{{ end }}
{{- end }}

{{/*
A container's own variables, then extraEnv. Takes (list $ "template of its own"), and more variables as a third item.
Helm 4 refuses a name that is there twice, so an override takes the place of ours. One that refers to other variables
stays among extraEnv, since Kubernetes expands only those that come earlier.
*/}}
{{- define "nodemend.env" -}}
{{- $extra := concat (first .).Values.extraEnv (slice . 2 | first | default list) }}
{{- $overrides := dict }}
{{- range $extra }}
{{- $_ := set $overrides .name . }}
{{- end }}
{{- range include (index . 1) (first .) | fromYamlArray }}
{{- $override := get $overrides .name }}
{{- if not $override }}
- {{ toJson . }}
{{- else if not (contains "$(" (toString $override.value)) }}
- {{ toJson $override }}
{{- $_ := unset $overrides .name }}
{{- end }}
{{- end }}
{{- range $extra }}
{{- with get $overrides .name }}
- {{ toJson . }}
{{- $_ := unset $overrides .name }}
{{- end }}
{{- end }}
{{- end }}

{{/* A Kubernetes quantity, in bytes. */}}
{{- define "nodemend.bytes" -}}
{{- $units := dict "" 1 "m" 0.001 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- $unit := regexFind "[A-Za-z]*$" (toString .) }}
{{- mulf (trimSuffix $unit (toString .)) (get $units $unit) | int64 }}
{{- end }}

{{/* Half of the limit by default: a rewrite of the append-only file can copy all of the data. 0 is no limit. */}}
{{- define "nodemend.redisMaxMemory" -}}
{{- $limit := include "nodemend.bytes" (((.Values.redis.resources).limits).memory | default 0) | int64 }}
{{- $wanted := include "nodemend.bytes" (.Values.redis.maxMemory | default 0) | int64 }}
{{- if and $limit (ge $wanted $limit) }}
{{- fail "redis.maxMemory must be below redis.resources.limits.memory, or Redis is killed before it refuses writes" }}
{{- end }}
{{- $wanted | default (div $limit 2) }}
{{- end }}

{{- define "nodemend.items" -}}
{{- range . }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{/* The value that the cluster already has, else a new one. Takes (list $ "secret" "key" "new value"). */}}
{{- define "nodemend.kept" -}}
{{- $found := lookup "v1" "Secret" (first .).Release.Namespace (index . 1) }}
{{- dig "data" (index . 2) "" $found | default (last . | b64enc) }}
{{- end }}
