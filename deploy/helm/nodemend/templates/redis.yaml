{{- if not .Values.redis.urlSecret }}
{{- $me := list $ "redis" -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  replicas: 1
  serviceName: nodemend-redis
  # Requests left in an old volume would take effect at the next install.
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete, whenScaled: Retain}
  selector:
    matchLabels: {{- include "nodemend.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodemend.labels" $me | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      {{- include "nodemend.pod" (list $ 999) | nindent 6 }}
      priorityClassName: {{ .Values.priorityClass.name | quote }}
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          {{- include "nodemend.confined" . | nindent 10 }}
          command: [redis-server]
          args: [
            --bind, 0.0.0.0,{{ if .Values.ipv6 }} "::",{{ end }} --port, "6379", --requirepass, $(REDISCLI_AUTH),
            {{- include "nodemend.redisStorage" . | nindent 12 }}
          ]
          env:
            - name: REDISCLI_AUTH
              {{- include "nodemend.redisPassword" . | nindent 14 }}
          ports:
            - {name: redis, containerPort: 6379}
          {{- include "nodemend.redisProbes" . | nindent 10 }}
          resources: {{ toJson .Values.redis.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
  {{- if .Values.redis.persistence.enabled }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .Values.redis.persistence.size | quote }}}
        {{- with .Values.redis.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- else }}
      volumes:
        - {name: data, emptyDir: {}}
  {{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  selector: {{- include "nodemend.selector" $me | nindent 4 }}
  ports:
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
