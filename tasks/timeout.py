"""The task that a deadline sends. The stage decides first, so that downtime never fails finished work."""

from typing import Any

from celery import Task

from nodemend.tasks import runtime
from nodemend.tasks.app import app
from nodemend.tasks.flower_events import event_for
from nodemend.tasks.messages import DONE, Result, Ticket, task_id
from nodemend.tasks.stage import WORK, perform, task
from nodemend.tasks.step_runner import Attempt


@task("timeout")
def timeout(running: "Task[Any, Any]", argument: object, stage: str) -> Result:
    ticket = Ticket.of(argument)
    attempt = Attempt(runtime.current(), ticket, stage, WORK[stage], timing_out=True)
    result = perform(running, ticket, attempt)
    # The stage's own row would otherwise stay at RETRY for ever.
    name, fields = event_for(result.kind, result.text)
    with app.events.default_dispatcher(hostname=running.request.hostname) as dispatcher:
        dispatcher.send(name, uuid=task_id(ticket.run, stage), **fields)
    return Result(ticket, DONE, attempt.timed_out) if attempt.timed_out else result
