"""The moves of a run. Each edits a Node patch, and none decides whether it should happen."""

from collections.abc import Iterable

from nodemend._decisions import out_of_service, resources
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import boots
from nodemend._decisions.runs.endings import epilogue, failure_of, final_state, release_obstacle
from nodemend._decisions.stages import calls, table
from nodemend._decisions.stages.table import Stage
from nodemend._decisions.stages.verdicts import RecordIntent
from nodemend._records.explanations import Explanation, explanation
from nodemend._records.jobs import OPEN as OPEN_JOBS
from nodemend._records.jobs import JobRun
from nodemend._records.keys import HOLD
from nodemend._records.ladder import Call, LadderStep, PastStep
from nodemend._records.memory import Outcome
from nodemend._records.run import Demand, Intent, Parking, Run, RunRequest, RunSpec, Signal
from nodemend._records.signal import signal_annotation
from nodemend._text import clock, colon, shorten
from nodemend._values import phrases
from nodemend._values.actions import Method
from nodemend._values.codes import Code, EventReason

AFTER_FAILURE = f"{phrases.STAYS_CORDONED}nodemend retry`, `park` or `release`"
_OUTCOMES_KEPT = 3
_STAGES_OF_A_STEP = ("fence", "remediate", "verify", "verify_jobs")
_OUTCOME_EVENTS: dict[str, Code | EventReason] = {
    "succeeded": Code.REMEDIATION_SUCCEEDED,
    "cancelled": EventReason.REMEDIATION_CANCELLED,
}
_SIGNAL_CODES = {"reboot": Code.REBOOT_REQUESTED, "terminate": Code.TERMINATE_REQUESTED}


def say(patch: NodePatch, code: Code, summary: str, details: Iterable[str] = ()) -> None:
    patch.live.code = code
    explanation(patch.node.name, summary, details).apply_to(patch.live)


def queue(patch: NodePatch, spec: RunSpec) -> None:
    """Open a run, in place of the one that the node has."""
    old, version = patch.run, table.version_for(spec.action)
    patch.run = Run(**RunSpec.fields_of(spec), version=version, node_uid=patch.node.uid, since=patch.now)
    if old:
        _inherit(patch.run, old)
        patch.cordoned |= old.signal is not None
    say(patch, Code.QUEUED, f"{spec.action} waits to be admitted")


def _inherit(run: Run, old: Run) -> None:
    run.cordon, run.has_place, run.intent = old.cordon, old.has_place, calls.intent_of(old)
    run.untainted, run.faults, run.boot = old.untainted, old.faults, old.last_boot if run.gates else None
    if old.id == run.id:
        run.vacated = old.vacated
        run.batched, run.notes, run.fence, run.jobs = old.batched, old.notes, old.fence, _called_off(old.jobs)
    if old.cordon and (old.signalled or not old.planned):
        run.resources = resources.most(run.resources, old.resources)
    if old.signal:  # whatever calls the new run off must not return the node to service
        reason = f"run {old.id} signalled, and did not release it"
        run.demands.setdefault("unverified", Demand(wants="cordon", reason=reason, by=old.by))
        asked = old.demands.get("person")
        if asked and not table.signals(asked.wants):
            run.demands.setdefault("person", asked)


def cordon(patch: NodePatch) -> None:
    run = patch.live
    if run.cordon is None:
        run.cordon = "theirs" if patch.cordoned else "ours"
    patch.cordoned = True


def queued(patch: NodePatch, code: Code, why: str) -> None:
    """Say, once, why a run has to wait. The status in Redis has the current reason."""
    run = patch.run
    if run and run.state == "queued" and run.code == Code.QUEUED:
        run.code = code
        explanation(patch.node.name, why, queued=True).apply_to(run)
        patch.record_event(EventReason.REMEDIATION_QUEUED, run.message)


def quarantine(patch: NodePatch) -> None:
    if patch.run and patch.run.state == "queued" and not patch.cordoned:
        cordon(patch)
        text = f"{patch.node.name}: cordoned while its {patch.run.action} is queued"
        patch.record_event(EventReason.QUARANTINED, text)


def give_place(patch: NodePatch) -> None:
    """The ledger has given the node a place."""
    if patch.run and patch.run.state == "queued":
        start(patch)
    elif patch.run and patch.run.underlying.state != "parked":
        patch.run.has_place = True


