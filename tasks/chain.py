"""Sends the chain, from the stage that the record names."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from celery import chain

from nodemend._records.run import STAGES
from nodemend.tasks.app import app
from nodemend.tasks.detach_volumes import detach_volumes
from nodemend.tasks.drain import drain
from nodemend.tasks.messages import StepMessage, task_id
from nodemend.tasks.remediate import remediate
from nodemend.tasks.restore import restore
from nodemend.tasks.timeout import timeout
from nodemend.tasks.verify import verify

_TASKS = (drain, detach_volumes, remediate, verify, restore)


@contextmanager
def together() -> Iterator[Any]:
    """A producer for `send`, whose messages go to Redis in one request at the end."""
    with app.producer_or_acquire() as producer, producer.batch():
        yield producer


def send(message: StepMessage, action: str, stage: str, *, overdue: bool = False, producer: Any = None) -> None:
    """When the stage is overdue, the timeout task takes its place at the head."""

    def labelled(signature: Any, name: str) -> Any:
        return signature.set(
            task_id=task_id(message.run, name), argsrepr=f"{message.node.name} {action}", kwargsrepr=""
        )

    links = [labelled(task.s(), name) for name, task in zip(STAGES, _TASKS, strict=True)][STAGES.index(stage) :]
    if overdue:
        links[0] = labelled(timeout.s(stage=stage), f"{stage}-timeout")
    # Without a keyword, `chain` joins its links one by one, and copies all of them each time.
    chain(*links, app=app).apply_async((msgspec.to_builtins(message),), producer=producer)
