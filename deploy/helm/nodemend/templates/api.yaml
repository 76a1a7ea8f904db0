{{- define "nodemend.apiEnv" -}}
{{- $api := include "nodemend.api" . | fromJson -}}
{{ include "nodemend.redisEnv" . }}
- {name: NODEMEND_CONFIG, value: /etc/nodemend/settings.yaml}
- {name: XDG_STATE_HOME, value: /var/lib/nodemend}
- {name: NODEMEND_API__HOST, value: {{ $api.exposed | ternary (include "nodemend.anyAddress" .) "127.0.0.1" | quote }}}
- {name: NODEMEND_API__PORT, value: "8480"}
- {name: NODEMEND_API__TLS_PROXY, value: {{ quote $api.tlsProxy }}}
- {name: NODEMEND_API__REQUESTS_PER_SECOND, value: {{ int64 $api.requestsPerSecond | quote }}}
{{- if not .Values.flower.enabled }}
- {name: NODEMEND_FLOWER__ENABLED, value: "false"}
{{- end }}
{{- if $api.tlsSecret }}
- {name: NODEMEND_API__TLS_CERT, value: /etc/nodemend/tls/tls.crt}
- {name: NODEMEND_API__TLS_KEY, value: /etc/nodemend/tls/tls.key}
{{- end }}
{{- with $api.databaseSecret }}
- name: NODEMEND_HISTORY__URL
  valueFrom:
    secretKeyRef: {name: {{ quote . }}, key: url}
{{- end }}
{{- end }}

{{- $api := include "nodemend.api" . | fromJson }}
{{- if (include "nodemend.mapping" .Values.settings.history | fromJson).url }}
{{- fail "settings.history.url may hold a password, and the settings go into a ConfigMap; put it in a Secret under the key url, and name that in api.databaseSecret" }}
{{- end }}
{{- if $api.enabled }}
{{- if and (gt (int $api.replicas) 1) (not $api.databaseSecret) }}
{{- fail "api.replicas: several need one PostgreSQL to share; set api.databaseSecret" }}
{{- end }}
{{- $me := list $ "api" }}
{{- $scheme := $api.tlsSecret | empty | ternary "HTTP" "HTTPS" }}
{{- $hasVolume := include "nodemend.apiHasVolume" . }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  replicas: {{ $api.replicas }}
  strategy:
    rollingUpdate: {{ if $api.databaseSecret }}{maxUnavailable: 0, maxSurge: 1}{{ else }}{maxUnavailable: 1, maxSurge: 0}{{ end }}
  selector:
    matchLabels: {{- include "nodemend.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodemend.labels" $me | nindent 8 }}
      annotations: {{- merge (dict "checksum/settings" (include "nodemend.settings" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: nodemend-api
      {{- include "nodemend.pod" (list $ 10001) | nindent 6 }}
      {{- include "nodemend.scheduling" $me | nindent 6 }}
      containers:
        - name: api
          {{- include "nodemend.image" . | nindent 10 }}
          {{- include "nodemend.confined" . | nindent 10 }}
          args: [api, --output={{ .Values.logFormat }}]
          env:
            {{- include "nodemend.env" (list $ "nodemend.apiEnv") | indent 12 }}
          ports:
            - {name: http, containerPort: 8480}
          {{- /* The kubelet cannot reach a container's loopback. */}}
          {{- $connects := `exec: {command: [/bin/bash, -c, ": </dev/tcp/127.0.0.1/8480"]}` }}
          readinessProbe:
            {{ if $api.exposed }}httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}{{ else }}{{ $connects }}{{ end }}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            {{ if $api.exposed }}tcpSocket: {port: http}{{ else }}{{ $connects }}{{ end }}
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 5
          resources: {{ toJson $api.resources }}
          volumeMounts:
            {{- include "nodemend.settingsMount" . | nindent 12 }}
            - {name: tmp, mountPath: /tmp}
            - {name: history, mountPath: /var/lib/nodemend}
            {{- if $api.tlsSecret }}
            - {name: tls, mountPath: /etc/nodemend/tls, readOnly: true}
            {{- end }}
            {{- include "nodemend.items" .Values.extraVolumeMounts | indent 12 }}
      volumes:
        - {name: settings, configMap: {name: nodemend-settings}}
        - {name: tmp, emptyDir: {}}
        - {name: history, {{ if $hasVolume }}persistentVolumeClaim: {claimName: nodemend-history}{{ else }}emptyDir: {}{{ end }}}
        {{- with $api.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- include "nodemend.items" .Values.extraVolumes | indent 8 }}
{{- if $hasVolume }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{- include "nodemend.metadata" (list $ "history") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: {{ quote $api.persistence.size }}}
  {{- with $api.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- end }}
{{- if $api.exposed }}
---
apiVersion: v1
kind: Service
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  selector: {{- include "nodemend.selector" $me | nindent 4 }}
  ports:
    - {name: http, port: 8480, targetPort: http, appProtocol: {{ lower $scheme }}}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-api
  labels: {{- include "nodemend.labels" $me | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemend-api
  labels: {{- include "nodemend.labels" $me | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodemend-api}
subjects:
  - {kind: ServiceAccount, name: nodemend-api, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
