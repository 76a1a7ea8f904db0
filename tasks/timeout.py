"""The task that a deadline sends. The stage decides first, so that downtime never fails finished work."""

from typing import Any

from celery import Task

from nodemend.tasks import runtime
from nodemend.tasks.app import app
from nodemend.tasks.flower_events import event_for
from nodemend.tasks.messages import DONE, StepMessage, TaskResult, task_id
from nodemend.tasks.stage import WORK, perform, task
from nodemend.tasks.step_runner import StepRunner


@task("timeout")
def timeout(running: "Task[Any, Any]", argument: object, stage: str) -> TaskResult:
    message = StepMessage.of(argument)
    attempt = StepRunner(runtime.current(), message, stage, WORK[stage], timing_out=True)
    result = perform(running, message, attempt)
    # The stage's own row would otherwise stay at RETRY for ever.
    name, fields = event_for(result.kind, result.text)
    with app.events.default_dispatcher(hostname=running.request.hostname) as dispatcher:
        dispatcher.send(name, uuid=task_id(message.run, stage), **fields)
    return TaskResult(message, DONE, attempt.timed_out) if attempt.timed_out else result
