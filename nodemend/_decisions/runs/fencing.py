"""What a fence's verdicts do to its run. `stages/fence.py` has the rules."""

from collections.abc import Iterable

from nodemend._decisions import out_of_service, resources
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import transitions
from nodemend._decisions.stages import machines, power, table
from nodemend._decisions.stages.fence import as_power_cycle, candidates
from nodemend._decisions.stages.verdicts import FenceMove, NoteLease, NotSent, PowerOff, Proved, Revived
from nodemend._records.fencing import Ending, Failure, Fence
from nodemend._records.ladder import LadderStep
from nodemend._records.run import Run, Signal
from nodemend._text import shorten
from nodemend._values.codes import Code, EventReason

_TO_FREE = 60  # seconds that pods and volumes get at least, after a late proof


def move(patch: NodePatch, verdict: FenceMove) -> None:
    run, fence = patch.live, _of(patch)
    match verdict:
        case PowerOff():
            _power_off(patch, verdict)
        case NotSent(error, refused):
            if refused:
                fence.refused = fence.refused | {run.provider: error}
            elif error:
                fence.error = f"{run.provider}: {error}"
                fence.retry_at = patch.now + machines.pause(patch.now - run.since)
            _take_back(run, fence)
        case NoteLease(lease):
            fence.lease, fence.lease_read_off = lease, True
        case Proved():
            _proved(patch)
        case Revived():
            out_of_service.lift(patch)
            fence.revived = run.untainted = patch.now
            text = f"{patch.node.name}: its kubelet shows life, so it is no longer fenced"
            patch.record_event(EventReason.TAINT_LIFTED, text)


def stop_clock(patch: NodePatch, *, held: bool) -> None:
    """A fence that has had to wait gets its whole time afterwards."""
    run, fence = patch.live, _of(patch)
    if fence.held and not held:
        _spare_the_drain(patch)
        run.since, run.deadline = patch.now, patch.now + run.policy.fence.timeout
    fence.held = held


def end(patch: NodePatch, ending: Ending, why: str) -> None:
    run, fence, name = patch.live, _of(patch), patch.node.name
    if run.signal and fence.steps and not run.signal.landed():
        _take_back(run, fence)
    if ending == "not_needed" and fence.proved and run.action == "terminate" and not run.cancelled:
        _begin_the_step_anew(run)
    if run.signal and not run.signal.standing:
        transitions.count_reboot(patch)
    fence.ended, fence.held, fence.steps = ending, False, []
    if ending == "freed":
        patch.record_event(EventReason.PODS_FREED, f"{name}: {why}")
    elif ending == "no_proof":
        text = f"{name}: nothing proves the machine off, so its pods are not freed: {why}"
        patch.record_event(EventReason.FENCE_UNPROVED, text, warning=True, durable=True)
    else:
        patch.record_event(EventReason.FENCE_NOT_NEEDED, f"{name}: it is drained as usual, since {why}")
        run.fence = fence if run.signal else None  # it may yet die
    if ending == "freed" or run.cancelled:
        transitions.enter(patch, table.BY_NAME["remediate"])
    elif fence.outside_window and run.in_window and not run.signal:
        _await_the_window(patch)
    else:
        _spare_the_drain(patch)
        transitions.enter(patch, table.BY_NAME["drain"])


def fail(patch: NodePatch, code: Code, text: str, details: Iterable[str] = ()) -> None:
    """A machine that the fence may have powered off is first powered on."""
    run = patch.live
    if not (run.fence and power.owes_on(run, if_cancelled=True)):
        transitions.fail(patch, code, text, details)
        return
    run.fence.failure = Failure(code=code, text=text, details=tuple(shorten(line, 300) for line in details))
    skip_to_the_power_on(patch)
    transitions.say(patch, Code.POWERING_ON, f"{text}; it fails once the machine is on again")


def skip_to_the_power_on(patch: NodePatch) -> None:
    """Unless the machine is proved off, and its pods and volumes are not free yet."""
    run = patch.live
    if run.fence is None or not run.emptying or (run.fencing and patch.fenced and run.fence.proved):
        return
    run.fence.ended, run.fence.held = run.fence.ended or "no_proof", False
    transitions.enter(patch, table.BY_NAME["remediate"])


