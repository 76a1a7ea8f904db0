# Replaces a node of a Soperator cluster once its Slurm jobs have ended.
#
# A worker pod runs Slurm's jobs and never ends by itself, so only Slurm knows when it can go. On HardwareIssuesSuspected
# or NebiusMaintenanceScheduled (earlier MaintenanceScheduled), Soperator's checks controller drains the Slurm node. It
# sets SoperatorChecksNodeMaintenance when that node is idle and its epilogs have run. Keep that controller running,
# and give those first conditions no rule of their own: a drain then would evict the worker under its jobs.

# Soperator's ignore list as it is written there: any pair matches, and a key may repeat. Put your own labels here.
ignore_labels: slurm.nebius.ai/nodeset=nfs,slurm.nebius.ai/nodeset=system

rules:
  - name: slurm-drained
    condition: {type: SoperatorChecksNodeMaintenance}
    action: terminate
    planned: true  # maintenance of many nodes must not open the breaker
    policy:
      remediate: {provider: delete}  # Soperator too replaces a node by deleting the Node
