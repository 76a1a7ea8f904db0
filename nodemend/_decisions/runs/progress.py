"""What a stage's verdict does to the run."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import commands, deadlines, fencing, job_results, ladder, transitions, verification
from nodemend._decisions.stages import table
from nodemend._decisions.stages.verdicts import (
    CalledOff,
    CallsDone,
    Done,
    Fail,
    FenceOver,
    GoBack,
    JobMoved,
    NoteLease,
    NotSent,
    PassOver,
    PowerOff,
    Proved,
    Rebooted,
    RecordIntent,
    RemoveFinalizers,
    Revived,
    SendSignal,
    Verdict,
    Wait,
)
from nodemend._values.codes import Code

_REFUSALS = (Code.PLATFORM_ERROR, Code.PROVIDER_REFUSED)


def apply(patch: NodePatch, verdict: Verdict) -> None:  # noqa: C901  (one case for each verdict)
    run = patch.live
    if run.stage == "fence" and not (isinstance(verdict, Wait) and verdict.code == Code.STAGE_RETRYING):
        fencing.stop_clock(patch, held=isinstance(verdict, Wait) and verdict.stops_clock)
    match verdict:
        case FenceOver():
            fencing.end(patch, verdict.ending, verdict.message)
        case PowerOff():
            _warn_of_exemptions(patch, verdict)
            fencing.move(patch, verdict)
        case NotSent() | NoteLease() | Proved() | Revived():
            fencing.move(patch, verdict)
        case Done():
            _done(patch, verdict)
        case Wait(code, warn=str(cause)):
            patch.record_event(
                code,
                deadlines.describe(patch, verdict).message,
                warning=True,
                cause=deadlines.cause_in_step(run, f"{run.stage} {cause}"),
            )
        case Fail():
            _fail(patch, verdict)
        case PassOver(message, login):
            ladder.pass_over(patch, message, login=login)
        case GoBack(stage, message):
            run.sent_back = True
            transitions.enter(patch, table.BY_NAME[stage])
            transitions.say(patch, Code.SENT_BACK, message)
        case SendSignal():
            _signal(patch, verdict)
        case RecordIntent():
            transitions.intend(patch, verdict)
        case CallsDone():
            transitions.calls_done(patch)
        case CalledOff():
            commands.hold_after_signal(patch, run.cancelled)
        case JobMoved(job):
            job_results.move(patch, job)
        case RemoveFinalizers():
            run.finalizers = []


def _done(patch: NodePatch, verdict: Done) -> None:
    _warn_of_exemptions(patch, verdict)
    if verdict.event:
        patch.record_event(verdict.event, f"{patch.node.name}: {verdict.message}")
    if isinstance(verdict, Rebooted):
        transitions.rebooted(patch)
    elif patch.live.verification and not table.ahead(patch.live):
        verification.succeed(patch)
    else:
        transitions.advance(patch, [exemption.message for exemption in verdict.exemptions])


def _fail(patch: NodePatch, verdict: Fail) -> None:
    run = patch.live
    if run.signal and not run.before_signal:
        run.signal.given_up = verdict.code in _REFUSALS
    if verdict.code in _REFUSALS:
        ladder.step_failed(patch, "refused", verdict.code, verdict.message)
    elif run.verification:
        verification.fail(patch, verdict.code, verdict.message, verdict.details)
    elif run.emptying:
        fencing.fail(patch, verdict.code, verdict.message, verdict.details)
    else:
        transitions.fail(patch, verdict.code, verdict.message, verdict.details)


def _signal(patch: NodePatch, verdict: SendSignal) -> None:
    _warn_of_exemptions(patch, verdict)
    transitions.signal(patch, verdict.labels, verdict.method, verdict.machine)
    if verdict.intent:
        transitions.intend(patch, verdict.intent)


def _warn_of_exemptions(patch: NodePatch, verdict: Done | SendSignal | PowerOff) -> None:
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
