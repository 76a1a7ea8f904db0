# Soperator's node conditions. It replaces a node by deleting the Node, which is what the delete provider does.

# Soperator's ignore list as it is written there: any pair matches, and a key may repeat. Put your own labels here.
ignore_labels: slurm.nebius.ai/nodeset=nfs,slurm.nebius.ai/nodeset=system

rules:
  - name: hardware
    condition: {type: HardwareIssuesSuspected}
    action: terminate
    policy: &delete-the-node
      remediate: {provider: delete}

  - name: maintenance
    condition: {type: NebiusMaintenanceScheduled}
    action: terminate
    planned: true  # queues behind faults
    policy: *delete-the-node

  # The same condition under its earlier name.
  - name: maintenance-earlier
    condition: {type: MaintenanceScheduled}
    action: terminate
    planned: true
    policy: *delete-the-node
