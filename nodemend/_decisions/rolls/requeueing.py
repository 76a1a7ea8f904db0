"""Undoes planned work that has a place and only waits with it. It queues again, as the same run."""

from collections.abc import Iterable

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.rolls import membership
from nodemend._decisions.runs import transitions
from nodemend._records.faults import Fault
from nodemend._records.run import NO_BATCH, BatchState, Run
from nodemend._values.codes import EventReason


def possible(run: Run, faults: Iterable[Fault]) -> bool:
    """Only where the node can go back into service as it was, and nothing but planned work wants it out."""
    if not (membership.roll_of(run) and membership.is_draining(run)):
        return False
    asked_alone = NO_BATCH in run.other_asks or ("person" in run.demands and not run.batch)
    faulty = any(fault.counts for fault in faults)
    return not (asked_alone or faulty or run.was_cordoned or run.signalled or run.forced or run.fence)


def requeue(patch: NodePatch, why: str) -> None:
    old = patch.live
    transitions.queue(patch, old)
    run = patch.live
    run.cordon, run.has_place, run.jobs, run.requeued = None, False, [], patch.now
    patch.cordoned &= old.cordon != "ours"
    if run.batch and (asked := run.demands.get("person")):
        run.batched = BatchState(asks=old.other_asks | {run.batch: asked.model_copy(update={"roll": run.roll})})
    text = f"{patch.node.name}: its {run.action} was undone and queues again, since {why}"
    patch.record_event(EventReason.REQUEUED, text, cause=str(old.since), durable=True)