def start(patch: NodePatch) -> None:
    run = patch.live
    if run.planned and not run.signalled and run.code != Code.QUEUED and patch.node.ready == "True":  # it had to wait
        run.resources = resources.offered(patch.node)
    run.other_asks = run.batched.asks_beside(run.batch) if run.batched else {}
    run.has_place, run.batched, run.vacated, run.was_cordoned = True, None, None, run.cordon == "ours"
    stages = table.of(run)
    if not stages or stages[0].cordons or run.cordon:
        cordon(patch)
    text = colon(patch.node.name, f"{run.action} asked by {run.by}", run.reason)
    patch.record_event(EventReason.REMEDIATION_STARTED, text, cause=run.action)
    if stages:
        enter(patch, stages[0])
    else:
        _complete(patch)


def enter(patch: NodePatch, stage: Stage) -> None:
    """Begin a stage, for the first time or again, with its finalizer and those of the stages after it."""
    run = patch.live
    run.state, run.stage, run.jobs = "running", stage.name, _called_off(run.jobs)
    run.since, run.deadline = (
        patch.now,
        patch.now + (stage.seconds(run) if stage.seconds else stage.timeout(run.policy)),
    )
    if stage.cordons and run.cordon is None:
        cordon(patch)
    if stage.name == "drain":  # it keeps its first deadline, or pods that keep turning up would put that off for ever
        if not run.drain_deadline:
            run.drain_since, run.drain_deadline = run.since, run.deadline
        run.since, run.deadline = run.drain_since, run.drain_deadline
    run.finalizers = table.finalizers_from(run)
    say(patch, stage.code, stage.doing)
    if stage.event:
        patch.record_event(stage.event, run.message)
    if stage.name == "remediate" and not (run.before_signal or run.winding_up):  # a fence has begun its step
        _announce(patch)


def advance(patch: NodePatch, left: Iterable[str] = ()) -> None:
    """The current stage is over. `left` says what it went on without."""
    if ahead := table.ahead(patch.live):
        enter(patch, ahead[0])
    else:
        _complete(patch, left)


def _complete(patch: NodePatch, left: Iterable[str] = ()) -> None:
    """No stage is left. A termination never comes here: it ends when its Node goes."""
    run = patch.live
    if run.action == "cordon":
        hold(patch, Code.CORDONED, f"cordoned ({run.reason})" if run.reason else "cordoned")
    elif run.action == "drain" and run.left_behind:
        hold(patch, Code.PARTLY_DRAINED, "the drain timed out and left pods or volumes in place")
    elif run.action == "drain":
        hold(patch, Code.DRAINED, "drained", left)
    else:
        _return_to_service(patch)


def _return_to_service(patch: NodePatch) -> None:
    run = patch.live
    run.steps = _ended(run.steps, "succeeded")
    if HOLD in patch.node.annotations:
        cordon(patch)
        hold(patch, Code.HOLD_ANNOTATION, f"rebooted and healthy, but it has the annotation {HOLD}")
    elif run.automatic and (asked := run.demands.get("person")):
        cordon(patch)
        hold(patch, Code.HELD_FOR_PERSON, f"rebooted and healthy, but {asked.by} had asked for a {asked.wants}")
    elif run.cordon == "ours":
        finish(patch, "succeeded", Code.REMEDIATION_SUCCEEDED, f"{_fenced(run)}rebooted, verified and back in service")
    else:
        cordon(patch)
        text = f"{_fenced(run)}rebooted and verified; still cordoned, as it was before the run"
        finish(patch, "succeeded", Code.REMEDIATION_SUCCEEDED, text)


def _fenced(run: Run) -> str:
    if not (run.fence and run.fence.proved):
        return ""
    return f"fenced on the word of {run.fence.confirmed_by}, " if run.fence.confirmed_by else "fenced, "


def signal(patch: NodePatch, labels: dict[str, str], method: Method | None = None, machine: str = "") -> None:
    run, node, step = patch.live, patch.node, patch.live.step
    if run.signal is None:
        count_reboot(patch)
    run.signal = Signal(
        at=patch.now, boot_id=node.boot_id, labels=labels, sent=bool(labels), while_deleting=node.deleting
    )
    if step:
        run.action, run.signal.step, run.signal.machine = run.step_action, run.step_index, machine
        step.result, step.method = "running", method or step.method
    run.intent, run.resources = None, run.resources or resources.offered(node)
    run.since, run.deadline = patch.now, patch.now + run.step_timeout
    _announce(patch)


def count_reboot(patch: NodePatch) -> None:
    """Once for a run: `repeats` counts runs, and not steps."""
    if patch.live.automatic and patch.live.action == "reboot":
        patch.memory.reboots = [*patch.memory.reboots, patch.now]


