# Alerts on the DCGM exporter's metrics. Point a webhook receiver at the controller's /v1/alertmanager. To reach it
# from another host, set http.host and NODEMEND_HTTP__TOKEN, and send that token as the receiver's bearer token.
# The alerts' names are those of your Prometheus rules. An alert that no rule here matches starts nothing.

alertmanager:
  # The first that an alert has names its Node. Newer exporters write `hostname`, and older ones `Hostname`.
  node_labels: [node, Hostname, hostname]

rules:
  # Such as: DCGM_FI_DEV_XID_ERRORS == 79
  # `resolved` may only mean that the exporter died, so by default it does not cancel the run.
  - name: gpu-off-the-bus
    event: {agent: alertmanager, checkName: GpuFellOffTheBus}
    action: reboot

  # Such as: DCGM_FI_DEV_XID_ERRORS > 0. The label err_code is matched as errorCode.
  - name: gpu-xid
    event: {agent: alertmanager, checkName: GpuXid, errorCode: [48, 79, 95]}
    action: reboot

  # Such as: DCGM_FI_DEV_GPU_TEMP > 90. An alert's labels are matched as metadata.
  - name: gpu-too-hot
    event:
      agent: alertmanager
      checkName: GpuTooHot
      metadata: {severity: critical}
    action: cordon
    cancel_on_recovery: true  # uncordon once it is resolved
