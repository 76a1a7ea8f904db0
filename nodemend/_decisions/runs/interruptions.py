"""What a worker leaves to the controller, if it sees it first."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import downgrades


def interruption(patch: NodePatch) -> str | None:
    """Why the run must take no further step as it stands."""
    run, node = patch.live, patch.node
    if not node.cordoned and not (run.signal and run.signal.sent):  # later, whoever keeps at it would hold up the run
        return "someone uncordoned it"
    if patch.deletion_held and run.action != "terminate":
        return "someone deleted the Node"
    lapse = downgrades.cause(patch, run.ignore_labels)
    return lapse.why if lapse else None
