"""Both stages of Jobs: which Job is due, and what has become of it. They run one after another.

A Job runs once for a run and step:

1. The Node's record names the stage, and so the Job that is due. Its object's name follows from that record.
2. A task creates it. If it exists, after a crash or a lost reply, the task takes that one.
3. The record gets its UID. From then on it is never created again, and if it vanishes it is lost.
4. The record gets its result. Kubernetes retries nothing, since `backoffLimit` is 0.

The controller deletes any Job that is still active and is not due. That covers a cancel, a timeout and a worker that
was frozen before step 2.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from nodemend._decisions.stages import job_pods, machines
from nodemend._decisions.stages.job_pods import Finding
from nodemend._decisions.stages.verdicts import Done, JobMoved, Wait
from nodemend._records import keys
from nodemend._records.job_objects import Job, JobPod
from nodemend._records.jobs import BEFORE, STAGES, VERIFY, JobRun
from nodemend._records.memory import Outcome
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._text import shorten
from nodemend._values.codes import Code
from nodemend._values.digests import digest
from nodemend._values.durations import format_duration
from nodemend.config import jobs as config

TROUBLE_SECONDS = 15  # for which a Job may fail to start: a kubelet pulls an image again after 10 s
_SPARE_SECONDS = 3600  # past both timeouts, for `extend`
_DETAIL_BYTES = 400


@dataclass
class Seen:
    due: JobRun | None = None  # as the record has it, or is to
    job: Job | None = None
    pod: JobPod | None = None
    refusal: str = ""  # why the Job cannot be created
    complaint: str = ""  # why it is not starting, by the API server's answer or its Events
    trouble_since: float | None = None
    output: str = ""


def names(run: Run, stage: str) -> list[str]:
    if stage == VERIFY:
        return run.policy.verify.jobs
    return [] if run.signal else run.policy.remediate.before  # a pod that turns up between two steps leads here too


def of_this_step(run: Run, stage: str) -> list[JobRun]:
    return [job for job in run.jobs if (job.run, job.stage, job.step) == (run.id, stage, _step(run, stage))]


def next_name(run: Run) -> str | None:
    """Of the Job that is open, or else is the next to be created."""
    if run.state != "running" or run.stage not in STAGES:
        return None
    if run.open_job:
        return run.open_job.name
    begun = {job.name for job in of_this_step(run, run.stage)}
    return next((name for name in names(run, run.stage) if name not in begun), None)


def new_job(node: Node, run: Run, name: str, namespace: str, definition: config.Job | None) -> JobRun:
    assert run.stage is not None
    return JobRun(
        name=name,
        run=run.id,
        stage=run.stage,
        step=_step(run, run.stage),
        namespace=namespace,
        object_name=_object_name(node, run, name),
        result="starting",
        timeout=definition.timeout if definition else 0,
        required=run.stage == VERIFY or definition is None or definition.required,
    )


def lifetime(job: JobRun) -> int:
    """The seconds after which Kubernetes kills it, should the engine be away."""
    return int(2 * job.timeout) + _SPARE_SECONDS


def may_stay(object_name: str, node: Node, run: Run | None, outcomes: Iterable[Outcome]) -> bool:
    """For a Job that Kubernetes calls active, as it does for a second after its pod has ended."""
    recorded = [job for outcome in outcomes for job in outcome.jobs]
    if run:
        if (name := next_name(run)) and _object_name(node, run, name) == object_name:
            return True
        recorded += [*run.jobs, *run.underlying.jobs]
    return any(job.kept and job.object_name == object_name for job in recorded)


def outlived(node: Node, run: Run) -> JobRun | None:
    """A pass of this step that says nothing of the node's present boot."""
    return next((job for job in of_this_step(run, VERIFY) if job.result == "passed" and _booted(node, job)), None)


def unproven(node: Node, run: Run) -> list[str]:
    """For a person who returns a node that was signalled, or that a Job has failed."""
    latest = {job.name: job for job in run.jobs if job.stage == VERIFY}
    wanted = run.policy.verify.jobs if run.signalled else []
    passed = {name for name, job in latest.items() if job.result == "passed" and not _booted(node, job)}
    return [f"the Job {name} has not passed since the boot" for name in sorted({*wanted, *latest} - passed)]


def why_not_create(node: Node, run: Run, definition: config.Job | None, now: float) -> str:
    """For a Job that does not exist."""
    if definition is None:
        return "a worker's settings have no such Job"
    if run.stage == BEFORE and node.ready == "Unknown":
        return "the kubelet is unreachable"
    if now - run.since > definition.keep:
        return "the engine was away for longer than its `keep`, so it may have run and gone already"
    return ""


