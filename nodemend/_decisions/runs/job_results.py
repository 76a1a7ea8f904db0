"""What a Job's progress does to its run. `stages/jobs.py` has the rules."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import ladder, transitions, verification
from nodemend._decisions.stages import jobs, table
from nodemend._records.jobs import OPEN, JobRun
from nodemend._text import colon, tail
from nodemend._values import phrases
from nodemend._values.codes import Code, EventReason

_FAILURES = {
    "failed": (Code.JOB_FAILED, "failed"),
    "timed_out": (Code.JOB_TIMEOUT, "timed out"),
    "interrupted": (Code.JOB_INTERRUPTED, "was interrupted"),
    "not_started": (Code.JOB_CANNOT_START, "could not start"),
    "lost": (Code.JOB_LOST, "was lost"),
    "cancelled": (Code.JOB_LOST, "was cancelled earlier in this run"),
}
_OUTPUT_BYTES = 6144  # of all the Jobs of a run, whose record shares 256 KiB with the Node's other annotations
_QUOTED_BYTES = 220  # in the run's message


def move(patch: NodePatch, job: JobRun) -> None:
    run = patch.live
    run.jobs = _within_bounds([*(one for one in run.jobs if one.object_name != job.object_name), job])
    if job.result in OPEN:
        _under_way(patch, job)
    elif job.result == "passed":
        text = f"{patch.node.name}: the Job {job.name} passed"
        patch.record_event(EventReason.JOB_PASSED, text, cause=job.object_name)
        _go_on(patch)
    else:
        _failed(patch, job)


def _under_way(patch: NodePatch, job: JobRun) -> None:
    """Its time begins as it is created, and anew as it runs: a slow pull says nothing of the machine."""
    run = patch.live
    run.since, run.deadline = patch.now, patch.now + job.timeout
    if job.result == "running":
        transitions.say(patch, Code.JOB_RUNNING, f"running the Job {job.name}")
        return
    transitions.say(patch, Code.JOB_STARTING, f"starting the Job {job.name}")
    text = f"{patch.node.name}: created the Job {job.namespace}/{job.object_name}"
    patch.record_event(EventReason.JOB_CREATED, text, cause=job.object_name)


def _go_on(patch: NodePatch) -> None:
    if jobs.next_name(patch.live):
        transitions.enter(patch, table.current(patch.live))
    else:
        transitions.advance(patch)


def _failed(patch: NodePatch, job: JobRun) -> None:
    code, what = _FAILURES[job.result]
    exit_code = f" with exit code {job.exit_code}" if job.exit_code else ""
    text = colon(f"the Job {job.name} {what}{exit_code}", job.detail)
    details = []
    if job.output:
        details.append(f"{phrases.LAST_LINES}: {tail(' '.join(job.output.split()), _QUOTED_BYTES)}")
    note = "; ".join([f"{patch.node.name}: {text}", *details])
    patch.record_event(code, note, warning=True, cause=job.object_name, durable=True)
    if not job.required:
        _go_on(patch)
    elif patch.live.verification:
        verification.fail(patch, code, text, details)
    elif job.blames_the_machine:
        ladder.step_failed(patch, "failed_verify", code, text, details)
    else:
        transitions.fail(patch, code, text, details)


def _within_bounds(all_jobs: list[JobRun]) -> list[JobRun]:
    """The latest keep their output."""
    room, kept = _OUTPUT_BYTES, []
    for job in reversed(all_jobs):
        room -= len(job.output.encode())
        kept.append(job if room >= 0 else job.model_copy(update={"output": ""}))
    return kept[::-1]
