"""What the journal carries to the history. Like a status it has no version, and may only gain fields with defaults."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from nodemend._records.intake import Command, Request
from nodemend._records.times import END_OF_TIME

_Time = Annotated[float, Meta(ge=0, le=END_OF_TIME)]
MOST_GPUS = 1024

FAULT, PLANNED = "fault", "planned"  # why a node is out of service
RECOVERY, VERIFY, RELEASE, REBOOT = "recovery", "verify", "release", "reboot"  # cures that are no step


class FaultState(Struct, frozen=True):
    key: str
    cause: str  # what it shares with faults of its kind
    what: str
    since: _Time


class NodeState(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """As much of a Node as the reports need."""

    uid: str
    node: str
    at: _Time = 0
    gone: bool = False  # deleted, or no longer managed
    pool: str = ""
    gpus: Annotated[int, Meta(ge=0, le=MOST_GPUS)] = 0
    system_uuid: str = ""  # empty if it identifies nothing
    faults: tuple[FaultState, ...] = ()
    out_for: str = ""  # FAULT or PLANNED
    step: str = ""  # the last that its run has taken
    awaits_person: bool = False
    asked_at: _Time = 0  # when a person last asked for something here
    ended_at: _Time = 0  # its last run's end
    ended_by: str = ""  # and what that run would count as having cured a fault with
    verified_at: _Time = 0


class AuditRecord(Struct, kw_only=True, omit_defaults=True):
    """The API and the controller each tell what they know of one request, under its id."""

    id: str
    at: _Time
    user: str
    action: str
    node: str = ""
    pool: str = ""
    reason: str = ""
    options: dict[str, Any] = {}
    answer: str = ""
    detail: str = ""
    run: str = ""
    final: bool = False  # the controller's answer


class Interruption(Struct, frozen=True):
    since: _Time
    until: _Time
    why: str


_OPTIONS = ("force", "policy", "batch", "in_window", "max_concurrent", "canary", "when_idle", "duration", "confirm_off")


def audit_record(given: Request | Command, at: float, pool: str, answer: str, detail: str = "") -> AuditRecord:
    return AuditRecord(
        id=given.id,
        at=at,
        user=given.by,
        action=given.action if isinstance(given, Request) else given.verb,
        node=given.node,
        pool=pool,
        reason=given.reason,
        options={name: value for name in _OPTIONS if (value := getattr(given, name, None))},
        answer=answer,
        detail=detail,
    )
