"""Which of the waiting runs start, and what holds each of the others."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, partial

from nodemend._decisions.admission.fleet_state import FleetState, QueueReason, Turn
from nodemend._decisions.admission.occupancy import Group, Occupancy
from nodemend._decisions.admission.places import place_for
from nodemend._decisions.rolls import canaries
from nodemend._decisions.rolls.membership import less_is_asked_too, options_of, roll_of
from nodemend._records.ledger import Ledger, Place
from nodemend._records.objects import Node
from nodemend._records.rolls import Progress
from nodemend._records.run import Run
from nodemend._text import clock, count
from nodemend._values.codes import Code

_NOT_BEGUN = Progress()


@dataclass
class Admission:
    places: dict[str, Place]
    batches: dict[str, Progress] = field(default_factory=dict)
    admitted: list[str] = field(default_factory=list)  # node names
    queue_reasons: dict[str, QueueReason] = field(default_factory=dict)  # by node name
    order: list[str] = field(default_factory=list)  # every waiting node, the first in line first
    quarantine: list[str] = field(default_factory=list)  # held nodes to cordon meanwhile
    requeue: dict[str, str] = field(default_factory=dict)  # nodes whose runs give way, each with the faulty node


def rank(run: Run, turn: Turn | None = None) -> tuple[bool, bool, bool, Turn]:
    """Runs that claim a place which the ledger lacks come first, since their nodes are already out of service. Then
    fences, faults and planned work, each in order of arrival; a roll's nodes change places among themselves."""
    return not run.has_place, not run.fencing, run.planned, turn or (run.created, sys.maxsize)


def admit(waiting: Iterable[tuple[Node, Run]], ledger: Ledger, fleet_state: FleetState) -> Admission:
    """By rank. A run that is held never holds up one behind it."""
    result, occupancy = Admission(dict(ledger.places), dict(ledger.batches)), Occupancy(fleet_state, ledger.places)
    stops_for = cache(partial(_stops, ledger, fleet_state))
    room = fleet_state.allowed(fleet_state.settings.budget.max_quarantined) - fleet_state.quarantined
    full: dict[str, Group] = {}
    for node, run in sorted(waiting, key=lambda pair: rank(pair[1], fleet_state.turns.get(pair[0].name))):
        result.order.append(node.name)
        stops = stops_for(run.pool)
        obstacle = _stop_for(run, stops) or _obstacle(node, run, result, occupancy, fleet_state)
        if obstacle is None:
            _reserve(node, run, result, _place(node, run, ledger, fleet_state))
            occupancy.take(node.uid, result.places[node.uid])
            continue
        if isinstance(obstacle, QueueReason):
            result.queue_reasons[node.name] = obstacle
        else:
            full[node.name] = obstacle[0]
        room_left = len(result.quarantine) < room and not stops.keys() & {Code.PAUSED, Code.BREAKER_OPEN}
        if room_left and _wants_a_cordon(node, run):
            result.quarantine.append(node.name)
    reasons = {group: occupancy.reason(group) for group in set(full.values())}
    result.queue_reasons |= {name: reasons[group] for name, group in full.items()}
    return result


def _obstacle(
    node: Node, run: Run, result: Admission, occupancy: Occupancy, fleet_state: FleetState
) -> QueueReason | list[Group] | None:
    """What holds a run that no pause, breaker or window does: its roll, or limits that are full."""
    full = occupancy.full(node, run)
    if run.state != "queued":
        return full or None
    if not roll_of(run):
        if full and (run.fencing or not run.planned):
            _make_way(node, full, result, occupancy, fleet_state)
        return full or None
    if _is_canary(run, result):
        progress = result.batches.get(run.batch, _NOT_BEGUN)
        if of_its_roll := canaries.queue_reason(node.name, run.batch, progress, options_of(run).canary):
            return of_its_roll
    if not full:
        return fleet_state.roll_reason(node, run)
    if options_of(run).idle_until and not occupancy.reason(full[0]).needs_a_person:
        of_its_roll = fleet_state.roll_reason(node, run)
        if of_its_roll and of_its_roll.code == Code.AWAITING_IDLE:
            return of_its_roll
    return full


def _make_way(node: Node, full: list[Group], result: Admission, occupancy: Occupancy, fleet_state: FleetState) -> None:
    """A fault never waits behind planned work that only waits for pods. That keeps its place until it is undone."""
    places = result.places
    unpromised = (uid for uid in fleet_state.blocked if uid in places and places[uid].node not in result.requeue)
    result.requeue |= {places[uid].node: node.name for uid in occupancy.in_the_way(full, unpromised)}


