{{- /*
Kubernetes does not replace a StatefulSet's pod on a dead node until that node is fenced, and fencing needs Redis.
So a replica stands in meanwhile. It has no claim, and so the main Redis's volume never has a second writer.
*/}}
{{- if include "nodemend.hasStandby" . }}
{{- $me := list $ "redis-standby" }}

{{- /* Unlike a spread, this also steers the main Redis away, when that is scheduled second. */}}
{{- $main := dict "matchLabels" (include "nodemend.selector" (list $ "redis") | fromYaml) }}
{{- $affinity := deepCopy (.Values.affinity | default dict) }}
{{- $apart := $affinity.podAntiAffinity | default dict }}
{{- $terms := $apart.preferredDuringSchedulingIgnoredDuringExecution | default list }}
{{- range .Values.spreadOver }}
{{- $terms = append $terms (dict "weight" 100 "podAffinityTerm" (dict "topologyKey" . "labelSelector" $main)) }}
{{- end }}
{{- $_ := set $affinity "podAntiAffinity" (set $apart "preferredDuringSchedulingIgnoredDuringExecution" $terms) -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  replicas: 1
  # Two behind one Service could both take over.
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 0}
  selector:
    matchLabels: {{- include "nodemend.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodemend.labels" $me | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      {{- include "nodemend.pod" (list $ 999 $affinity) | nindent 6 }}
      priorityClassName: {{ .Values.priorityClass.name | quote }}
      {{- include "nodemend.tolerations" . | nindent 6 }}
      {{- if has "kubernetes.io/hostname" .Values.spreadOver }}
      topologySpreadConstraints:
        - {{- include "nodemend.spreadOverHosts" . | nindent 10 }}
          labelSelector:
            matchLabels: {app.kubernetes.io/name: nodemend}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [redis, redis-standby]}
      {{- end }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          {{- include "nodemend.confined" . | nindent 10 }}
          command:
            - sh
            - -c
            - |
              {{- .Files.Get "files/standby.sh" | trim | nindent 14 }}
            - standby
          args: [
            --bind, 0.0.0.0,{{ if .Values.ipv6 }} "::",{{ end }}
            {{- include "nodemend.redisStorage" . | nindent 12 }}
          ]
          env:
            - name: REDISCLI_AUTH
              {{- include "nodemend.redisPassword" . | nindent 14 }}
            - {name: MAIN, value: "nodemend-redis.{{ .Release.Namespace }}.svc:6379"}
            - {name: PORT, value: "6379"}
          ports:
            - {name: redis, containerPort: 6379}
          {{- include "nodemend.redisProbes" . | nindent 10 }}
          resources: {{ toJson .Values.redis.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
      volumes:
        - {name: data, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  selector: {{- include "nodemend.selector" $me | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
