"""The pending taint, which steers evicted pods to the nodes that a roll has finished.

It is PreferNoSchedule on the nodes that a batch has yet to take. It is NoSchedule on the remaining nodes of a gang that
has been interrupted, or the gang would restart there and be interrupted again, and on a node whose run is checking its
provider before the cordon.

It only ever stands beside a run that is `pending`: `NodePatch` lifts it in the write that cordons the node or ends the
run, whoever makes that write. So no crash can strand one.
"""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.rolls import membership
from nodemend._records.keys import PENDING
from nodemend._records.objects import Node, Taint
from nodemend._records.rolls import Vacated
from nodemend._records.run import Run

PREFER, BAR = "PreferNoSchedule", "NoSchedule"


def effect_on(node: Node) -> str | None:
    return next((taint.effect for taint in node.spec.taints if taint.key == PENDING), None)


def wanted(run: Run | None, *, vacated: bool, stopped: bool, closed: bool) -> str | None:
    """`closed` says that a window or the breaker holds the run. That can last for days, and no job should wait so."""
    if not (run and run.pending and membership.evicts(run)) or not (roll := membership.roll_of(run)):
        return None
    if run.state == "running":
        return BAR
    if stopped:
        return None
    if vacated and not closed:
        return BAR
    return None if roll == membership.RULES else PREFER


def apply(patch: NodePatch, effect: str | None, vacated: Vacated | None) -> None:
    if [taint.effect for taint in patch.taints if taint.key == PENDING] != [effect]:
        patch.taints = [taint for taint in patch.taints if taint.key != PENDING]
        if effect:
            patch.taints.append(Taint(key=PENDING, effect=effect))
    if patch.run and patch.run.state == "queued":
        patch.run.vacated = vacated if effect == BAR else None
