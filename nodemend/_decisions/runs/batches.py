"""What batches have asked of a queued run, so that cancelling one takes back that much and no more."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import transitions
from nodemend._errors import RefusedError
from nodemend._records.run import NO_BATCH, BatchState, Demand, Run, RunSpec
from nodemend._values.actions import strength
from nodemend._values.codes import Code, EventReason

_KEPT = 8


def note(patch: NodePatch, before: Run | None, spec: RunSpec) -> None:
    """`spec` has just made the node's run out of `before`."""
    run = patch.live
    if run.state == "running" and run.batch and run.signal is None:
        if before and (earlier := before.demands.get("person")) and before.batch != run.batch:
            run.other_asks[before.batch] = earlier.model_copy(update={"policy": before.policy, "roll": before.roll})
        if spec.batch != run.batch:
            _add(run.other_asks, run, spec)
    if run.state != "queued" or not (spec.batch or run.batched):
        return
    batched = run.batched = run.batched or _begin(patch, before)
    if before and before.action != run.action:
        for earlier in batched.asks.values():
            earlier.policy = earlier.policy or before.policy
    if before and before.roll and spec.batch and spec.action == before.action:  # it was submitted again
        batched.asks.pop(before.batch, None)
    _add(batched.asks, run, spec)


def _add(asks: dict[str, Demand], run: Run, spec: RunSpec) -> None:
    if asked := spec.demands.get("person"):
        key = spec.batch if len(asks) < _KEPT else NO_BATCH
        own_policy = None if spec.action == run.action else spec.policy
        asked = asked.model_copy(update={"policy": own_policy, "roll": spec.roll})
        asks[key] = _strongest([asks.get(key, asked), asked])


def withdraw(patch: NodePatch, batch: str, why: str) -> None:
    """It may leave a run that does more than is asked for, which `downgrade` then lowers. Raises RefusedError."""
    run, batched = patch.live, patch.live.batched
    if batched is None or batch not in batched.asks:
        raise RefusedError(f"{patch.node.name}: its run has started, or is not of that batch")
    del batched.asks[batch], run.demands["person"]
    left = {key: asked for key, asked in reversed(batched.asks.items()) if key != NO_BATCH}
    run.batch = max(left, key=lambda key: strength(left[key].wants), default="")
    run.roll = left[run.batch].roll if left else None
    if batched.asks:
        asked = list(batched.asks.values())
        if batched.before and "person" in batched.before.demands:
            asked.append(batched.before.demands["person"])
        run.demands["person"] = _strongest(asked)
    elif batched.before is None and "unverified" in run.demands:
        run.batched = None
    else:
        _undo(patch, batched, why)


def _begin(patch: NodePatch, before: Run | None) -> BatchState:
    if before is None:
        return BatchState()
    if before.state == "running":  # it cannot be taken up again where it was
        if before.signal or "person" not in before.demands:
            return BatchState()
        return BatchState(asks={NO_BATCH: before.demands["person"].model_copy()})
    return BatchState(before=before, handled=[key for key, fault in patch.faults.items() if fault.handled])


def _undo(patch: NodePatch, batched: BatchState, why: str) -> None:
    """The faults that joined meanwhile ask again."""
    for key, fault in patch.faults.items():
        fault.handled = fault.rebooted or key in batched.handled
    if batched.before is None:
        transitions.finish(patch, "cancelled", Code.CANCELLED, why)
        return
    kept = {"id": patch.live.id, "cordon": patch.live.cordon, "intent": patch.live.intent}
    patch.run = batched.before.model_copy(update=kept)
    text = f"{patch.node.name}: {why}; the earlier {patch.run.action} stands"
    patch.record_event(EventReason.BATCH_WITHDRAWN, text, cause=why)


def _strongest(demands: list[Demand]) -> Demand:
    return max(demands, key=lambda demand: strength(demand.wants))
