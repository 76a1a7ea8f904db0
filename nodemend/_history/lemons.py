"""Which machines keep failing."""

from datetime import UTC, datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select, update

from nodemend._history.tables import FAULTY, machines, nodes, spans
from nodemend._records.reports import Lemon
from nodemend._values.digests import digest
from nodemend.config.history import Lemons


class Found(NamedTuple):
    lemon: Lemon
    machine: str
    present: bool  # it has a Node
    told: bool  # that it is a lemon
    drain_key: str  # another for each Node and each further episode
    drained: bool


def find(connection: Connection, rule: Lemons, now: float) -> list[Found]:
    """The worst first."""
    start = now - rule.within
    counted = (
        select(spans.c.machine, func.count().label("episodes"), func.max(spans.c.began).label("latest"))
        .join(machines, machines.c.id == spans.c.machine)
        .where(spans.c.kind == FAULTY, spans.c.ended > start, spans.c.began > start, spans.c.began <= now)
        .where(spans.c.began == spans.c.since, spans.c.began >= machines.c.verified)
        .group_by(spans.c.machine)
        .having(func.count() >= rule.faults)
        .subquery()
    )
    query = (
        select(machines, counted.c.episodes, counted.c.latest, nodes.c.gone, nodes.c.machine)
        .join(counted, counted.c.machine == machines.c.id)
        .join(nodes, nodes.c.uid == machines.c.node_uid)
        .order_by(counted.c.episodes.desc(), machines.c.node)
    )
    found = []
    for row in connection.execute(query):
        told = row.lemon_since > 0 and row.lemon_since >= row.verified
        since = datetime.fromtimestamp(row.lemon_since if told else row.latest, UTC)
        uuid, key = row.system_uuid or None, digest(row.id, row.node_uid, row.latest)
        lemon = Lemon(node=row.node, system_uuid=uuid, pool=row.pool, episodes=row.episodes, since=since)
        present = not row.gone and row.machine == row.id
        found.append(Found(lemon, row.id, present, told, key, row.drained_for == key))
    return found


def note_told(connection: Connection, found: list[Found]) -> None:
    """A machine that is no longer among them is news when it next is."""
    marked = set(connection.scalars(select(machines.c.id).where(machines.c.lemon_since > 0)))
    changes = dict.fromkeys(marked - {one.machine for one in found}, 0.0)
    changes |= {one.machine: one.lemon.since.timestamp() for one in found if not one.told}
    for machine, since in changes.items():
        connection.execute(update(machines).where(machines.c.id == machine).values(lemon_since=since))


def note_drained(connection: Connection, found: Found) -> None:
    connection.execute(update(machines).where(machines.c.id == found.machine).values(drained_for=found.drain_key))
