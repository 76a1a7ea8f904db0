{{- /* Ingress only: the chart cannot know the addresses of the API server, DNS, BMCs, receivers or an outside Redis. */}}
{{- if .Values.networkPolicy.enabled }}
{{- $wanted := .Values.networkPolicy }}
{{- $relayNamespace := include "nodemend.relayNamespace" . }}
{{- $peers := dict "controller" $wanted.controllerFrom "worker" list }}
{{- $ports := dict "controller" (.Values.intake.grpc | ternary (list 8470 8471) (list 8470)) "api" (list 8480) "flower" (list 5555) "redis" (list 6379) "redis-standby" (list 6379) }}
{{- if .Values.relay.enabled }}
{{- $relays := dict "podSelector" (dict "matchLabels" (include "nodemend.selector" (list $ "relay") | fromYaml)) }}
{{- $_ := set $relays "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" $relayNamespace)) }}
{{- $_ = set $peers "controller" (append $wanted.controllerFrom $relays) }}
{{- $_ = set $peers "relay" list }}
{{- end }}
{{- with include "nodemend.api" . | fromJson }}
{{- if .enabled }}
{{- $everyone := list (dict "namespaceSelector" dict) }}
{{- $_ := set $peers "api" (.exposed | ternary (hasKey $wanted "apiFrom" | ternary $wanted.apiFrom $everyone) list) }}
{{- end }}
{{- end }}
{{- if .Values.flower.enabled }}
{{- $_ := set $peers "flower" $wanted.flowerFrom }}
{{- end }}
{{- if not .Values.redis.urlSecret }}
{{- $clients := $wanted.redisFrom }}
{{- range list "controller" "worker" "api" "flower" }}
{{- $clients = append $clients (dict "podSelector" (dict "matchLabels" (include "nodemend.selector" (list $ .) | fromYaml))) }}
{{- end }}
{{- $_ := set $peers "redis" $clients }}
{{- if include "nodemend.hasStandby" . }}
{{- $standby := dict "podSelector" (dict "matchLabels" (include "nodemend.selector" (list $ "redis-standby") | fromYaml)) }}
{{- $_ = set $peers "redis" (append $clients $standby) }}
{{- $_ = set $peers "redis-standby" $clients }}
{{- end }}
{{- end }}

{{- range $component, $from := $peers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "nodemend.metadata" (list $ $component (eq $component "relay" | ternary $relayNamespace "")) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "nodemend.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with an empty `from` would admit everyone. */}}
  {{- if $from }}
  ingress:
    - from: {{- toYaml $from | nindent 8 }}
      ports:
        {{- range get $ports $component }}
        - {port: {{ . }}}
        {{- end }}
  {{- end }}
{{- end }}
{{- end }}
