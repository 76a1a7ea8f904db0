"""A task's argument and its result, as they travel down the chain."""

from enum import StrEnum
from typing import Any

import msgspec
import structlog
from celery.exceptions import Ignore

from nodemend._decisions.stages import table
from nodemend._records import versions
from nodemend._records.run import Run
from nodemend._records.steps import StepMessage

log = structlog.get_logger()

_NEWEST = max(versions.newest(StepMessage), versions.newest(Run), table.NEWEST)


class TaskState(StrEnum):
    GOES_ON = "goes-on"  # the stage is done, and the next task of the chain follows
    DONE = "done"
    WAITING = "waiting"
    FAILED = "failed"
    STOPPED = "stopped"  # the run has moved on without this task


class TaskResult:
    """A task's return value: the message to the next task, and a sentence to Flower."""

    def __init__(self, message: StepMessage, state: TaskState, text: str) -> None:
        self.message, self.state = message, state
        self.text = " ".join(text.replace("\n", ";").split())

    def __json__(self) -> Any:
        return msgspec.to_builtins(self.message)

    def __repr__(self) -> str:
        """Celery hands a Request only this of a result, so its first word says which task event to send."""
        return f"{self.state} {self.text}"


def read_message(argument: object) -> StepMessage:
    """A newer format ends the task. The run's lease then lapses, and a newer worker may get the next message."""
    if (version := msgspec.convert(argument, versions.Versioned).version) > _NEWEST:
        log.warning(f"dropping a message of format {version}, from a newer nodemend")
        raise Ignore
    return msgspec.convert(argument, StepMessage)


def task_id(run: str, name: str) -> str:
    """The same for every step, so that Flower has one row for each stage of a run."""
    return f"{run}-{name}"
