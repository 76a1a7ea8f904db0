{{- define "nodemend.flowerEnv" -}}
{{ include "nodemend.redisEnv" . }}
- {name: NODEMEND_FLOWER__HOST, value: {{ include "nodemend.anyAddress" . | quote }}}
- {name: NODEMEND_FLOWER__PORT, value: "5555"}
- name: NODEMEND_FLOWER__BASIC_AUTH
  valueFrom:
    secretKeyRef: {name: {{ .Values.flower.existingSecret | default "nodemend-flower" | quote }}, key: login}
{{- end }}

{{- if .Values.flower.enabled }}
{{- $me := list $ "flower" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "nodemend.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodemend.labels" $me | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      {{- include "nodemend.pod" (list $ 10001) | nindent 6 }}
      {{- include "nodemend.tolerations" . | nindent 6 }}
      containers:
        - name: flower
          {{- include "nodemend.image" . | nindent 10 }}
          {{- include "nodemend.confined" . | nindent 10 }}
          args: [flower, --output={{ .Values.logFormat }}]
          env:
            {{- include "nodemend.env" (list $ "nodemend.flowerEnv") | indent 12 }}
          ports:
            - {name: http, containerPort: 5555}
          readinessProbe:
            httpGet: {path: /healthcheck, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthcheck, port: http}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 5
          resources: {{ toJson .Values.flower.resources }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- include "nodemend.items" .Values.extraVolumeMounts | indent 12 }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- include "nodemend.items" .Values.extraVolumes | indent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  selector: {{- include "nodemend.selector" $me | nindent 4 }}
  ports:
    - {name: http, port: 5555, targetPort: http}
{{- end }}
