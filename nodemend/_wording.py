"""A step and a Job in one line, as `status` and notifications both give them."""

from nodemend._records.reports import Job, Step
from nodemend._text import colon
from nodemend._values.actions import step_title


def step_line(step: Step) -> str:
    return colon(step_title(step.method, step.provider), step.result.replace("_", " "), step.detail)


def job_line(job: Job) -> str:
    name = f"{job.name}, after step {job.step}" if job.step else job.name
    exit_code = "" if job.exit_code is None else f", exit code {job.exit_code}"
    return colon(name, job.result.replace("_", " ") + exit_code, job.detail)
