"""Runs, each as clients last saw it."""

from collections.abc import Callable, Collection, Sequence

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, delete, insert, select, tuple_

from nodemend._client.results import run_from
from nodemend._history import pages
from nodemend._history.tables import OPEN, runs, spans
from nodemend._records.explanations import explanation
from nodemend._records.questions import Page, Question
from nodemend._records.status import Status, TimelineItem
from nodemend._values.actions import UNDER_WAY, UNKNOWN
from nodemend._values.codes import Code
from nodemend._values.uuids import canonical

_TIMELINE_KEPT = 200
_DECODER = msgspec.json.Decoder(Status)


def store(connection: Connection, statuses: Sequence[Status], pool_of: Callable[[Status], str]) -> None:
    """`pool_of` is for a status that names none, as a skipped one and a released engine's do not."""
    known, rows = find(connection, [status.id for status in statuses]), {}
    for status in statuses:
        merged = _merged(known[status.id], status) if status.id in known else status
        rows[status.id] = row_for(replace(merged, pool=merged.pool or pool_of(merged)))
    remove(connection, known.keys())
    if rows:
        connection.execute(insert(runs), list(rows.values()))


def row_for(status: Status) -> dict[str, object]:
    run = run_from(status, None)
    same = {name: getattr(run, name) for name in ("id", "node", "pool", "action", "state")}
    times = {"changed": run.changed.timestamp(), "ended": status.ended or OPEN}
    return same | times | {"node_uid": status.node_uid, "status": msgspec.json.encode(status).decode()}


def remove(connection: Connection, ids: Collection[str]) -> None:
    if ids:
        connection.execute(delete(runs).where(runs.c.id.in_(ids)))


def find(connection: Connection, ids: Collection[str]) -> dict[str, Status]:
    found = map(_DECODER.decode, connection.scalars(select(runs.c.status).where(runs.c.id.in_(ids))))
    return {status.id: status for status in found}


def ended_among(connection: Connection, ids: Collection[str]) -> set[str]:
    rows = connection.execute(select(runs.c.id, runs.c.ended).where(runs.c.id.in_(ids)))
    return {row.id for row in rows if row.ended != OPEN}


def open_ids(connection: Connection) -> list[str]:
    return list(connection.scalars(select(runs.c.id).where(runs.c.ended == OPEN)))


def lost(status: Status, now: float) -> Status:
    """For a run that Redis and its Node have both forgotten."""
    why = explanation(status.node, f"it was {status.state}, and how it ended fell into a gap in the history")
    state = "failed" if status.state == "failed" else UNKNOWN
    timeline = [*status.timeline, TimelineItem(now, state, status.stage, Code.HISTORY_GAP, *why)]
    ending = {"state": state, "code": Code.HISTORY_GAP, "ended": now, "deadline": None, "timeline": timeline}
    return replace(status, **ending, **why.fields())


def page(connection: Connection, question: Question) -> Page[Status]:
    """Those that have ended or come to rest."""
    wanted = runs.c.state.in_(question.outcomes) if question.outcomes else runs.c.state.not_in(UNDER_WAY)
    query = select(runs).where(wanted)
    if question.system_uuid is not None:
        its = select(spans.c.node, spans.c.node_uid).where(spans.c.machine == canonical(question.system_uuid))
        query = query.where(tuple_(runs.c.node, runs.c.node_uid).in_(its))
    rows, more = pages.page(connection, query, runs.c.changed, question)
    return Page([_DECODER.decode(row.status) for row in rows], more)


def _merged(known: Status, status: Status) -> Status:
    """A Redis that was emptied learns a run anew from its Node, which has no timeline and less of the rest.

    If the Node has forgotten it too, the engine can only guess how it ended, or skip a repeat of its request.
    """
    timeline = status.timeline
    if known.ended and known.state != "skipped" and known.code != Code.HISTORY_GAP:
        guessed = status.state == "skipped" or status.code in (Code.RECORD_REMOVED, Code.NODE_DELETED)
        if guessed or (status.ended and status.state == known.state):
            return known
    if known.state != "skipped":  # the id of a skipped run returns with its fault
        earlier = [item for item in known.timeline if not timeline or item.at < timeline[0].at]
        repeats = earlier and timeline and _step(earlier[-1]) == _step(timeline[0])
        timeline = [*earlier, *timeline[1:]] if repeats else [*earlier, *timeline]
    kept = {name: getattr(status, name) or getattr(known, name) for name in ("pool", "faults", "notes", "steps")}
    return replace(status, timeline=timeline[-_TIMELINE_KEPT:], **kept)


def _step(item: TimelineItem) -> tuple[str, str | None, str]:
    return item.state, item.stage, item.code
