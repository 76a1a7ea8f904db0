"""What a batch has asked of a queued run, so that cancelling the batch takes back that much and no more."""

from nodemend._decisions import transitions
from nodemend._decisions.change import Change
from nodemend._decisions.record import Plan, Run
from nodemend._errors import RefusedError
from nodemend._messages import ACTIONS, Command

_KEPT = 8
_OTHERS = ""  # the key of what is no batch, and of batches past the limit


def note(run: Run, before: Run | None, plan: Plan) -> None:
    """`plan` has just made `run` out of `before`."""
    if run.state != "queued" or not (plan.batch or run.batches):
        return
    if before and before.id == run.id and not run.batches:
        if before.state == "running":
            run.batches[_OTHERS] = before.action
        else:
            run.unbatched = before
    key = plan.batch if len(run.batches) < _KEPT else _OTHERS
    run.batches[key] = max(plan.action, run.batches.get(key, plan.action), key=ACTIONS.index)


def withdraw(change: Change, command: Command) -> bool:
    """Returns whether a run is left. If none would be, the draft is untouched. Raises RefusedError."""
    run, name = change.live, change.node.name
    others = {key: action for key, action in run.batches.items() if key != command.batch}
    if command.batch not in run.batches or (others and run.action not in others.values()):
        raise RefusedError(f"{name}: its run has started, or more than the batch asks for it")
    if others:
        run.batches, run.batch = others, max(others)
        return True
    if run.unbatched:
        change.run = run.unbatched.model_copy(update={"cordon": run.cordon})
    elif unverified := run.demands.get("unverified"):
        run.action, run.reason, run.batch, run.batches = "cordon", unverified.reason, "", {}
        run.demands = {"unverified": unverified}
        transitions.queue(change, run)
    else:
        return False
    text = f"{name}: {command.by} cancelled batch {command.batch}; the {change.live.action} from before it stands"
    change.notify("BatchWithdrawn", text, cause=command.batch)
    return True
