"""Turns each new state of a Node into rows: its machine, its faults, and the spans that the reports add up."""

from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, Row, bindparam, insert, select, update

from nodemend._history.tables import FAULTY, MEMBER, OPEN, faults, machines, nodes, spans
from nodemend._records.journal import FAULT, REBOOT, RECOVERY, RELEASE, VERIFY, NodeState
from nodemend._text import printable
from nodemend._values.uuids import canonical

_BY_HAND = "asked by a person"  # the cause, if no fault is open

# Built once: a large fleet's first states come by the thousand.
_NODE = select(nodes).where(nodes.c.uid == bindparam("key"))
_MACHINE = select(machines).where(machines.c.id == bindparam("key"))
_OPEN_SPANS = select(spans).where(spans.c.node_uid == bindparam("key"), spans.c.ended == OPEN)
_OPEN_FAULTS = select(faults.c.id, faults.c.key).where(faults.c.node_uid == bindparam("uid"), faults.c.ended == OPEN)
_SET_NODE = update(nodes).where(nodes.c.uid == bindparam("row"))
_SET_MACHINE, _SET_SPAN, _SET_FAULT = (
    update(table).where(table.c.id == bindparam("row")) for table in (machines, spans, faults)
)


def present(connection: Connection) -> dict[str, NodeState]:
    """The last state of each Node that has not gone."""
    texts = connection.scalars(select(nodes.c.state).where(~nodes.c.gone))
    return {state.uid: state for state in (msgspec.json.decode(text, type=NodeState) for text in texts)}


def last_change(connection: Connection, uid: str) -> float:
    row = connection.execute(_NODE, {"key": uid}).first()
    return row.changed if row else -1


def apply(connection: Connection, state: NodeState, history_began: float) -> None:
    """The same state twice changes nothing. Time never runs backwards for a node, whatever the clock does."""
    row = connection.execute(_NODE, {"key": state.uid}).first()
    known = msgspec.json.decode(row.state, type=NodeState) if row else None
    now = max(state.at, row.changed if row else history_began)
    earliest = row.changed if row and not row.gone else now  # to which a fault can be dated back
    state = replace(state, gpus=max(state.gpus, known.gpus if known else 0))
    machine = canonical(state.system_uuid) or f"node:{state.uid}"
    _note_machine(connection, machine, state)
    first_new = None
    if state.faults or (known and known.faults):
        first_new = _note_faults(connection, machine, state, earliest, now)
    _note_spans(connection, machine, state, first_new or now)
    values = {"machine": machine, "gone": state.gone, "changed": now, "state": msgspec.json.encode(state).decode()}
    if row:
        connection.execute(_SET_NODE, {"row": state.uid, **values})
    else:
        connection.execute(insert(nodes), {"uid": state.uid, **values})


def _note_machine(connection: Connection, machine: str, state: NodeState) -> None:
    values = {name: getattr(state, name) for name in ("system_uuid", "node", "pool", "gpus")} | {"node_uid": state.uid}
    if (row := connection.execute(_MACHINE, {"key": machine}).first()) is None:
        fresh = {"id": machine, "verified": state.verified_at, "lemon_since": 0, "drained_for": ""}
        connection.execute(insert(machines), values | fresh)
    elif not state.gone:
        connection.execute(_SET_MACHINE, values | {"row": machine, "verified": max(row.verified, state.verified_at)})


def _note_faults(connection: Connection, machine: str, state: NodeState, earliest: float, now: float) -> float | None:
    """Returns when the first of the new ones began."""
    standing = {printable(fault.key): fault for fault in state.faults if not state.gone}
    for row in connection.execute(_OPEN_FAULTS, {"uid": state.uid}).all():
        if standing.pop(row.key, None) is None:
            connection.execute(_SET_FAULT, {"row": row.id, "ended": now})
    where = {"node_uid": state.uid, "machine": machine, "pool": state.pool, "ended": OPEN}
    began = {key: min(max(fault.since, earliest), now) for key, fault in standing.items()}
    for key, fault in standing.items():
        connection.execute(
            insert(faults), where | {"key": key, "cause": fault.cause, "what": fault.what, "began": began[key]}
        )
    return min(began.values(), default=None)


def _note_spans(connection: Connection, machine: str, state: NodeState, at: float) -> None:
    kinds = set() if state.gone else {MEMBER, state.out_for, FAULTY if state.faults else ""} - {""}
    where = {"node_uid": state.uid, "machine": machine, "pool": state.pool, "node": state.node, "gpus": state.gpus}
    for span in connection.execute(_OPEN_SPANS, {"key": state.uid}).all():
        progress = _progress(span, state) if span.kind == FAULT else {}
        if span.kind not in kinds:
            ending = _ending(span, state) if span.kind == FAULT else {}
            connection.execute(_SET_SPAN, {"row": span.id, "ended": at, **progress, **ending})
        elif any(getattr(span, name) != value for name, value in where.items()):
            connection.execute(_SET_SPAN, {"row": span.id, "ended": at})
            carried = {name: value for name, value in span._asdict().items() if name != "id"}
            connection.execute(insert(spans), carried | where | progress | {"began": at})
        elif any(getattr(span, name) != value for name, value in progress.items()):
            connection.execute(_SET_SPAN, {"row": span.id, **progress})
        kinds.discard(span.kind)
    for kind in sorted(kinds):
        span_values = where | {"kind": kind, "began": at, "ended": OPEN, "since": at, "cure": ""}
        repair = {"cause": "", "step": "", "attended": False}
        if kind == FAULT:
            cause = state.faults[0].cause if state.faults else _BY_HAND
            repair = {"cause": cause, "step": state.step, "attended": state.awaits_person or not state.faults}
        connection.execute(insert(spans), span_values | repair)


def _progress(span: Row[Any], state: NodeState) -> dict[str, Any]:
    attended = span.attended or state.awaits_person or state.asked_at >= span.since
    return {"step": state.step or span.step, "attended": attended}


def _ending(span: Row[Any], state: NodeState) -> dict[str, Any]:
    if state.gone:
        step = state.step or span.step
        return {"cure": step if step.startswith("terminate ") else ""}
    cure = state.ended_by if state.ended_at >= span.since else RECOVERY
    if cure == REBOOT:
        cure = span.step or REBOOT
    if cure in (VERIFY, RELEASE):
        return {"cure": cure, "attended": True}
    return {"cure": cure}
