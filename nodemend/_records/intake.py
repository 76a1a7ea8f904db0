"""What clients and the controller tell each other through Redis. Stored formats: add fields, never change one."""

from typing import Any, Literal, get_args

from msgspec import Struct

from nodemend._records.health_events import HealthEvent
from nodemend._records.reports import Preview

Action = Literal["cordon", "drain", "reboot", "terminate"]  # weakest first
ACTIONS: tuple[str, ...] = get_args(Action)
UNDER_WAY = ("queued", "running")
OUTCOMES = ("succeeded", "failed", "cancelled", "skipped", "held", "parked")  # every other state
CALLED_OFF = ("CancelledDeletion", "CancelledAfterSignal")  # the codes of runs that are held with their work undone
ADMITS_NOTHING = "admits nothing"  # how the sentence about a limit of 0 ends
FLEET = ""  # in place of a node's name, for an input about them all


class _Input(Struct, kw_only=True, omit_defaults=True, tag_field="kind"):
    id: str
    node: str
    by: str = ""
    reason: str = ""
    force: bool = False
    batch: str = ""
    at: float = 0  # when Redis accepted it, by Redis's clock


class Request(_Input, tag="request", kw_only=True):
    action: str
    policy: dict[str, Any] = {}
    in_window: bool = False

    def asked(self) -> dict[str, Any]:
        """The fields that its run, status and outcome all take from it."""
        same = {name: getattr(self, name) for name in ("id", "action", "reason", "by", "batch")}
        return same | {"created": self.at}


class Command(_Input, tag="command", kw_only=True):
    verb: str


class Query(_Input, tag="query", kw_only=True):
    node: str = FLEET
    about: str  # nodes, preview or permissions
    selector: str = ""
    names: list[str] = []
    request: Request | None = None


class HealthEvents(_Input, tag="events", kw_only=True):
    """One node's share of a batch of health events."""

    events: list[HealthEvent]


Input = Request | Command | HealthEvents | Query
OPEN_FAULTS = 128  # on one node


class Reply(Struct, omit_defaults=True):
    """The controller's answer to a command or a query."""

    refusal: str = ""
    run: str = ""
    names: list[str] = []
    previews: list[Preview] = []


class TimelineItem(Struct, frozen=True):
    at: float
    state: str
    stage: str | None
    code: str
    message: str


class Status(Struct, kw_only=True, omit_defaults=True):
    """A run as clients see it."""

    id: str
    node: str
    action: str
    state: str
    code: str
    message: str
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


class OpenFault(Struct, frozen=True, omit_defaults=True):
    key: str
    what: str
    action: str
    since: float
    rule: str = ""
    dismissed: bool = False
