{{- if not .Values.intake.existingSecret }}
{{- $token := include "nodemend.kept" (list $ "nodemend-intake" "token" (randAlphaNum 40)) }}
{{- $namespaces := list .Release.Namespace }}
{{- if .Values.relay.enabled }}
{{- $namespaces = append $namespaces (include "nodemend.relayNamespace" .) | uniq }}
{{- end }}
{{- range $namespaces }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "nodemend.metadata" (list $ "intake" .) | nindent 2 }}
data:
  token: {{ $token | quote }}
{{- end }}
{{- end }}

{{- if and .Values.redis.urlSecret .Values.redis.existingSecret }}
{{- fail "redis.existingSecret is the bundled Redis's password; with redis.urlSecret, put the password in the URL" }}
{{- else if .Values.redis.existingSecret }}
{{- with lookup "v1" "Secret" .Release.Namespace .Values.redis.existingSecret }}
{{- if not (dig "data" "password" "" . | b64dec | regexMatch "^[A-Za-z0-9][A-Za-z0-9._~-]*$") }}
{{- fail "redis.existingSecret: the key `password` goes into a URL, so it must be letters and digits, with no newline" }}
{{- end }}
{{- end }}
{{- else if not .Values.redis.urlSecret }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "nodemend.metadata" (list $ "redis") | nindent 2 }}
data:
  password: {{ include "nodemend.kept" (list $ "nodemend-redis" "password" (randAlphaNum 40)) | quote }}
{{- end }}

{{- if and .Values.flower.enabled (not .Values.flower.existingSecret) }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "nodemend.metadata" (list $ "flower") | nindent 2 }}
data:
  login: {{ include "nodemend.kept" (list $ "nodemend-flower" "login" (print "admin:" (randAlphaNum 24))) | quote }}
{{- end }}
