# NVSentinel's health monitors publish, and a platform that follows its label provider acts.
# Run `nodemend relay` on each node to serve the socket that the monitors dial. To reach the controller from there,
# set http.host, and give both the same NODEMEND_HTTP__TOKEN. Monitors that report on other nodes need --any-node.
# NVSentinel's own connector wants the same socket; docs/how-to/nvsentinel.md says how to install the monitors alone.

label:
  reboot: {key: nke.nvidia.com/reboot, value: requested-by-nvsentinel}
  terminate: {key: nke.nvidia.com/terminate, value: requested-by-nvsentinel}
  completion: label_removed  # done when the label is gone and the boot ID has changed

rules:
  # The monitors report health after a boot, so the node stays cordoned until they have.
  - name: restart
    event: {isFatal: true, recommendedAction: [COMPONENT_RESET, RESTART_VM, RESTART_BM]}
    action: reboot
    wait_for_recovery: true

  # Without this rule REPLACE_VM would only drain the node, as every other fatal event does.
  - name: replace
    event: {isFatal: true, recommendedAction: REPLACE_VM}
    action: terminate
