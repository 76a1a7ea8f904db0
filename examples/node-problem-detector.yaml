# node-problem-detector's conditions. It resets them whenever it restarts, so a condition that turns False proves no
# recovery: with cancel_on_recovery off, the run goes on.

rules:
  - name: kernel-deadlock
    condition: {type: KernelDeadlock}
    action: reboot
    cancel_on_recovery: false

  # Often a failing disk, which a reboot would only hide. The node stays drained until `nodemend release`.
  - name: readonly-filesystem
    condition: {type: ReadonlyFilesystem}
    action: drain
    cancel_on_recovery: false
