apiVersion: v2
name: nodemend
description: Drains a sick Kubernetes node, has it rebooted or terminated, and brings it back
type: application
version: 0.1.0
appVersion: "0.1.0"
# For unhealthyPodEvictionPolicy and persistentVolumeClaimRetentionPolicy.
kubeVersion: ">=1.27.0-0"
