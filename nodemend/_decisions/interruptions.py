"""What a worker leaves to the controller, if it sees it first."""

from nodemend._decisions import scope, triggers
from nodemend._decisions.change import Change


def interruption(change: Change) -> str | None:
    """Why the run must take no further step as it stands."""
    run, node = change.live, change.node
    if not node.cordoned:
        return "someone uncordoned it"
    if change.deletion_held and run.action != "terminate":
        return "someone deleted the Node"
    if run.automatic and not run.signal and (ignored := scope.ignored(node, run.ignore_labels)):
        return ignored.why
    return "its faults have cleared" if triggers.recovered(change) else None
