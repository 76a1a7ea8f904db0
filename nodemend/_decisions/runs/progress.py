"""What a stage's verdict, or its deadline, does to the run."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import transitions
from nodemend._decisions.stages import table
from nodemend._decisions.stages.verdicts import (
    Done,
    Fail,
    GoBack,
    Rebooted,
    RecordIntent,
    RemoveFinalizers,
    SendSignal,
    Verdict,
    Wait,
)
from nodemend._records.explanations import Explanation, explanation
from nodemend._records.run import Run
from nodemend._text import clock
from nodemend._values.codes import Code
from nodemend._values.durations import format_duration

_AT_THE_DEADLINE = {"fail": "fails", "force": "deletes the pods", "continue": "goes on"}


def apply(patch: NodePatch, verdict: Verdict) -> None:
    run = patch.live
    match verdict:
        case Done():
            _done(patch, verdict)
        case Wait(code, warn=str(cause)):
            patch.record_event(code, describe(patch, verdict).message, warning=True, cause=f"{run.stage} {cause}")
        case Fail(code, message):
            if run.signal:
                run.signal.given_up = code in (Code.PLATFORM_ERROR, Code.PROVIDER_REFUSED)
            transitions.fail(patch, code, message)
        case GoBack(stage, message):
            run.sent_back = True
            transitions.enter(patch, table.BY_NAME[stage])
            transitions.say(patch, Code.SENT_BACK, message)
        case SendSignal():
            _signal(patch, verdict)
        case RecordIntent(intent_id):
            transitions.intend(patch, intent_id)
        case RemoveFinalizers():
            run.finalizers = []


def _done(patch: NodePatch, verdict: Done) -> None:
    _warn_of_exemptions(patch, verdict)
    if verdict.event:
        patch.record_event(verdict.event, f"{patch.node.name}: {verdict.message}")
    if isinstance(verdict, Rebooted):
        transitions.rebooted(patch)
    else:
        transitions.advance(patch, [exemption.message for exemption in verdict.exemptions])


def _signal(patch: NodePatch, verdict: SendSignal) -> None:
    _warn_of_exemptions(patch, verdict)
    transitions.signal(patch, verdict.labels)
    if verdict.intent_id:
        transitions.intend(patch, verdict.intent_id)


def _warn_of_exemptions(patch: NodePatch, verdict: Done | SendSignal) -> None:
    for exemption in verdict.exemptions:
        text = f"{patch.node.name}: {exemption.message}"
        patch.record_event(exemption.reason, text, warning=True, cause=exemption.message, durable=True)


def write_can_wait(patch: NodePatch, verdict: Verdict, next_in_chain: str | None) -> bool:
    """A stage in which nothing waits needs no write of its own, if the next task can take its patch along."""
    run, before = patch.run, patch.before
    if not (isinstance(verdict, Done) and run and before):
        return False
    goes_on = (run.id, run.state, run.stage) == (before.id, "running", next_in_chain)
    return goes_on and not table.current(run).needs_written_record


def describe(patch: NodePatch, wait: Wait) -> Explanation:
    """The one sentence for this wait that the CLI, Flower, the Event and the log all show."""
    run, stage, summary = patch.live, table.current(patch.live), wait.summary
    if patch.now - run.since >= 1:
        summary += f" for {_elapsed(patch)}"
    if stage.timeout_code:
        summary += f"; {_AT_THE_DEADLINE[stage.on_timeout(run)]} at {clock(run.deadline, patch.now)}"
    return explanation(patch.node.name, summary, wait.details)


def overdue(run: Run, now: float) -> bool:
    return run.state == "running" and table.current(run).timeout_code is not None and now >= run.deadline


def time_out(patch: NodePatch, wait: Wait) -> None:
    """Emit the stage's timeout Event and apply `on_timeout`."""
    run, stage = patch.live, table.current(patch.live)
    code, response = stage.timeout_code, stage.on_timeout(run)
    assert code is not None
    text = f"{stage.name} timed out after {_elapsed(patch)}"
    note = explanation(patch.node.name, f"{text}; on_timeout is {response}", wait.details)
    patch.record_event(code, note.message, warning=True, cause=response, durable=True)
    if response == "fail":
        transitions.fail(patch, code, text, wait.details)
    elif response == "force":
        run.forced = True
        run.deadline = run.drain_deadline = patch.now + run.policy.drain.timeout
        transitions.say(patch, code, f"{text}; deleting the pods that refused eviction")
    else:
        run.left_behind.append(stage.name)
        transitions.advance(patch)


def _elapsed(patch: NodePatch) -> str:
    return format_duration(int(patch.now - patch.live.since))
