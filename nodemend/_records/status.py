"""What clients read in Redis. These have no version: a field may be added, with a default, and none may change."""

from msgspec import Struct

from nodemend._records.reports import Fence, Job, Step


class TimelineItem(Struct, frozen=True, omit_defaults=True):
    at: float
    state: str
    stage: str | None
    code: str
    message: str
    summary: str | None = None  # the parts of the message
    details: tuple[str, ...] | None = None


class FaultSummary(Struct, frozen=True):
    what: str
    entities: tuple[str, ...] = ()


class Status(Struct, kw_only=True, omit_defaults=True):
    """A run as clients see it."""

    id: str
    node: str
    action: str
    state: str
    code: str
    message: str
    summary: str | None = None  # the parts of the message
    details: tuple[str, ...] | None = None
    created: float
    node_uid: str = ""  # empty until the controller has matched the request to a Node
    stage: str | None = None
    reason: str = ""
    by: str = ""
    batch: str = ""
    batches: list[str] = []  # all that ask for it, while it is queued
    deadline: float | None = None
    ended: float | None = None
    requests: list[str] = []
    timeline: list[TimelineItem] = []
    limit: str = ""  # what holds a queued run; its sentence is stored once for all the runs that it holds
    budget_size: int | None = None  # if that is a budget: how many places it has
    notes: dict[str, str] = {}  # by request id: what of its policy the run did not take
    release_needs_force: bool = False
    pool: str = ""
    steps: tuple[Step, ...] = ()
    fence: Fence | None = None
    unfenced: bool = False
    verify_only: bool = False
    jobs: tuple[Job, ...] = ()
    has_verify_jobs: bool = False
    faults: tuple[FaultSummary, ...] = ()  # those that it is for
    rests_since: float = 0  # if it is held, failed or parked. The engine's parking does not move it
    awaits_parking: bool = False  # the engine is about to park it
    parked_after: str = ""  # `failed` or `held`, if the engine has parked it
    parked_for: str = ""  # the code with which it had failed

    def is_of(self, batch: str) -> bool:
        return bool(batch) and (batch == self.batch or batch in self.batches)


class OpenFault(Struct, frozen=True, omit_defaults=True):
    key: str
    what: str
    action: str
    since: float
    rule: str = ""
    dismissed: bool = False


class HealthEventEntry(Struct):
    """A health event in a node's history."""

    node_uid: str
    agent: str
    what: str
    effect: str
