{{- define "nodemend.controllerEnv" -}}
{{ include "nodemend.redisEnv" . }}
{{ include "nodemend.tokenEnv" . }}
- {name: NODEMEND_CONFIG, value: /etc/nodemend/settings.yaml}
- {name: NODEMEND_HTTP__HOST, value: {{ include "nodemend.anyAddress" . | quote }}}
- {name: NODEMEND_HTTP__PORT, value: "8470"}
{{- if not (include "nodemend.api" . | fromJson).enabled }}
- {name: NODEMEND_API__ENABLED, value: "false"}
{{- end }}
{{- if .Values.intake.tlsSecret }}
- {name: NODEMEND_HTTP__TLS_CERT, value: /etc/nodemend/tls/tls.crt}
- {name: NODEMEND_HTTP__TLS_KEY, value: /etc/nodemend/tls/tls.key}
{{- end }}
{{- if .Values.intake.grpc }}
- {name: NODEMEND_GRPC__ADDRESS, value: "{{ if .Values.ipv6 }}[::]{{ else }}0.0.0.0{{ end }}:8471"}
{{- end }}
{{- end }}

{{- $me := list $ "controller" }}
{{- $scheme := .Values.intake.tlsSecret | empty | ternary "HTTP" "HTTPS" }}
{{- $annotations := dict "checksum/settings" (include "nodemend.settings" . | sha256sum) }}
{{- if .Values.metrics.scrapeAnnotations }}
{{- $annotations = merge $annotations (dict "prometheus.io/scrape" "true" "prometheus.io/port" "8470" "prometheus.io/path" "/metrics" "prometheus.io/scheme" (lower $scheme)) }}
{{- end -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  replicas: {{ .Values.controller.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {{- include "nodemend.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodemend.labels" $me | nindent 8 }}
      annotations: {{- merge $annotations .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: nodemend-controller
      {{- include "nodemend.pod" (list $ 10001) | nindent 6 }}
      {{- include "nodemend.scheduling" $me | nindent 6 }}
      containers:
        - name: controller
          {{- include "nodemend.image" . | nindent 10 }}
          {{- include "nodemend.confined" . | nindent 10 }}
          args: [controller, --output={{ .Values.logFormat }}]
          env:
            {{- include "nodemend.env" (list $ "nodemend.controllerEnv") | indent 12 }}
          ports:
            - {name: http, containerPort: 8470}
            {{- if .Values.intake.grpc }}
            - {name: grpc, containerPort: 8471}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 15
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson .Values.controller.resources }}
          volumeMounts:
            {{- include "nodemend.settingsMount" . | nindent 12 }}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.intake.tlsSecret }}
            - {name: tls, mountPath: /etc/nodemend/tls, readOnly: true}
            {{- end }}
            {{- include "nodemend.items" .Values.extraVolumeMounts | indent 12 }}
      volumes:
        - {name: settings, configMap: {name: nodemend-settings}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.intake.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- include "nodemend.items" .Values.extraVolumes | indent 8 }}
---
apiVersion: v1
kind: Service
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  selector: {{- include "nodemend.selector" $me | nindent 4 }}
  ports:
    - {name: http, port: 8470, targetPort: http, appProtocol: {{ lower $scheme }}}
    {{- if .Values.intake.grpc }}
    - {name: grpc, port: 8471, targetPort: grpc}
    {{- end }}
