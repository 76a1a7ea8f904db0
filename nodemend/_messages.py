"""What clients and the controller tell each other through Redis. Stored formats: add fields, never change one."""

from typing import Any

from msgspec import Struct

ACTIONS = ("cordon", "drain", "reboot", "terminate")  # weakest first
UNDER_WAY = ("queued", "running")


class _Input(Struct, kw_only=True, omit_defaults=True, tag_field="kind"):
    id: str
    node: str
    by: str = ""
    reason: str = ""
    force: bool = False
    at: float = 0  # when Redis accepted it, by Redis's clock


class Request(_Input, tag="request", kw_only=True):
    action: str
    policy: dict[str, Any] = {}


class Command(_Input, tag="command", kw_only=True):
    verb: str


Input = Request | Command


class Reply(Struct, omit_defaults=True):
    """The controller's answer to a command."""

    refusal: str = ""
    run: str = ""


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
    deadline: float | None = None
    ended: float | None = None
    requests: list[str] = []
    timeline: list[Moment] = []
    limit: str = ""  # what holds a queued run; its sentence is stored once for all the runs that it holds
