"""Makes a Celery task of a stage's I/O, so that the options are written once."""

from collections.abc import Callable
from typing import Any

import structlog
from celery import Task
from redis import RedisError

from nodemend.tasks import runtime
from nodemend.tasks.app import app
from nodemend.tasks.flower_events import StageRequest
from nodemend.tasks.messages import TaskResult, TaskState, read_message
from nodemend.tasks.step import Observe
from nodemend.tasks.step_runner import StepRunner

_PREFIX = "nodemend."

OBSERVERS: dict[str, Observe] = {}  # by stage


def stage(observe: Observe) -> Any:
    """The function has its stage's name. It reads and acts, and returns what the stage's decision needs to know."""
    name = observe.__name__
    OBSERVERS[name] = observe

    def take_step(running: "Task[Any, Any]", argument: object) -> TaskResult:
        return perform(running, runner_for(running, argument, name))

    return task(name)(take_step)


def task(name: str) -> Callable[[Callable[..., TaskResult]], Any]:
    return app.task(name=_PREFIX + name, bind=True, Request=StageRequest, resultrepr_maxsize=2048)


def runner_for(running: "Task[Any, Any]", argument: object, name: str, *, timing_out: bool = False) -> StepRunner:
    message, next_in_chain = read_message(argument), None
    links: Any = running.request.chain
    if links:
        next_in_chain = links[-1]["task"].removeprefix(_PREFIX)  # Celery keeps them in reverse
    return StepRunner(runtime.current(), message, name, OBSERVERS[name], next_in_chain, timing_out=timing_out)


def perform(running: "Task[Any, Any]", runner: StepRunner) -> TaskResult:
    message = runner.message
    with structlog.contextvars.bound_contextvars(run=message.run, task=running.name):
        try:
            result = runner.run()
        except RedisError as error:
            result = TaskResult(message, TaskState.WAITING, f"{message.node.name}: Redis is away: {error}")
    if result.state != TaskState.GOES_ON:
        running.request.chain = None
    return result
