{{- include "nodemend.requireLeavingCordonedNodes" . }}
{{- if .Values.priorityClass.create }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ required "priorityClass.create needs priorityClass.name" .Values.priorityClass.name | quote }}
  labels: {{- include "nodemend.labels" (list $ "priority") | nindent 4 }}
value: {{ int64 .Values.priorityClass.value }}
description: nodemend has to run when nodes are short.
{{- end }}

{{- /*
nodemend drains its own nodes too. So one pod may always go, even the only one, and so may any that is not ready.
Redis and its standby have no budget: with one pod each, it could only block.
*/}}
{{- if .Values.podDisruptionBudget.enabled }}
{{- range list "controller" "worker" }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "nodemend.metadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "nodemend.selector" (list $ .) | nindent 6 }}
{{- end }}
{{- end }}
