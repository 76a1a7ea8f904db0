"""What clients and the controller tell each other through Redis. Stored formats: add fields, never change one."""

from collections.abc import Sequence
from datetime import datetime
from enum import IntEnum
from typing import Any

from msgspec import Struct

from nodemend._reports import Preview

ACTIONS = ("cordon", "drain", "reboot", "terminate")  # weakest first
UNDER_WAY = ("queued", "running")
OUTCOMES = ("succeeded", "failed", "cancelled", "skipped", "held", "parked")  # every other state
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


class Command(_Input, tag="command", kw_only=True):
    verb: str


class Query(_Input, tag="query", kw_only=True):
    node: str = FLEET
    about: str  # nodes, preview or permissions
    selector: str = ""
    names: list[str] = []
    request: Request | None = None


class RecommendedAction(IntEnum):
    NONE = 0
    COMPONENT_RESET = 2
    CONTACT_SUPPORT = 5
    RUN_FIELDDIAG = 6
    RESTART_VM = 15
    RESTART_BM = 24
    REPLACE_VM = 25
    RUN_DCGMEUD = 26
    CUSTOM = 27
    UNKNOWN = 99


class ProcessingStrategy(IntEnum):
    UNSPECIFIED = 0
    EXECUTE_REMEDIATION = 1
    STORE_ONLY = 2
    STORE_AND_ANALYSE = 3


class Entity(Struct, frozen=True, rename="camel"):
    """A part of a node, such as ("PCI", "0000:3b:00")."""

    entity_type: str = ""
    entity_value: str = ""


class HealthEvent(Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    """A monitor's word on a node, in NVSentinel's format. As a dict or JSON, the names are in camelCase."""

    node_name: str
    agent: str = ""
    component_class: str = ""
    check_name: str = ""
    is_fatal: bool = False
    is_healthy: bool = False
    message: str = ""
    recommended_action: str | int = "NONE"
    custom_recommended_action: str = ""
    error_code: Sequence[str] = ()
    entities_impacted: Sequence[Entity] = ()
    metadata: dict[str, str] = {}
    generated_timestamp: datetime | None = None
    processing_strategy: str | int = "UNSPECIFIED"
    id: str = ""


class Sightings(_Input, tag="events", kw_only=True):
    """One node's share of a batch of health events."""

    events: list[HealthEvent]


Input = Request | Command | Sightings | Query
ALERTMANAGER = "alertmanager"  # the agent of an alert
OPEN_FAULTS = 128  # on one node


class Reply(Struct, omit_defaults=True):
    """The controller's answer to a command or a query."""

    refusal: str = ""
    run: str = ""
    names: list[str] = []
    previews: list[Preview] = []


class Moment(Struct, frozen=True):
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
    timeline: list[Moment] = []
    limit: str = ""  # what holds a queued run; its sentence is stored once for all the runs that it holds


class OpenFault(Struct, frozen=True, omit_defaults=True):
    key: str
    what: str
    action: str
    since: float
    rule: str = ""
    dismissed: bool = False
