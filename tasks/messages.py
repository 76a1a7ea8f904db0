"""What travels down the chain."""

from typing import Any, Self

import msgspec
import structlog
from celery.exceptions import Ignore

from nodemend._decisions.node_patch import DeferredPatch
from nodemend._records.objects import Node
from nodemend._records.run import VERSION, Versioned

log = structlog.get_logger()

# Celery hands a Request only the repr of a task's result, so the repr's first word says which event to send.
WAITING, FAILED, STOPPED, DONE = "waiting", "failed", "stopped", "done"
GOES_ON = "goes-on"  # done, and the next task of the chain follows


class StepMessage(msgspec.Struct, kw_only=True):
    """The argument of every task. A stored format."""

    version: int = VERSION
    run: str
    token: str  # of the lease under which the chain was sent
    node: Node  # as last seen: every write is conditional on it, so a stale one costs only a second look
    deferred: DeferredPatch | None = msgspec.field(default=None, name="unwritten")
    took: dict[str, float] = {}  # and how long each of them took
    closing_text: str = msgspec.field(default="", name="farewell")

    @classmethod
    def of(cls, argument: object) -> Self:
        """A newer format ends the task. The run's lease then lapses, and a newer worker may get the next message."""
        given = argument.__json__() if isinstance(argument, TaskResult) else argument
        if (version := msgspec.convert(given, Versioned).version) > VERSION:
            log.warning(f"dropping a message of format {version}, from a newer nodemend")
            raise Ignore
        return msgspec.convert(given, cls)


class TaskResult:
    """A task's return value: the ticket to the next task, and a sentence to Flower."""

    def __init__(self, message: StepMessage, kind: str, text: str) -> None:
        self._message, self.kind, self.text = message, kind, " ".join(text.replace("\n", ";").split())

    def __json__(self) -> Any:
        return msgspec.to_builtins(self._message)

    def __repr__(self) -> str:
        return f"{self.kind} {self.text}"


def task_id(run: str, name: str) -> str:
    """The same for every attempt, so that Flower has one row for each stage of a run."""
    return f"{run}-{name}"
