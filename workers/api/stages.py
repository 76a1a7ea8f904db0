"""A run's stages: those that it has been through, and those that lie ahead."""

from typing import Literal

from msgspec import Struct

from nodemend._decisions.stages import table
from nodemend._records.run import Run, signal_id
from nodemend._records.status import Status
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code
from nodemend.tasks.messages import task_id

_UNTRIED = ("pending", "passed_over", "not_reached")
_IN_PLACE_OF_A_FENCE = ("drain", "detach_volumes")


class Stage(Struct):
    name: str
    state: Literal["done", "current", "stopped", "ahead"]
    tasks: list[str]
    """The ids of its tasks in Flower. `remediate` has one for each step that was tried."""


def stages_of(status: Status, record: Run | None) -> list[Stage]:
    """`record` is the one on its Node, which may by now be another run's."""
    seen = [item.stage for item in status.timeline if item.stage in table.BY_NAME]
    last = seen[-1] if seen else None
    if status.state == "succeeded" and (of_its_action := table.for_action(status.action)):
        last = of_its_action[-1].name
    stages = [Stage(name, "done", _tasks(status, name)) for name in _passed(status, seen, last)] if last else []
    if stages and status.state == "running":
        stages[-1].state = "current"
    elif stages and not _got_through(status):
        stages[-1].state = "stopped"
    if record and record.id == status.id and status.state in UNDER_WAY:
        later = [stage.name for stage in table.of(record) if not last or table.is_after(stage.name, last)]
        if "fence" in (last, *later):
            later = [name for name in later if name not in _IN_PLACE_OF_A_FENCE]
        stages += (Stage(name, "ahead", []) for name in later)
    return stages


def _passed(status: Status, seen: list[str], last: str) -> list[str]:
    """A stage that was over at once is not in the timeline."""
    certain = [stage.name for stage in table.for_action(status.action) if not stage.only_if]
    if "fence" in seen:
        certain = [name for name in certain if name not in _IN_PLACE_OF_A_FENCE]
    if status.verify_only:
        certain = [name for name in certain if table.is_after(name, "remediate")]
    had = {*certain, *seen, *(job.stage for job in status.jobs)}
    return [name for name in table.BY_NAME if name in had and not table.is_after(name, last)]


def _got_through(status: Status) -> bool:
    """A drain that is done is held, and may then be parked."""
    codes = {item.code for item in status.timeline}
    return status.state == "succeeded" or not codes.isdisjoint((Code.DRAINED, Code.PARTLY_DRAINED))


def _tasks(status: Status, name: str) -> list[str]:
    if table.is_after("remediate", name):
        return [task_id(status.id, name)]
    tried = [index for index, step in enumerate(status.steps) if step.result not in _UNTRIED] or [0]
    return [task_id(signal_id(status.id, index), name) for index in (tried if name == "remediate" else tried[-1:])]
