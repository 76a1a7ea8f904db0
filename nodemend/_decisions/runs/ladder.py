"""Climbing the ladder: a step that has not repaired the node leads to the next, in the same run."""

from collections.abc import Iterable

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import boots, ladder_plans, transitions
from nodemend._decisions.stages import table
from nodemend._records.ladder import LadderStep, Result
from nodemend._records.run import Run
from nodemend._text import shorten
from nodemend._values.codes import Code, EventReason

_DETAIL_BYTES = 300


def step_failed(patch: NodePatch, result: Result, code: Code, text: str, details: Iterable[str] = ()) -> None:
    run, details = patch.live, list(details)
    step, index, last = run.step, run.step_index, not run.later_steps
    if step is None:
        transitions.fail(patch, code, text, details)
        return
    step.ran = result != "refused" and _was_carried_out(run)
    step.result, step.code, step.detail = result, code, shorten("; ".join([text, *details]), _DETAIL_BYTES)
    _tell(patch, index, EventReason.STEP_FAILED, "failed")
    if last:
        transitions.fail(patch, code, text, [*details, *_account(run, but=step)])
    else:
        _escalate(patch, step)


def pass_over(patch: NodePatch, why: str, *, login: bool) -> None:
    """A refused login counts for each step of that provider, so that it is not tried again."""
    run, current = patch.live, patch.live.step
    assert current is not None
    for index, step in enumerate(run.steps):
        if step is current or (login and step.provider == current.provider and step.result == "pending"):
            step.result, step.detail, step.bars_terminate = "passed_over", shorten(why, _DETAIL_BYTES), login
            _tell(patch, index, EventReason.STEP_PASSED_OVER, "is passed over")
    tried = [step for step in run.steps if step.code]
    if run.step and run.next is None:
        _escalate(patch, current)
    elif tried:
        transitions.fail(patch, Code(tried[-1].code), "no step has repaired it", _account(run))
    else:
        transitions.fail(patch, Code.NO_STEP_CAN_WORK, "no step can work", _account(run))


def _escalate(patch: NodePatch, ended: LadderStep) -> None:
    run = patch.live
    assert run.step is not None
    boots.note(patch)
    transitions.withdraw(patch)
    transitions.clear_answers(patch)
    run.drain_deadline = 0  # pods may have come since, and their drain has its own time
    transitions.enter(patch, table.BY_NAME["remediate"])
    text = f"going on to step {run.step_index + 1} of {len(run.steps)}, {run.step.title}"
    transitions.say(patch, Code.ESCALATED, text, [f"{ended.title}: {ended.detail}"])
    patch.record_event(Code.ESCALATED, run.message, cause=str(run.step_index))
    if run.may_terminate and run.step.method == "terminate" and _has_recovered(patch):
        pass_over(patch, "its fault has cleared, and the node is Ready", login=False)


def _has_recovered(patch: NodePatch) -> bool:
    """A boot or a dead kubelet can close a fault too, and neither shows that the machine is sound."""
    failed_verify = any(step.result == "failed_verify" for step in patch.live.steps)
    return patch.node.ready == "True" and not failed_verify and not ladder_plans.for_a_fault(patch)


def _was_carried_out(run: Run) -> bool:
    signal = run.signal
    if signal is None or run.before_signal:
        return False
    if signal.rebooted or signal.seen_off:
        return True
    if signal.calls:
        return any(call.result == "returned" and call.effect in ("restart", "terminate") for call in signal.calls)
    return signal.sent


def _tell(patch: NodePatch, index: int, reason: EventReason, what: str) -> None:
    steps = patch.live.steps
    text = f"{patch.node.name}: step {index + 1} of {len(steps)}, {steps[index].title}, {what}: {steps[index].detail}"
    patch.record_event(reason, text, warning=True, cause=str(index))


def _account(run: Run, but: LadderStep | None = None) -> list[str]:
    return [f"{step.title}: {step.detail}" for step in run.steps if step.detail and step is not but]
