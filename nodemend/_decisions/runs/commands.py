"""`cancel`, `retry`, `park` and `release`."""

from nodemend._decisions.node_patch import Change
from nodemend._decisions.runs import batches, downgrades, transitions
from nodemend._decisions.runs.requests import demand, final_state
from nodemend._decisions.scope import Exclusion
from nodemend._errors import RefusedError
from nodemend._records.intake import UNDER_WAY, Command
from nodemend._records.run import Plan, Run
from nodemend._text import some
from nodemend.config.settings import Settings


def obey(change: Change, command: Command, settings: Settings) -> str:
    """Returns the id of the run to show for it. Raises RefusedError, with the draft untouched."""
    run, name = change.run, change.node.name
    verbs = {"cancel": _cancel, "retry": _retry, "park": _park, "release": _release}
    if command.verb not in verbs:
        raise RefusedError(f"{name}: this controller does not know the command {command.verb!r}")
    if run is None:
        raise RefusedError(f"{name}: it has no run to {command.verb}")
    if command.verb == "cancel" and command.batch:
        why = f"{command.by} cancelled batch {command.batch}{_because(command)}"
        batches.withdraw(change, command.batch, why)
        downgrades.revoke(change, settings, Exclusion("Cancelled", why))
    else:
        verbs[command.verb](change, run, command)
    return change.run.id if change.run else run.id


def _cancel(change: Change, run: Run, command: Command) -> None:
    if run.state not in UNDER_WAY:
        raise RefusedError(f"{change.node.name}: its run is already {run.state}; `release` returns it to service")
    dismiss_faults(change)
    if change.deletion_held and not run.seated:  # a held node would be out of service beyond the budget
        transitions.park(change, f", since {command.by} cancelled it and the Node's deletion is pending")
    elif change.deletion_held:
        transitions.cordon(change)
        transitions.hold(change, "CancelledDeletion", f"cancelled by {command.by}, but the Node's deletion is pending")
    elif run.signal:
        transitions.drop_next(change)
        text = f"cancelled by {command.by} after the signal, on which the platform may be acting"
        transitions.hold(change, "CancelledAfterSignal", text)
    else:
        transitions.finish(change, "cancelled", "Cancelled", f"cancelled by {command.by}{_because(command)}")


def _retry(change: Change, run: Run, command: Command) -> None:
    _require_rest(change, run)
    plan = Plan(**Plan.fields_of(run) | {"id": command.id, "by": command.by, "created": command.at, "requests": []})
    plan.in_window, plan.demands = False, plan.demands | {"person": demand(plan)}
    if run.state == "failed":  # it keeps the cause
        transitions.close(change, "failed")
        transitions.queue(change, plan)
    else:
        transitions.replace(change, plan, final_state(run), "Retried", f"retried by {command.by} as run {plan.id}")


def _park(change: Change, run: Run, command: Command) -> None:
    if run.state == "running":
        raise RefusedError(f"{change.node.name}: its run is still running; wait for it, or `cancel` it")
    transitions.park(change, f" by {command.by}{_because(command)}")


def _release(change: Change, run: Run, command: Command) -> None:
    _require_rest(change, run)
    if _platform_busy(change, run) and not command.force:
        raise RefusedError(
            f"{change.node.name}: the platform acknowledged the {run.action} and has not finished it, "
            "so new pods could be lost; release it anyway with --force"
        )
    if (standing := [fault.what for fault in change.faults.values() if not fault.dismissed]) and not command.force:
        raise RefusedError(
            f"{change.node.name}: it has the open fault {some(standing, 1)}; release it anyway with --force"
        )
    release(change, f"released by {command.by}")


def dismiss_faults(change: Change) -> None:
    for fault in change.faults.values():
        fault.dismissed = True


def release(change: Change, text: str) -> None:
    dismiss_faults(change)
    run = change.live
    after = f" after {run.code}" if run.state == "failed" else ""
    transitions.finish(change, final_state(run), "Released", text + after)


def _platform_busy(change: Change, run: Run) -> bool:
    node, signal = change.node, run.signal
    if signal is None or signal.outlived_by(node) or signal.given_up:
        return False
    called = signal.sent and not signal.labels
    return called or signal.acknowledged or run.acknowledged_on(node)


def _require_rest(change: Change, run: Run) -> None:
    if run.state in UNDER_WAY:
        raise RefusedError(f"{change.node.name}: its run is still {run.state}; wait for it, or `cancel` it")


def _because(command: Command) -> str:
    return f" ({command.reason})" if command.reason else ""
