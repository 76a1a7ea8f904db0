"""`cancel`, `retry`, `extend`, `park`, `release` and `verify`."""

from collections.abc import Callable
from functools import partial

from nodemend._decisions import rights
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import Context
from nodemend._decisions.runs import batches, downgrades, fencing, policies, protection, transitions, verification
from nodemend._decisions.runs.endings import final_state, release_obstacle
from nodemend._decisions.runs.requests import demand
from nodemend._decisions.scope import Exclusion
from nodemend._decisions.stages import jobs, power, table, verify
from nodemend._errors import RefusedError
from nodemend._records.explanations import explanation
from nodemend._records.intake import Command, Reply
from nodemend._records.run import Run, RunSpec
from nodemend._records.signal import signal_annotation
from nodemend._records.snapshots import Policy
from nodemend._text import clock, some
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code, EventReason
from nodemend._values.durations import format_duration, parse_duration

_Verb = Callable[[NodePatch, Run, Command], None]


def apply(patch: NodePatch, command: Command, context: Context) -> Reply:
    """Raises RefusedError, with the draft untouched."""
    run, name = patch.run, patch.node.name
    retry = partial(_retry, context=context)
    verbs: dict[str, _Verb] = {"cancel": _cancel, "retry": retry, "extend": _extend, "park": _park, "release": _release}
    verbs["verify"] = partial(_verify, context=context)
    if command.verb not in verbs:
        raise RefusedError(f"{name}: this controller does not know the command {command.verb!r}")
    if run is None:
        return _without_a_run(patch, command)
    if command.verb == "cancel" and run.verification and not command.batch:
        verification.call_off(patch, f"cancelled by {command.by}{_because(command)}", Code.CANCELLED)
        return Reply(run=run.id)
    if command.verb == "cancel" and command.batch:
        why = f"{command.by} cancelled batch {command.batch}{_because(command)}"
        batches.withdraw(patch, command.batch, why)
        downgrades.downgrade(patch, context.settings, Exclusion(Code.CANCELLED, why))
    else:
        verbs[command.verb](patch, run, command)
    return Reply(run=(patch.run or run).id, done=(run.summary or "") if command.verb == "extend" else "")


def _without_a_run(patch: NodePatch, command: Command) -> Reply:
    """Faults outlast a run that was ended from outside, and a person can still dismiss them."""
    name, outcomes = patch.node.name, patch.memory.outcomes
    lapsed = [fault.what for fault in patch.faults.values() if fault.lapsed and not fault.dismissed]
    if not (lapsed and outcomes and command.verb in ("cancel", "release")) or command.batch:
        if command.verb == "verify":
            raise RefusedError(f"{name}: it is not held, failed or parked; to test it, `nodemend drain {name}` first")
        raise RefusedError(f"{name}: it has no run to {command.verb}")
    if command.verb == "release" and not command.force:
        raise RefusedError(f"{name}: it has no run, but the open fault {some(lapsed, 1)}; --force dismisses that")
    dismiss_faults(patch)
    return Reply(run=outcomes[-1].id, done=f"{command.by} dismissed {some(lapsed, 1)}")


def _cancel(patch: NodePatch, run: Run, command: Command) -> None:
    if run.state not in UNDER_WAY:
        then = "it is fenced, and `retry` brings it back" if patch.fenced else "`release` returns it to service"
        raise RefusedError(f"{patch.node.name}: its run is already {run.state}; {then}")
    dismiss_faults(patch)
    if power.owes_on(run, if_cancelled=True):
        transitions.drop_next(patch)
        run.cancelled = command.by or "someone"
        fencing.skip_to_the_power_on(patch)
        transitions.say(patch, Code.POWERING_ON, f"cancelled by {command.by}; it is held once its machine is on again")
    elif patch.deletion_held and not run.has_place:  # a held node would be out of service beyond the budget
        transitions.park(patch, f", since {command.by} cancelled it and the Node's deletion is pending")
    elif patch.deletion_held:
        transitions.cordon(patch)
        text = f"cancelled by {command.by}, but the Node's deletion is pending"
        transitions.hold(patch, Code.CANCELLED_DELETION, text)
    elif run.signal:
        hold_after_signal(patch, command.by)
    elif run.signalled and (lacking := _shortcomings(patch)):
        text = f"cancelled by {command.by}, but the node is not back from an earlier signal"
        if run.has_place:
            transitions.hold(patch, Code.CANCELLED_AFTER_SIGNAL, text, lacking)
        else:
            transitions.park(patch, f", since it was {text}")
    else:
        transitions.finish(patch, "cancelled", Code.CANCELLED, f"cancelled by {command.by}{_because(command)}")


def hold_after_signal(patch: NodePatch, by: str) -> None:
    transitions.drop_next(patch)
    text = f"cancelled by {by} after the signal, on which the platform may be acting"
    if patch.live.stage == "verify_jobs":
        text = f"cancelled by {by} after its reboot, before its Jobs had passed"
    elif patch.fenced and patch.live.before_signal:
        text = f"cancelled by {by}, with its machine off and tainted"
    transitions.hold(patch, Code.CANCELLED_AFTER_SIGNAL, text)


