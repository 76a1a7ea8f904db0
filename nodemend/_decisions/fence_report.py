"""What `status` says of a fenced machine."""

from datetime import UTC, datetime

from nodemend._records import reports
from nodemend._records.fencing import fenced
from nodemend._records.objects import Node
from nodemend._records.run import Run


def report(node: Node, run: Run) -> reports.Fence | None:
    if (found := fenced(node)) is None:
        return None
    return reports.Fence(
        off_since=datetime.fromtimestamp(int(found.at), UTC),
        by=found.by,
        provider=found.provider or None,
        powered_on=found.powered_on,
        tainted=node.out_of_service,
        waits_for=_awaited(run, powered_on=found.powered_on),
    )


def unfenced(node: Node, run: Run) -> bool:
    """Whether the run has met a dead node that it cannot fence."""
    if node.ready != "Unknown" or fenced(node) or run.fencing or not run.stage:
        return False
    return run.emptying or bool(run.fence and run.fence.ended == "no_proof")


def _awaited(run: Run, *, powered_on: bool) -> str:
    if run.state == "queued":
        return "its next run to start"
    if run.state != "running":
        return "a person, since it has not come back" if powered_on else "a person: nothing will power it on"
    if run.emptying:
        return "its pods and volumes to be free"
    if run.action == "terminate" and not run.winding_up:
        return "its termination"
    return "its kubelet to report the boot" if powered_on else "the power-on"
