"""Makes a Celery task of a stage's work, so that the options are written once."""

from collections.abc import Callable
from typing import Any

import structlog
from celery import Task
from redis import RedisError

from nodemend.tasks import runtime
from nodemend.tasks.app import app
from nodemend.tasks.flower_events import StageRequest
from nodemend.tasks.messages import GOES_ON, WAITING, Result, Ticket
from nodemend.tasks.step import Work
from nodemend.tasks.step_runner import Attempt

WORK: dict[str, Work] = {}


def task(name: str) -> Callable[[Callable[..., Result]], Any]:
    return app.task(name=f"nodemend.{name}", bind=True, Request=StageRequest, resultrepr_maxsize=2048)


def perform(running: "Task[Any, Any]", ticket: Ticket, attempt: Attempt) -> Result:
    with structlog.contextvars.bound_contextvars(run=ticket.run, task=running.name):
        try:
            result = attempt.run()
        except RedisError as error:
            result = Result(ticket, WAITING, f"{ticket.node.name}: Redis is away: {error}")
    if result.kind != GOES_ON:
        running.request.chain = None
    return result


def stage(work: Work) -> Any:
    """The stage is named after its function."""
    name = work.__name__
    WORK[name] = work

    def take_step(running: "Task[Any, Any]", argument: object) -> Result:
        ticket = Ticket.of(argument)
        return perform(running, ticket, Attempt(runtime.current(), ticket, name, work))

    return task(name)(take_step)
