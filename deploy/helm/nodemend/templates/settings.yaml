apiVersion: v1
kind: ConfigMap
metadata: {{- include "nodemend.metadata" (list $ "settings") | nindent 2 }}
data:
  settings.yaml: |
    {{- include "nodemend.settings" . | nindent 4 }}