def _retry(patch: NodePatch, run: Run, command: Command, context: Context) -> None:
    _require_rest(patch, run)
    action = run.retried_as
    policy = policies.checked(policies.as_settings(run.policy), command.policy, action, context)
    if isinstance(policy, Exclusion):
        raise RefusedError(f"{patch.node.name}: {policy.why}")
    anew = {"id": command.id, "by": command.by, "created": command.at, "requests": [], "policy": Policy.of(policy)}
    spec = RunSpec(**RunSpec.fields_of(run) | anew | {"action": action})
    spec.in_window, spec.demands = False, spec.demands | {"person": demand(spec)}
    pool = context.settings.pool_for(patch.node.labels)
    spec.demands["person"].pool = rights.limited_to(command.grant, action, pool)
    spec.roll = spec.roll and spec.roll.model_copy(update={"idle_until": 0})
    transitions.take_over(patch, spec, Code.RETRIED, f"retried by {command.by} as run {spec.id}")


def _verify(patch: NodePatch, run: Run, command: Command, context: Context) -> None:
    _require_rest(patch, run)
    verification.begin(patch, run, command, context)


def _extend(patch: NodePatch, run: Run, command: Command) -> None:
    name = patch.node.name
    if run.state != "running":
        instead = "extend it once it has started" if run.state == "queued" else "`retry` takes `--policy`"
        raise RefusedError(f"{name}: its run is {run.state}, so no deadline is running; {instead}")
    try:
        seconds = parse_duration(command.duration)
    except ValueError as error:
        raise RefusedError(f"{name}: {error}") from None
    deadline, let_go = max(run.deadline, patch.now) + seconds, protection.let_go_at(patch.node, run)
    if let_go and patch.deletion_held and let_go < deadline:
        why = f"the deleted Node is let go at {clock(let_go, patch.now)}, since its kubelet is unreachable"
        raise RefusedError(f"{name}: {why}; `cancel` holds it")
    if (job := run.open_job) and deadline > job.killed_at:
        raise RefusedError(f"{name}: Kubernetes ends the Job {job.name} at {clock(job.killed_at, patch.now)} anyway")
    run.deadline = deadline
    if run.stage == "drain":
        run.drain_deadline = run.deadline
    if run.signal and run.signal.standing:  # a platform does not begin past the deadline that it reads there
        patch.annotations[run.label.annotations.signal] = signal_annotation(run, run.signal.boot_id)
    until = clock(run.deadline, patch.now)
    text = f"{table.current(run).name} extended by {format_duration(seconds)}, to {until}, by {command.by}"
    transitions.say(patch, table.current(run).code, text)
    patch.record_event(EventReason.DEADLINE_EXTENDED, run.message, cause=command.id)


def _park(patch: NodePatch, run: Run, command: Command) -> None:
    if run.state == "running":
        raise RefusedError(f"{patch.node.name}: its run is still running; wait for it, or `cancel` it")
    transitions.park(patch, f" by {command.by}{_because(command)}")


def _release(patch: NodePatch, run: Run, command: Command) -> None:
    if power.owes_on(run):
        _forgive(patch, command)
    else:
        _require_rest(patch, run)
    if not command.force and (obstacle := release_obstacle(patch.node, run, patch.faults.values(), patch.now)):
        raise RefusedError(f"{patch.node.name}: {obstacle}; release it anyway with --force")
    off = bool(patch.fenced and not patch.fenced.powered_on)
    if off and not power.owes_on(run):
        text = f"{patch.node.name}: released by {command.by} while its machine is off; nothing will power it on"
        patch.record_event(EventReason.LEFT_OFF, text, warning=True, durable=True)
    release(patch, f"released by {command.by}" + ", with its machine off and its taint lifted" * off)
    dismiss_faults(patch)


def _forgive(patch: NodePatch, command: Command) -> None:
    """The way out for a machine whose BMC will never answer again."""
    name = patch.node.name
    if not command.force:
        raise RefusedError(f"{name}: its machine may be off, and is owed a power-on; --force leaves it as it is")
    text = f"{name}: released by {command.by} while it was owed a power-on; check that the machine is on"
    patch.record_event(EventReason.LEFT_OFF, text, warning=True, durable=True)


def dismiss_faults(patch: NodePatch) -> None:
    for fault in patch.faults.values():
        fault.dismissed = True


def release(patch: NodePatch, text: str) -> None:
    """The details of the run's last message are what verify would find wrong with the node."""
    run, node, lacking = patch.live, patch.node, []
    if not node.deleting:
        lacking = _shortcomings(patch)
    if lacking:
        warning = explanation(node.name, f"{text}, although it fails these checks", lacking)
        patch.record_event(EventReason.RELEASED_UNFIT, warning.message, warning=True, durable=True)
    transitions.finish(patch, final_state(run), Code.RELEASED, text, lacking)


def _shortcomings(patch: NodePatch) -> list[str]:
    node, run = patch.node, patch.live
    return [*verify.shortcomings(node, run, patch.faults.values(), patch.now), *jobs.unproven(node, run)]


def _require_rest(patch: NodePatch, run: Run) -> None:
    if run.state in UNDER_WAY:
        raise RefusedError(f"{patch.node.name}: its run is still {run.state}; wait for it, or `cancel` it")


def _because(command: Command) -> str:
    return f" ({command.reason})" if command.reason else ""
