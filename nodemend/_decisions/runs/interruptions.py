"""What a worker leaves to the controller, if it sees it first."""

from nodemend._decisions.node_patch import Change
from nodemend._decisions.runs import downgrades


def interruption(change: Change) -> str | None:
    """Why the run must take no further step as it stands."""
    run, node = change.live, change.node
    if not node.cordoned:
        return "someone uncordoned it"
    if change.deletion_held and run.action != "terminate":
        return "someone deleted the Node"
    revoked = downgrades.cause(change, run.ignore_labels)
    return revoked.why if revoked else None