def _announce(patch: NodePatch) -> None:
    run, step = patch.live, patch.live.step
    assert run.signal is not None
    run.signal.standing = True
    patch.labels |= run.signal.labels
    patch.annotations[run.label.annotations.signal] = signal_annotation(run, run.signal.boot_id)
    how = ", ".join(f"label {key}={value}" for key, value in run.signal.labels.items())
    how = how or f"provider {run.provider}"
    if step:
        how += f" (step {run.step_index + 1} of {len(run.steps)}: {step.method})"
    code = _SIGNAL_CODES[run.action]
    then = "tries the next step" if run.can_climb() else "fails"
    say(patch, code, f"{run.action} requested by {how}; {then} at {clock(run.deadline, patch.now)}")
    patch.record_event(code, run.message, cause=str(run.signal.step or ""))


def intend(patch: NodePatch, wanted: RecordIntent) -> None:
    run, signal = patch.live, patch.live.signal
    run.intent = Intent(id=wanted.intent_id, run=run.id, expires=patch.now + wanted.seconds)
    if not (signal and wanted.effect):
        return
    if wanted.seen_off and not signal.seen_off:
        # Only a boot from now on counts. One that came since the signal has been cut short.
        signal.seen_off, signal.boot_id, signal.boot = True, patch.node.boot_id, None
        if patch.fenced:
            patch.fenced.powered_on = False
        if signal.calls:
            patch.record_event(EventReason.POWERED_OFF, _of_power(patch, "off"), cause=run.signal_id)
    kept = [call for call in signal.calls if call is signal.landed(call.effect)]
    signal.calls = [*kept, Call(effect=wanted.effect, intent=wanted.intent_id, at=patch.now)]


def calls_done(patch: NodePatch) -> None:
    run, signal = patch.live, patch.live.signal
    assert signal is not None
    signal.sent, run.intent = True, None
    if patch.fenced and signal.calls[-1].effect == "power_on":
        patch.fenced.powered_on = True
    if signal.seen_off and signal.calls[-1].effect == "power_on":
        run.steps[signal.step].bars_terminate = patch.now >= run.deadline  # it has had no time to boot
        patch.record_event(EventReason.POWERED_ON, _of_power(patch, "on"), cause=run.signal_id)


def _of_power(patch: NodePatch, state: str) -> str:
    return f"{patch.node.name}: the machine is {state}, through {patch.live.provider}"


def withdraw(patch: NodePatch) -> None:
    """Take the signal off the Node, and note how far the platform had come."""
    run, node = patch.live, patch.node
    if not (run.signal and run.signal.standing):
        return
    run.signal.standing = False
    run.signal.acknowledged = run.acknowledged_on(node)
    run.signal.rebooted = run.signal.outlived_by(node)
    patch.labels |= {key: None for key, value in run.signal.labels.items() if node.labels.get(key) == value}
    patch.annotations[run.label.annotations.signal] = None


def rebooted(patch: NodePatch) -> None:
    run = patch.live
    assert run.signal is not None
    if run.steps:
        step, run.action = run.steps[run.signal.step], "reboot"
        step.result, step.code, step.detail, step.bars_terminate = "rebooted", "", "", False
    boots.note(patch)
    withdraw(patch)
    run.signal.rebooted = True
    run.stage = "remediate"  # which a fence that failed has not reached
    if run.fence:  # it may have failed with its machine off, which someone has now powered on
        run.signal.sent, run.fence.ended, run.fence.failure = True, run.fence.ended or "not_needed", None
    if run.next:
        replace(patch, run.next, "succeeded", Code.REBOOTED, f"rebooted; a {run.next.action} follows")
    else:
        advance(patch)


def _rest(patch: NodePatch) -> Run:
    boots.note(patch)
    boots.remember(patch)
    withdraw(patch)
    run = patch.live
    patch.cordoned |= run.signal is not None
    run.finalizers, run.deadline, run.since = [], 0, patch.now
    run.batched, run.other_asks, run.vacated, run.jobs = None, {}, None, _called_off(run.jobs)
    return run


def hold(patch: NodePatch, code: Code, text: str, details: Iterable[str] = ()) -> None:
    run = _rest(patch)
    run.state, run.steps, run.cancelled = "held", _ended(run.steps, "cancelled"), ""
    force = "--force " if release_obstacle(patch.node, run, patch.faults.values(), patch.now) else ""
    say(patch, code, f"{text}{phrases.STAYS_CORDONED}nodemend release {force}{patch.node.name}`", details)
    patch.record_event(EventReason.REMEDIATION_HELD, patch.live.message, cause=code, durable=True)


