"""A node in brief, as lists and the stream show it."""

from collections.abc import Collection
from datetime import UTC, datetime

from msgspec import Struct

from nodemend._client.results import Fault, fault_from
from nodemend._records.status import Status
from nodemend._store import faults, history_service
from nodemend._values import phrases
from nodemend.workers.api.directory import Listed
from nodemend.workers.api.services import Services

ALL_LABELS = "*"


class RunSummary(Struct):
    id: str
    action: str
    state: str
    stage: str | None
    code: str
    reason: str
    summary: str | None
    """Its message in brief: with its first detail, and without the commands that end it. None while it is queued."""
    since: datetime
    """When it came to rest, or else when it was asked for."""


class Node(Struct):
    node: str
    pool: str
    managed: bool
    ready: str | None
    cordoned: bool
    gpus: int
    system_uuid: str | None
    labels: dict[str, str]
    lemon: bool
    faults: list[Fault]
    run: RunSummary | None


def shown_nodes(services: Services, listed: list[Listed], labels: Collection[str]) -> list[Node]:
    """They are the same for every caller who may see them."""
    if not listed:
        return []
    session = services.session
    with session.reaching():
        current = services.live.by_node()
        standing = faults.open_on(session.redis, [one.name for one in listed])
        lemons = {lemon.node for lemon in history_service.lemons(session.redis)}
    return [
        Node(
            *(one.name, one.pool, one.managed, one.ready, one.cordoned, one.gpus, one.system_uuid or None),
            labels=one.labels
            if ALL_LABELS in labels
            else {key: one.labels[key] for key in labels if key in one.labels},
            lemon=one.name in lemons,
            faults=[fault_from(fault, {}) for fault in standing[one.name]],
            run=_summary(current[one.name]) if one.name in current else None,
        )
        for one in listed
    ]


def _summary(status: Status) -> RunSummary:
    """A queued run's message can name other pools' nodes."""
    return RunSummary(
        id=status.id,
        action="verify" if status.verify_only else status.action,
        state=status.state,
        stage=status.stage,
        code=status.code,
        reason=status.reason,
        summary=None if status.state == "queued" else _brief(status),
        since=datetime.fromtimestamp(status.rests_since or status.created, UTC),
    )


def _brief(status: Status) -> str:
    first_line = status.summary or status.message.partition("\n")[0]
    return "; ".join([first_line.partition(phrases.STAYS_CORDONED)[0], *(status.details or ())[:1]])
