{{- if .Values.relay.enabled }}
{{- $relay := .Values.relay }}
{{- $namespace := include "nodemend.relayNamespace" . }}
{{- $me := list $ "relay" $namespace }}
{{- $ownToken := eq (include "nodemend.relayToken" .) "node" }}
{{- if and $relay.caConfigMap (not .Values.intake.tlsSecret) }}
{{- fail "relay.caConfigMap needs intake.tlsSecret; without it nothing is encrypted" }}
{{- end }}
{{- $profile := lookup "v1" "Namespace" "" $namespace | dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" }}
{{- if ne $profile "privileged" }}
{{- fail (printf "the namespace %s enforces the %s profile, which refuses the relay's hostPath; set relay.namespace to a privileged one" $namespace $profile) }}
{{- end -}}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
spec:
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: {{- include "nodemend.selector" $me | nindent 6 }}
  template:
    metadata:
      labels: {{- include "nodemend.labels" $me | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: nodemend-relay
      automountServiceAccountToken: false
      enableServiceLinks: false
      # The kubelet makes the host's directory for root alone to write.
      securityContext:
        runAsUser: 0
        runAsGroup: {{ int64 $relay.socketGroup }}
        seccompProfile: {type: RuntimeDefault}
        {{- if .Values.openshift }}
        # SELinux keeps the usual type of container out of the host's directories.
        seLinuxOptions: {type: spc_t}
        {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson $relay.nodeSelector }}
      tolerations: {{ toJson $relay.tolerations }}
      priorityClassName: {{ $relay.priorityClassName | quote }}
      containers:
        - name: relay
          {{- include "nodemend.image" . | nindent 10 }}
          {{- include "nodemend.confined" . | nindent 10 }}
          args:
            - relay
            - --controller=http{{ if .Values.intake.tlsSecret }}s{{ end }}://nodemend-controller.{{ .Release.Namespace }}.svc:8470
            - --socket=/host/nvsentinel.sock
            - --socket-mode={{ $relay.socketMode }}
            - --output={{ .Values.logFormat }}
            {{- if $ownToken }}
            - --token-file=/etc/nodemend/token/token
            {{- end }}
            {{- if $relay.anyNode }}
            - --any-node
            {{- end }}
            {{- if $relay.caConfigMap }}
            - --ca-file=/etc/nodemend/ca/ca.crt
            {{- end }}
          env:
            {{- if not $ownToken }}
            {{- include "nodemend.tokenEnv" . | nindent 12 }}
            {{- end }}
            - name: NODE_NAME
              valueFrom:
                fieldRef: {fieldPath: spec.nodeName}
          {{- range $probe, $period := dict "readinessProbe" 15 "livenessProbe" 60 }}
          {{ $probe }}:
            exec:
              command: [nodemend, relay, --check, --socket=/host/nvsentinel.sock]
            periodSeconds: {{ $period }}
            timeoutSeconds: 10
          {{- end }}
          resources: {{ toJson $relay.resources }}
          volumeMounts:
            - {name: socket, mountPath: /host}
            - {name: tmp, mountPath: /tmp}
            {{- if $ownToken }}
            - {name: token, mountPath: /etc/nodemend/token, readOnly: true}
            {{- end }}
            {{- if $relay.caConfigMap }}
            - {name: ca, mountPath: /etc/nodemend/ca, readOnly: true}
            {{- end }}
      volumes:
        - {name: socket, hostPath: {path: {{ quote $relay.hostDirectory }}, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {}}
        {{- if $ownToken }}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token, audience: nodemend, expirationSeconds: 3600}
        {{- end }}
        {{- with $relay.caConfigMap }}
        - {name: ca, configMap: {name: {{ quote . }}}}
        {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
---
# The controller holds each of its pods to that pod's own node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodemend-relay
  labels: {{- include "nodemend.labels" $me | nindent 4 }}
rules:
  - {apiGroups: [nodemend.io], resources: [nodes], verbs: [publish]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodemend-relay
  labels: {{- include "nodemend.labels" $me | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodemend-relay}
subjects:
  - {kind: ServiceAccount, name: nodemend-relay, namespace: {{ quote $namespace }}}
{{- if .Values.openshift }}
---
# The pod is not privileged, but needs a hostPath, root and that SELinux type.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
rules:
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- include "nodemend.metadata" $me | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodemend-relay}
subjects:
  - {kind: ServiceAccount, name: nodemend-relay, namespace: {{ quote $namespace }}}
{{- end }}
{{- end }}
