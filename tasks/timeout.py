"""The task that a deadline sends. The stage decides first, so that downtime never fails finished work."""

from typing import Any

from celery import Task

from nodemend.tasks.app import app
from nodemend.tasks.flower_events import event_for
from nodemend.tasks.messages import TaskResult, TaskState
from nodemend.tasks.stage import perform, runner_for, task

SUFFIX = "-timeout"  # of its task id, after that of the stage


@task("timeout")
def timeout(running: "Task[Any, Any]", argument: object, stage: str) -> TaskResult:
    runner = runner_for(running, argument, stage, timing_out=True)
    result = perform(running, runner)
    # The stage's own row would otherwise stay at RETRY for ever.
    name, fields = event_for(result.state, result.text)
    with app.events.default_dispatcher(hostname=running.request.hostname) as dispatcher:
        dispatcher.send(name, uuid=str(running.request.id).removesuffix(SUFFIX), **fields)
    if runner.timed_out:
        return TaskResult(runner.message, TaskState.DONE, runner.timed_out)
    return result
