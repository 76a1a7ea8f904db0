"""What batches have asked of a queued run, so that cancelling one takes back that much and no more."""

from nodemend._decisions.node_patch import Change
from nodemend._decisions.runs import transitions
from nodemend._errors import RefusedError
from nodemend._records.run import Batched, Demand, Plan, Run, strength

_KEPT = 8
_OTHERS = ""  # the key of requests that are in no batch, and of batches past the limit


def note(change: Change, before: Run | None, plan: Plan) -> None:
    """`plan` has just made the node's run out of `before`."""
    run = change.live
    if run.state != "queued" or not (plan.batch or run.batched):
        return
    batched = run.batched = run.batched or _begin(change, before)
    if before and before.action != run.action:
        for earlier in batched.asks.values():
            earlier.policy = earlier.policy or before.policy
    if asked := plan.demands.get("person"):
        key = plan.batch if len(batched.asks) < _KEPT else _OTHERS
        asked = asked.model_copy(update={"policy": None if plan.action == run.action else plan.policy})
        batched.asks[key] = _strongest([batched.asks.get(key, asked), asked])


def withdraw(change: Change, batch: str, why: str) -> None:
    """It may leave a run that does more than is asked for, which `revoking` then lowers. Raises RefusedError."""
    run, batched = change.live, change.live.batched
    if batched is None or batch not in batched.asks:
        raise RefusedError(f"{change.node.name}: its run has started, or is not of that batch")
    del batched.asks[batch], run.demands["person"]
    run.batch = max(batched.asks, default="")
    if batched.asks:
        earlier = batched.before and batched.before.demands.get("person")
        run.demands["person"] = _strongest([*batched.asks.values(), *([earlier] if earlier else [])])
    elif batched.before is None and "unverified" in run.demands:
        run.batched = None
    else:
        _undo(change, batched, why)


def _begin(change: Change, before: Run | None) -> Batched:
    if before is None:
        return Batched()
    if before.state == "running":  # it cannot be taken up again where it was
        asked = None if before.signal else before.demands.get("person")
        return Batched(asks={_OTHERS: asked.model_copy()} if asked else {})
    return Batched(before=before, handled=[key for key, fault in change.faults.items() if fault.handled])


def _undo(change: Change, batched: Batched, why: str) -> None:
    """The faults that joined meanwhile ask again."""
    for key, fault in change.faults.items():
        fault.handled = fault.rebooted or key in batched.handled
    if batched.before is None:
        transitions.finish(change, "cancelled", "Cancelled", why)
        return
    change.run = batched.before.model_copy(update={"id": change.live.id, "cordon": change.live.cordon})
    change.notify("BatchWithdrawn", f"{change.node.name}: {why}; the earlier {change.run.action} stands", cause=why)


def _strongest(demands: list[Demand]) -> Demand:
    return max(demands, key=lambda demand: strength(demand.wants))
