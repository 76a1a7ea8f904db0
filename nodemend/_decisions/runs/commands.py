"""`cancel`, `retry`, `park` and `release`."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import batches, downgrades, transitions
from nodemend._decisions.runs.requests import demand, final_state
from nodemend._decisions.scope import Exclusion
from nodemend._decisions.stages import calls
from nodemend._errors import RefusedError
from nodemend._records.intake import Command
from nodemend._records.run import Run, RunSpec
from nodemend._text import some
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code
from nodemend.config.settings import Settings


def apply(patch: NodePatch, command: Command, settings: Settings) -> str:
    """Returns the id of the run to show for it. Raises RefusedError, with the draft untouched."""
    run, name = patch.run, patch.node.name
    verbs = {"cancel": _cancel, "retry": _retry, "park": _park, "release": _release}
    if command.verb not in verbs:
        raise RefusedError(f"{name}: this controller does not know the command {command.verb!r}")
    if run is None:
        raise RefusedError(f"{name}: it has no run to {command.verb}")
    if command.verb == "cancel" and command.batch:
        why = f"{command.by} cancelled batch {command.batch}{_because(command)}"
        batches.withdraw(patch, command.batch, why)
        downgrades.downgrade(patch, settings, Exclusion(Code.CANCELLED, why))
    else:
        verbs[command.verb](patch, run, command)
    return patch.run.id if patch.run else run.id


def _cancel(patch: NodePatch, run: Run, command: Command) -> None:
    if run.state not in UNDER_WAY:
        raise RefusedError(f"{patch.node.name}: its run is already {run.state}; `release` returns it to service")
    dismiss_faults(patch)
    if patch.deletion_held and not run.has_place:  # a held node would be out of service beyond the budget
        transitions.park(patch, f", since {command.by} cancelled it and the Node's deletion is pending")
    elif patch.deletion_held:
        transitions.cordon(patch)
        text = f"cancelled by {command.by}, but the Node's deletion is pending"
        transitions.hold(patch, Code.CANCELLED_DELETION, text)
    elif run.signal:
        transitions.drop_next(patch)
        text = f"cancelled by {command.by} after the signal, on which the platform may be acting"
        transitions.hold(patch, Code.CANCELLED_AFTER_SIGNAL, text)
    else:
        transitions.finish(patch, "cancelled", Code.CANCELLED, f"cancelled by {command.by}{_because(command)}")


def _retry(patch: NodePatch, run: Run, command: Command) -> None:
    _require_rest(patch, run)
    anew = {"id": command.id, "by": command.by, "created": command.at, "requests": []}
    spec = RunSpec(**RunSpec.fields_of(run) | anew)
    spec.in_window, spec.demands = False, spec.demands | {"person": demand(spec)}
    if run.state == "failed":  # it keeps the cause
        transitions.close(patch, "failed")
        transitions.queue(patch, spec)
    else:
        transitions.replace(patch, spec, final_state(run), Code.RETRIED, f"retried by {command.by} as run {spec.id}")


def _park(patch: NodePatch, run: Run, command: Command) -> None:
    if run.state == "running":
        raise RefusedError(f"{patch.node.name}: its run is still running; wait for it, or `cancel` it")
    transitions.park(patch, f" by {command.by}{_because(command)}")


def _release(patch: NodePatch, run: Run, command: Command) -> None:
    _require_rest(patch, run)
    if calls.may_be_under_way(run, patch.now) and not command.force:
        raise RefusedError(
            f"{patch.node.name}: a call to its provider may be under way, so new pods could be lost; "
            f"wait up to {calls.INTENT_SECONDS}s, or release it anyway with --force"
        )
    if _platform_busy(patch, run) and not command.force:
        raise RefusedError(
            f"{patch.node.name}: the platform acknowledged the {run.action} and has not finished it, "
            "so new pods could be lost; release it anyway with --force"
        )
    if (standing := [fault.what for fault in patch.faults.values() if not fault.dismissed]) and not command.force:
        raise RefusedError(
            f"{patch.node.name}: it has the open fault {some(standing, 1)}; release it anyway with --force"
        )
    release(patch, f"released by {command.by}")


def dismiss_faults(patch: NodePatch) -> None:
    for fault in patch.faults.values():
        fault.dismissed = True


def release(patch: NodePatch, text: str) -> None:
    dismiss_faults(patch)
    run = patch.live
    if run.state == "failed":
        text += f" after {run.code}"
    transitions.finish(patch, final_state(run), Code.RELEASED, text)


def _platform_busy(patch: NodePatch, run: Run) -> bool:
    node, signal = patch.node, run.signal
    if signal is None or signal.outlived_by(node) or signal.given_up:
        return False
    called = signal.sent and not signal.labels
    return called or signal.acknowledged or run.acknowledged_on(node)


def _require_rest(patch: NodePatch, run: Run) -> None:
    if run.state in UNDER_WAY:
        raise RefusedError(f"{patch.node.name}: its run is still {run.state}; wait for it, or `cancel` it")


def _because(command: Command) -> str:
    return f" ({command.reason})" if command.reason else ""
