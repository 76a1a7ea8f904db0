"""Makes a Celery task of a stage's work, so that the options are written once."""

from collections.abc import Callable
from typing import Any

import structlog
from celery import Task
from redis import RedisError

from nodemend.tasks import runtime
from nodemend.tasks.app import app
from nodemend.tasks.flower_events import StageRequest
from nodemend.tasks.messages import GOES_ON, WAITING, StepMessage, TaskResult
from nodemend.tasks.step import Work
from nodemend.tasks.step_runner import StepRunner

WORK: dict[str, Work] = {}


def task(name: str) -> Callable[[Callable[..., TaskResult]], Any]:
    return app.task(name=f"nodemend.{name}", bind=True, Request=StageRequest, resultrepr_maxsize=2048)


def perform(running: "Task[Any, Any]", message: StepMessage, attempt: StepRunner) -> TaskResult:
    with structlog.contextvars.bound_contextvars(run=message.run, task=running.name):
        try:
            result = attempt.run()
        except RedisError as error:
            result = TaskResult(message, WAITING, f"{message.node.name}: Redis is away: {error}")
    if result.kind != GOES_ON:
        running.request.chain = None
    return result


def stage(work: Work) -> Any:
    """The stage is named after its function."""
    name = work.__name__
    WORK[name] = work

    def take_step(running: "Task[Any, Any]", argument: object) -> TaskResult:
        message = StepMessage.of(argument)
        return perform(running, message, StepRunner(runtime.current(), message, name, work))

    return task(name)(take_step)