def _is_canary(run: Run, result: Admission) -> bool:
    """Or would be, if it started now."""
    wanted = options_of(run).canary
    return bool(wanted) and not canaries.have_passed(result.batches.get(run.batch, _NOT_BEGUN), wanted)


def _reserve(node: Node, run: Run, result: Admission, place: Place) -> None:
    result.admitted.append(node.name)
    result.places[node.uid] = place
    if run.batch:
        progress = result.batches.setdefault(run.batch, _NOT_BEGUN)
        if _is_canary(run, result):
            named = {"canaries": progress.canaries | {node.name: "open"}, "action": run.action}
            result.batches[run.batch] = progress.model_copy(update=named)


def _wants_a_cordon(node: Node, run: Run) -> bool:
    """While it queues: for a fault, or for a request that joined a run which may wait for days."""
    if run.state != "queued" or node.cordoned or (run.has_place and run.cordon):
        return False
    options = options_of(run)
    return not run.planned or (bool(options.canary or options.idle_until) and less_is_asked_too(run))


def _place(node: Node, run: Run, ledger: Ledger, fleet_state: FleetState) -> Place:
    """One that this leader has reserved for this very version of the Node needs no second write."""
    old, leader = ledger.places.get(node.uid), fleet_state.leader
    if (
        old
        and (old.by, old.run, old.node_version, old.lost) == (leader, run.id, node.version, None)
        and run.batch in ("", old.batch)
    ):
        return old
    return place_for(node, run, fleet_state.settings.budget.per_label, leader, fleet_state.now, old)


def _stops(ledger: Ledger, fleet_state: FleetState, pool_name: str) -> dict[Code, QueueReason]:
    stops, pool = [], fleet_state.pools.get(pool_name)
    if problem := fleet_state.ledger_problem:
        stops.append(QueueReason(Code.LEDGER_UNAVAILABLE, "ledger", f"the budget's ledger is out of reach: {problem}"))
    if ledger.paused:
        stops.append(QueueReason(Code.PAUSED, "pause", f"{ledger.paused}; starts after `nodemend resume`"))
    if breaker := open_breaker(fleet_state, pool_name):
        stops.append(breaker)
    if opens := pool.window_opens if pool else fleet_state.window_opens:
        utc = clock(opens.timestamp(), fleet_state.now)
        when = f"{opens:%a %H:%M} {opens.tzinfo} ({utc})" if opens.utcoffset() else f"{opens:%a} at {utc}"
        limit, whose = (f"windows {pool.name}", f" for the pool {pool.name}") if pool else ("windows", "")
        stops.append(QueueReason(Code.OUTSIDE_WINDOW, limit, f"no window is open{whose}; the next opens {when}"))
    return {stop.code: stop for stop in stops}


def open_breaker(fleet_state: FleetState, pool_name: str) -> QueueReason | None:
    """The fleet's, or else the pool's."""
    if fleet_state.breaker_open:
        most = fleet_state.allowed(fleet_state.settings.budget.max_unhealthy)
        why = f"the breaker is open: {fleet_state.unhealthy} of {count(fleet_state.managed, 'node')} are unhealthy"
        return QueueReason(Code.BREAKER_OPEN, "breaker", f"{why}, and budget.max_unhealthy allows {most}")
    if (pool := fleet_state.pools.get(pool_name)) and pool.breaker_open:
        why = f"the breaker of the pool {pool.name} is open: {pool.unhealthy} of {count(pool.managed, 'node')} are "
        why += f"unhealthy, and its budget.max_unhealthy allows {pool.max_unhealthy}"
        return QueueReason(Code.BREAKER_OPEN, f"breaker {pool.name}", why)
    return None


def _stop_for(run: Run, stops: Mapping[Code, QueueReason]) -> QueueReason | None:
    if run.state != "queued" or not stops:
        return stops.get(Code.LEDGER_UNAVAILABLE)
    applies = {
        Code.LEDGER_UNAVAILABLE: True,
        Code.PAUSED: True,
        Code.BREAKER_OPEN: run.automatic,
        Code.OUTSIDE_WINDOW: run.in_window and run.action != "cordon" and not run.fencing,
    }
    return next((stop for code, stop in stops.items() if applies[code]), None)
