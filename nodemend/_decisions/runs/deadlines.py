"""A stage's deadline: what a wait says of it, and what happens when it has passed."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import fencing, job_results, ladder, transitions, verification
from nodemend._decisions.stages import power, table
from nodemend._decisions.stages.verdicts import (
    Wait,
)
from nodemend._records.explanations import Explanation, explanation
from nodemend._records.run import Run
from nodemend._text import clock
from nodemend._values.codes import Code
from nodemend._values.durations import format_duration

_AT_THE_DEADLINE = {"fail": "fails", "force": "deletes the pods", "continue": "goes on"}


def describe(patch: NodePatch, wait: Wait) -> Explanation:
    """The one sentence for this wait that the CLI, Flower, the Event and the log all show."""
    run, stage, summary = patch.live, table.current(patch.live), wait.summary
    if patch.now - run.since >= 1:
        summary += f" for {_elapsed(patch)}"
    if run.cancelled:
        summary += f"; {run.cancelled} has cancelled the run, which is held once the machine is on"
    elif stage.timeout_code and wait.code != Code.POWER_ON_OWED and not wait.stops_clock:
        then = "tries the next step" if _climbs(run, wait) else _AT_THE_DEADLINE[stage.on_timeout(run)]
        if run.stage == "fence" and stage.on_timeout(run) == "continue":
            then = "gives up the fence"
        summary += f"; {then} at {clock(run.deadline, patch.now)}"
    return explanation(patch.node.name, summary, wait.details)


def overdue(run: Run, now: float) -> bool:
    return run.state == "running" and now >= run.deadline and deadline_counts(run)


def deadline_counts(run: Run) -> bool:
    if run.emptying:
        return not (run.fencing and run.fencing.held)
    return table.current(run).timeout_code is not None and not (power.owes_on(run) or run.cancelled)


def _blames_the_step(run: Run, wait: Wait) -> bool:
    """Errors of our own, and a Node that is being deleted, say nothing of whether the step works."""
    if wait.code == Code.STAGE_RETRYING:
        return not wait.after_own_error
    if run.stage == "verify_jobs":
        return wait.code == Code.JOB_RUNNING
    return run.stage in ("remediate", "verify") and wait.code != Code.NODE_DELETING


def _climbs(run: Run, wait: Wait) -> bool:
    return _blames_the_step(run, wait) and run.can_climb()


def time_out(patch: NodePatch, wait: Wait) -> None:
    """Emit the stage's timeout Event and apply `on_timeout`."""
    run, stage = patch.live, table.current(patch.live)
    code, response = stage.timeout_code, stage.on_timeout(run)
    assert code is not None
    text = f"{stage.name} timed out after {_elapsed(patch)}"
    then = "the next step follows" if _climbs(run, wait) else f"on_timeout is {response}"
    if run.stage == "fence":
        then = "it stays off and tainted" if response == "fail" else "the run goes on without the taint"
    note = explanation(patch.node.name, f"{text}; {then}", wait.details)
    patch.record_event(code, note.message, warning=True, cause=cause_in_step(run, response), durable=True)
    if run.open_job:  # a Job's own timeout is a verdict, so errors have kept its result from being read
        lost = {"result": "lost", "detail": "; ".join(wait.details)}
        job_results.move(patch, run.open_job.model_copy(update=lost))
    elif run.verification:
        verification.fail(patch, code, text, wait.details)
    elif _blames_the_step(run, wait):
        ladder.step_failed(patch, "failed_verify" if run.stage == "verify" else "timed_out", code, text, wait.details)
    elif run.stage == "fence" and response == "fail":
        transitions.fail(patch, code, f"{text}; the machine stays off and tainted", wait.details)
    elif run.stage == "fence":
        fencing.end(patch, "no_proof", "; ".join((text, *wait.details)))
    elif response == "fail":
        fencing.fail(patch, code, text, wait.details)
    elif response == "force":
        run.forced = True
        run.deadline = run.drain_deadline = patch.now + run.policy.drain.timeout
        transitions.say(patch, code, f"{text}; deleting the pods that refused eviction")
    else:
        run.left_behind.append(stage.name)
        transitions.advance(patch)


def _elapsed(patch: NodePatch) -> str:
    return format_duration(int(patch.now - patch.live.since))


def cause_in_step(run: Run, cause: str) -> str:
    """Each step has Events of its own."""
    return f"{cause} {run.step_index}" if run.step_index else cause
