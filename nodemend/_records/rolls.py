"""What a run and the ledger keep of a roll. `_decisions/rolls/` has the rules."""

from typing import Annotated, Literal

from pydantic import Field

from nodemend._records.base import IF_SET, Stored, Time

# One that has `ended` has failed too, and left no run that could be retried.
CanaryResult = Literal["open", "passed", "failed", "ended"]


class RollOptions(Stored):
    """Each run of a batch has a copy, so they outlast Redis and the leader. 0 stands for none."""

    max_concurrent: Annotated[int, IF_SET, Field(ge=0)] = 0
    canary: Annotated[int, IF_SET, Field(ge=0)] = 0
    idle_until: Annotated[Time, IF_SET] = 0  # until then, it starts only if its node is idle


class Vacated(Stored):
    """On a queued run: its node belongs to a gang that has been interrupted, and whose pods may have left."""

    gang: str
    at: Time


class Interruption(Stored):
    """A gang as it was when it lost a pod."""

    kind: str
    name: str
    gpus: int
    nodes: int


class Progress(Stored):
    """Of a batch that has begun."""

    size: int = 0  # the most nodes that it has had
    done: int = 0
    seconds: float = 0  # for which the nodes that are done had their places
    canaries: Annotated[dict[str, CanaryResult], IF_SET] = {}  # by node name
    action: Annotated[str, IF_SET] = ""  # what they are to prove
    interrupted: Annotated[list[Interruption], IF_SET] = []  # the latest
    gangs: Annotated[int, IF_SET] = 0  # all that were interrupted
    gpus: Annotated[int, IF_SET] = 0  # theirs
