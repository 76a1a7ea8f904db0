"""The I/O of both stages of Jobs: create the one that is due, and read what has become of it."""

import re

import structlog

from nodemend._decisions import job_manifests
from nodemend._decisions.stages import jobs as decide
from nodemend._decisions.stages.jobs import Seen
from nodemend._decisions.stages.verdicts import JobMoved
from nodemend._kube import pod_specs
from nodemend._kube.api import ApiError
from nodemend._kube.jobs import LINES, Jobs
from nodemend._records.job_objects import JobPod
from nodemend._records.jobs import OPEN, JobRun
from nodemend._text import colon, printable, tail
from nodemend.tasks.step import Step

log = structlog.get_logger()

_OUTPUT_BYTES = 1536
_COLOURS = re.compile(r"\x1b\[[0-9;]{0,32}[mK]")
_REFUSED = (400, 403, 404, 413, 422)


def observe(step: Step) -> Seen:
    node, run, settings = step.node, step.run, step.settings
    if decide.outlived(node, run) or not (name := decide.next_name(run)):
        return Seen()
    due = run.open_job or decide.new_job(node, run, name, settings.job_namespace, settings.jobs.get(name))
    jobs = Jobs(step.cluster.api, due.namespace)
    seen = _follow(step, jobs, due) if due.uid else _create(step, jobs, due)
    _note_trouble(step, due, seen)
    verdict = decide.decide(node, run, seen, step.now)
    if seen.pod and isinstance(verdict, JobMoved) and verdict.job.result not in OPEN:
        seen.output = last_lines(_output(jobs, seen.pod))
    return seen


def last_lines(output: str) -> str:
    """Fit for a terminal, a log line and an annotation."""
    lines = [line.rstrip() for line in _COLOURS.sub("", output).expandtabs().splitlines() if line.strip()]
    return tail("\n".join(printable(tail(line, _OUTPUT_BYTES)) for line in lines[-LINES:]), _OUTPUT_BYTES)


def _create(step: Step, jobs: Jobs, due: JobRun) -> Seen:
    definition = step.settings.jobs.get(due.name)
    if (why_not := decide.why_not_create(step.node, step.run, definition, step.now)) or definition is None:
        return Seen(due, jobs.find(due.object_name) if definition else None, refusal=why_not)
    env = job_manifests.variables(step.node, step.run, due, step.patch.faults.values())
    manifest = job_manifests.manifest(step.node, due, pod_specs.checked(definition.pod), definition.keep, env)
    step.confirm()
    try:
        return Seen(due, jobs.create(manifest))
    except ApiError as error:
        if error.status in _REFUSED:
            return Seen(due, refusal=error.answer)
        if "webhook" in error.answer:  # one that is down gives a 500
            return Seen(due, complaint=error.answer)
        raise


def _follow(step: Step, jobs: Jobs, due: JobRun) -> Seen:
    if (job := jobs.find(due.object_name)) is None:
        return Seen(due)
    seen = Seen(due, job, jobs.pod_of(job))
    waited_for_a_pod = seen.pod is None and step.now - step.run.since >= 1
    if due.result == "starting" and (waited_for_a_pod or step.now >= step.run.deadline):
        complaint = jobs.complaint(seen.pod or job)
        seen.complaint = printable(colon(complaint.reason, complaint.message)) if complaint else ""
    return seen


def _note_trouble(step: Step, due: JobRun, seen: Seen) -> None:
    if not decide.trouble(seen):
        step.cache.job_trouble = "", 0
        return
    if step.cache.job_trouble[0] != due.object_name:
        step.cache.job_trouble = due.object_name, step.now
    seen.trouble_since = step.cache.job_trouble[1]


def _output(jobs: Jobs, pod: JobPod) -> str:
    """A container's termination message needs no way to the kubelet. One that failed has its last lines there."""
    if (container := pod.culprit) is None:
        return ""
    if container.state.terminated and container.state.terminated.message:
        return container.state.terminated.message
    for _ in range(2):  # after a power cycle, the API server first tries its old connection to the kubelet
        try:
            return jobs.log(pod, container.name)
        except ApiError as error:
            log.info("cannot read a Job's output", pod=pod.full_name, error=str(error))
            if error.status != 500:
                break
    return ""