def _power_off(patch: NodePatch, verdict: PowerOff) -> None:
    run, fence, index = patch.live, _of(patch), verdict.step
    fence.steps = [step.model_copy() for step in run.steps]
    fence.was_off, fence.lease, fence.lease_read_off, fence.error = verdict.was_off, verdict.lease, False, ""
    _make_a_power_cycle(run, index)
    _skip_to(run, index)
    run.steps[index].result = "running"
    run.signal = _signal(patch, sent=False)
    run.signal.step, run.signal.machine = index, verdict.machine
    transitions.intend(patch, verdict.intent)
    transitions.say(patch, Code.POWERING_OFF, f"powering the machine off through {run.provider}")


def _make_a_power_cycle(run: Run, index: int) -> None:
    """A reboot's fence uses up a reboot, and never a termination."""
    if run.action == "reboot":
        step = run.steps[index]
        run.steps[index : index + (step.method != "terminate")] = [as_power_cycle(step)]


def _skip_to(run: Run, index: int) -> None:
    why = f"the fence has powered off through {run.steps[index].provider}"
    for earlier in run.steps[:index]:
        if earlier.result == "pending":
            earlier.result, earlier.detail = "passed_over", why


def _spare_the_drain(patch: NodePatch) -> None:
    """The one that the fence has interrupted loses no time."""
    if (run := patch.live).drain_deadline:
        run.drain_deadline += patch.now - run.since


def _take_back(run: Run, fence: Fence) -> None:
    run.signal, run.intent, run.steps, fence.steps = None, None, fence.steps, []


def _begin_the_step_anew(run: Run) -> None:
    """Someone has powered the machine on, which undid the "off" of its termination."""
    if run.step:
        run.step.result = "pending"
    run.signal = None


def _proved(patch: NodePatch) -> None:
    run, fence = patch.live, _of(patch)
    if not fence.sends_off:
        how = f"{fence.confirmed_by} has confirmed that the machine is off" if fence.confirmed_by else "it is still off"
        out_of_service.add(patch, fence.confirmed_by, "", fence.lease)
        _stand_for_a_signal(patch)
    else:
        assert run.signal is not None
        how = f"the machine is off, through {run.provider}"
        out_of_service.add(patch, fence.asked_by or run.by, run.provider, fence.lease)
        if not run.signal.landed():  # it was refused, since the machine was off already
            last = run.signal.calls[-1]
            last.result, last.error, last.problem = "returned", "", ""
        run.signal.seen_off = True
        patch.record_event(EventReason.POWERED_OFF, f"{patch.node.name}: {how}", cause=run.signal_id)
    if not fence.proved:
        run.deadline = max(run.deadline, patch.now + min(run.policy.fence.timeout, _TO_FREE))
    fence.proved, fence.steps, run.intent = True, [], None
    transitions.say(patch, Code.FENCED, f"{how}; tainted out-of-service, and its pods are being deleted")
    patch.record_event(Code.FENCED, run.message, warning=True, durable=True)


def _stand_for_a_signal(patch: NodePatch) -> None:
    """As between two steps: nothing calls the run off any more, and a boot from now on is its reboot."""
    run, policy = patch.live, patch.live.policy.remediate
    if run.signal:
        return
    assert patch.fenced is not None
    run.signal, able = _signal(patch, sent=True), candidates(run, _of(patch))
    if its := [index for index, step in able if step.provider == patch.fenced.provider]:
        _make_a_power_cycle(run, its[0])
        _skip_to(run, its[0])
    elif able:  # a restart would not power it on
        _make_a_power_cycle(run, able[0][0])
    if not run.steps:
        method = "terminate" if run.action == "terminate" else "restart"
        run.steps = [LadderStep(provider=policy.provider, method=method, timeout=policy.timeout)]


def _signal(patch: NodePatch, *, sent: bool) -> Signal:
    node, run = patch.node, patch.live
    run.resources = run.resources or resources.offered(node)
    return Signal(at=patch.now, boot_id=node.boot_id, sent=sent, standing=False, while_deleting=node.deleting)


def _await_the_window(patch: NodePatch) -> None:
    transitions.queue(patch, patch.live)
    run = patch.live
    if not run.signalled:
        patch.cordoned &= run.cordon != "ours"
        run.cordon, run.has_place = None, False


def _of(patch: NodePatch) -> Fence:
    assert patch.live.fence is not None
    return patch.live.fence
