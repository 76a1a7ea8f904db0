"""What a worker leaves to the controller, if it sees it first."""

from nodemend._decisions import revoking
from nodemend._decisions.change import Change


def interruption(change: Change) -> str | None:
    """Why the run must take no further step as it stands."""
    run, node = change.live, change.node
    if not node.cordoned:
        return "someone uncordoned it"
    if change.deletion_held and run.action != "terminate":
        return "someone deleted the Node"
    revoked = revoking.cause(change, run.ignore_labels)
    return revoked.why if revoked else None
