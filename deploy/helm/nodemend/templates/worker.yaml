{{- define "nodemend.workerEnv" -}}
{{ include "nodemend.redisEnv" . }}
- {name: NODEMEND_CONFIG, value: /etc/nodemend/settings.yaml}
{{- end }}

{{- $me := list $ "worker" }}
{{- $annotations := dict "checksum/settings" (include "nodemend.settings" . | sha256sum) }}
{{- /* A cloud's credentials are injected only when a pod is made. */}}
{{- with .Values.worker.serviceAccountAnnotations }}
{{- $_ := set $annotations "checksum/service-account" (toJson . | sha256sum) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "nodemend.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodemend.labels" $me | nindent 8 }}
      annotations: {{- merge $annotations .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: nodemend-worker
      {{- include "nodemend.pod" (list $ 10001) | nindent 6 }}
      {{- include "nodemend.scheduling" $me | nindent 6 }}
      containers:
        - name: worker
          {{- include "nodemend.image" . | nindent 10 }}
          {{- include "nodemend.confined" . | nindent 10 }}
          args: [worker, --threads={{ .Values.worker.threads }}, --output={{ .Values.logFormat }}, --heartbeat-file=/tmp/heartbeat]
          env:
            {{- include "nodemend.env" (list $ "nodemend.workerEnv" .Values.worker.extraEnv) | indent 12 }}
          # As `nodemend worker --check`, which takes too long to start on a busy node.
          {{- $check := list "sh" "-c" `read -r until </tmp/heartbeat && test "$until" -ge "$(date +%s)"` | toJson }}
          readinessProbe:
            exec: {command: {{ $check }}}
            periodSeconds: 5
            timeoutSeconds: 14
          # The check also fails while Redis is away, which a restart does not cure. So it gets ten minutes.
          livenessProbe:
            exec: {command: {{ $check }}}
            periodSeconds: 60
            timeoutSeconds: 30
            failureThreshold: 10
          resources: {{ toJson .Values.worker.resources }}
          volumeMounts:
            {{- include "nodemend.settingsMount" . | nindent 12 }}
            - {name: tmp, mountPath: /tmp}
            {{- /* Whole folders, since Kubernetes does not update a subPath. */}}
            {{- range $name, $_ := .Values.providerFiles }}
            - {name: provider-{{ $name }}, mountPath: /etc/nodemend/{{ $name }}, readOnly: true}
            {{- end }}
            {{- include "nodemend.items" .Values.extraVolumeMounts | indent 12 }}
      volumes:
        - {name: settings, configMap: {name: nodemend-settings}}
        - {name: tmp, emptyDir: {}}
        {{- range $name, $from := .Values.providerFiles }}
        - name: provider-{{ $name }}
          projected:
            defaultMode: 288  # 0440
            sources:
              {{- with $from.secret }}
              - secret: {name: {{ quote . }}}
              {{- end }}
              {{- with $from.configMap }}
              - configMap: {name: {{ quote . }}}
              {{- end }}
              {{- with $from.tokenAudience }}
              - serviceAccountToken: {audience: {{ quote . }}, path: token}
              {{- end }}
        {{- end }}
        {{- include "nodemend.items" .Values.extraVolumes | indent 8 }}