def fail(patch: NodePatch, code: Code, text: str, details: Iterable[str] = ()) -> None:
    run = _rest(patch)
    if run.step and run.stage in _STAGES_OF_A_STEP and not any(step.code == code for step in run.steps):
        run.step.detail, run.step.result = shorten(text, 300), "failed"
    run.state, run.steps, run.cancelled = "failed", _ended(run.steps, "failed"), ""
    then = AFTER_FAILURE
    if run.next:
        then = f"; a {run.next.action} follows"
    elif run.cordon is None:
        then = "; it was not cordoned, and keeps its place until `nodemend retry` or `release`"
    say(patch, code, text + then, details)
    patch.record_event(EventReason.REMEDIATION_FAILED, run.message, warning=True, cause=code, durable=True)
    if run.next:
        close(patch, "failed")
        queue(patch, run.next)


def park(patch: NodePatch, reason: str, details: Iterable[str] = (), *, by_engine: bool = False) -> None:
    run = _rest(patch)
    note, run.steps = f"parked{reason}", _ended(run.steps, "cancelled")
    run.parking = Parking(ends_as=final_state(run), failure=failure_of(run), note=note, by_engine=by_engine)
    run.state, run.has_place = "parked", False
    cordon(patch)
    say(patch, Code.PARKED, f"parked{reason}{phrases.STAYS_CORDONED}nodemend retry`, `verify` or `release`", details)
    patch.record_event(EventReason.REMEDIATION_PARKED, run.message, warning=by_engine, cause=reason, durable=True)


def finish(patch: NodePatch, state: str, code: Code, text: str, details: Iterable[str] = ()) -> None:
    """End the run and undo its changes."""
    say(patch, code, text + epilogue(patch.live), details)
    close(patch, state)
    drop_next(patch)
    out_of_service.lift(patch)
    if patch.live.cordon == "ours":
        patch.cordoned = False
    if patch.live.deletion:
        patch.memory.protected = False
    patch.run = None


def replace(patch: NodePatch, spec: RunSpec, state: str, code: Code, text: str) -> None:
    say(patch, code, text + epilogue(patch.live))
    close(patch, state)
    queue(patch, spec)


def take_over(patch: NodePatch, spec: RunSpec, code: Code, text: str) -> None:
    """A person's new run follows this one. If that has failed, it keeps the cause in place of `code` and `text`."""
    if patch.live.state == "failed":
        close(patch, "failed")
        queue(patch, spec)
    else:
        replace(patch, spec, final_state(patch.live), code, text)


def drop_next(patch: NodePatch) -> None:
    run = patch.live
    if run.next:
        why = explanation(patch.node.name, f"{run.next.action} was dropped with the run before it")
        _remember(patch, outcome_of(run.next, "cancelled", Code.CANCELLED, why, patch.now))
        run.next = None


def close(patch: NodePatch, state: str) -> None:
    """Remember how the run ended, and clear the platform's answers to it."""
    withdraw(patch)
    clear_answers(patch)
    run = patch.live
    run.jobs = _called_off(run.jobs)
    if state in _OUTCOME_EVENTS:
        patch.record_event(_OUTCOME_EVENTS[state], run.message, durable=True)
    _remember(patch, outcome_of(run, state, run.code, Explanation.of(run), patch.now))


def clear_answers(patch: NodePatch) -> None:
    run = patch.live
    if run.acknowledged_on(patch.node):
        patch.annotations[run.label.annotations.ack] = None
    if run.error_on(patch.node) is not None:
        patch.annotations[run.label.annotations.error] = None


def _ended(steps: list[LadderStep], state: str) -> list[LadderStep]:
    """As they stand once their run is in this state."""
    results = {"pending": "not_reached", "running": state, "rebooted": state}
    return [step.model_copy(update={"result": results.get(step.result, step.result)}) for step in steps]


def _called_off(jobs: list[JobRun]) -> list[JobRun]:
    """The controller deletes a Job that is no longer open."""
    return [job.model_copy(update={"result": "cancelled"}) if job.result in OPEN_JOBS else job for job in jobs]


def _remember(patch: NodePatch, outcome: Outcome) -> None:
    patch.memory.outcomes = [*patch.memory.outcomes, outcome][-_OUTCOMES_KEPT:]


def outcome_of(request: RunRequest, state: str, code: str, why: Explanation, now: float) -> Outcome:
    outcome = Outcome(**RunRequest.fields_of(request), **why.fields(), state=state, code=code, ended=now)
    if isinstance(request, Run):
        outcome.stage, outcome.jobs = request.stage, _called_off(request.jobs)
        if state != "skipped":
            outcome.steps = [PastStep(**dict(step)) for step in _ended(request.steps, state)]
    return outcome
