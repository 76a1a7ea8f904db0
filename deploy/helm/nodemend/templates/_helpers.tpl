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

{{- define "nodemend.settings" -}}
{{- $owned := dict "redis_url" "set redis.urlSecret" "namespace" "it is the release's" "http" "see the values under intake" "grpc" "set intake.grpc" "flower" "see the values under flower" }}
{{- range $key, $advice := $owned }}
{{- if hasKey $.Values.settings $key }}
{{- fail (printf "settings.%s belongs to the chart; %s" $key $advice) }}
{{- end }}
{{- end }}
{{- set (deepCopy .Values.settings) "namespace" .Release.Namespace | toYaml }}
{{- end }}

{{/* A setting that takes a list also takes one bare item. Returns a JSON list. */}}
{{- define "nodemend.many" -}}
{{ kindIs "map" . | ternary (list .) (. | default list) | toJson }}
{{- end }}

{{- define "nodemend.deletesNodes" -}}
{{- $policies := list .Values.settings }}
{{- range include "nodemend.many" .Values.settings.rules | fromJsonArray }}
{{- $policies = append $policies .policy }}
{{- end }}
{{- range compact $policies }}
{{- if eq (toString (.remediate).provider) "delete" }}yes{{ end }}
{{- end }}
{{- if .Values.rbac.deleteNodes }}yes{{ end }}
{{- end }}

{{- define "nodemend.image" -}}
{{- $repository := required "set image.repository: build the Dockerfile and push it, as docs/install.md shows" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "nodemend.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What every pod but the relay's has. Takes (list $ uid). */}}
{{- define "nodemend.pod" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ last . }}
  runAsGroup: {{ last . }}
  fsGroup: {{ last . }}
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
affinity: {{ toJson $values.affinity }}
{{- end }}

{{/* The spread is a preference: a rule could leave an evicted pod nowhere to go. */}}
{{- define "nodemend.scheduling" -}}
{{- $values := (first .).Values -}}
priorityClassName: {{ $values.priorityClass.name | quote }}
tolerations: {{ toJson $values.tolerations }}
topologySpreadConstraints:
{{- range $values.spreadOver }}
  - topologyKey: {{ . | quote }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "nodemend.selector" $ | nindent 8 }}
{{- end }}
{{- end }}

{{- define "nodemend.redisPassword" -}}
valueFrom:
  secretKeyRef: {name: {{ .Values.redis.existingSecret | default "nodemend-redis" | quote }}, key: password}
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