def decide(node: Node, run: Run, seen: Seen, now: float) -> Done | Wait | JobMoved:
    if stale := outlived(node, run):
        return _moved(stale, Finding("interrupted", "the node has booted again since, so its pass proves nothing"))
    if seen.due is None:
        return JobMoved(missed) if (missed := _missed(run)) else Done("no Job is left to run")
    if seen.due.uid:
        found = _follow(node, run, seen.due, seen, now)
    elif seen.job:
        boot_id, killed_at = seen.job.annotations.get(keys.JOB_BOOT_ID, ""), seen.job.created + lifetime(seen.due)
        return JobMoved(seen.due.model_copy(update={"uid": seen.job.uid, "boot_id": boot_id, "killed_at": killed_at}))
    elif seen.refusal:
        found = Finding("not_started", seen.refusal)
    else:
        found = _starting(node, run, seen, now)
    return found if isinstance(found, Wait) else _moved(seen.due, found, seen.output)


def trouble(seen: Seen) -> str:
    """What keeps the Job from starting, if that is an error. It may yet pass."""
    return job_pods.trouble(seen.pod) if seen.pod else seen.complaint


def on_timeout(run: Run) -> str:
    return "continue" if run.open_job and not run.open_job.required else "fail"


def _missed(run: Run) -> JobRun | None:
    """A run that is queued again, for another action, keeps its Jobs. One that was required fails it again."""
    assert run.stage is not None
    wanted = (job for job in of_this_step(run, run.stage) if job.required and job.name in names(run, run.stage))
    return next((job for job in wanted if job.result != "passed"), None)


def _follow(node: Node, run: Run, job: JobRun, seen: Seen, now: float) -> Finding | Wait:
    allowed = run.deadline - run.since
    if _booted(node, job):
        return Finding("interrupted", "the node booted again before it had ended")
    if seen.job is None or seen.job.uid != job.uid or seen.job.deleting:
        return Finding("lost", "someone deleted it")
    if found := job_pods.ending(seen.job, seen.pod, allowed, has_run=job.result == "running"):
        return found
    if job.stage == BEFORE and node.ready == "Unknown":
        return Finding("interrupted", "the kubelet has become unreachable")
    if seen.pod is None or seen.pod.status.phase == "Pending" or trouble(seen):
        return _starting(node, run, seen, now)
    if job.result == "starting":
        return Finding("running")
    if now >= run.deadline:
        return Finding("timed_out", f"it was still running after {format_duration(int(allowed))}")
    return Wait(Code.JOB_RUNNING, f"running the Job {job.name}")


def _starting(node: Node, run: Run, seen: Seen, now: float) -> Finding | Wait:
    assert seen.due is not None
    why, recheck = trouble(seen), None
    if why and seen.trouble_since is not None:
        recheck = seen.trouble_since + TROUBLE_SECONDS - now
        if recheck <= 0:
            return Finding("not_started", why)
    if now >= run.deadline and node.ready != "True" and seen.pod and not why:
        return Finding("timed_out", f"the node has not started it, and Ready is {node.ready or 'not reported'}")
    why = why or (seen.pod and job_pods.unscheduled(seen.pod)) or seen.complaint
    if now >= run.deadline:
        return Finding("not_started", why or f"it was still pending after {format_duration(int(now - run.since))}")
    if seen.pod is None:  # a pod that admission refuses wakes nothing
        recheck = machines.pause(now - run.since)
    details = (shorten(why, _DETAIL_BYTES),) if why else ()
    return Wait(Code.JOB_STARTING, f"starting the Job {seen.due.name}", details, recheck=recheck)


def _moved(job: JobRun, found: Finding, output: str = "") -> JobMoved:
    news = {"result": found.result, "detail": shorten(found.detail, _DETAIL_BYTES), "output": output or job.output}
    return JobMoved(job.model_copy(update=news | {"exit_code": found.exit_code}))


def _booted(node: Node, job: JobRun) -> bool:
    return node.booted_since(job.boot_id)


def _step(run: Run, stage: str) -> int:
    return run.signal.step + 1 if run.signal and stage == VERIFY else 0


def _object_name(node: Node, run: Run, name: str) -> str:
    """It becomes a label's value, and so has at most 63 characters."""
    assert run.stage is not None
    readable = re.sub(r"[^a-z0-9]+", "-", f"{name[:20].lower()}-{node.name.partition('.')[0][:28]}")
    return f"{readable}-{digest(node.uid, run.id, run.stage, _step(run, run.stage), name)}"
