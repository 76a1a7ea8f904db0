"""Which of the waiting runs start, and what holds each of the others."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, cached_property, partial
from typing import NamedTuple, Self

from nodemend._decisions.admission.places import place_for
from nodemend._records.ledger import Ledger, Place
from nodemend._records.objects import Node
from nodemend._records.reports import Pool
from nodemend._records.run import Run
from nodemend._text import clock, count, some
from nodemend._values.codes import Code
from nodemend._values.quantities import nodes_allowed
from nodemend.config.pools import PoolBudget
from nodemend.config.settings import Settings
from nodemend.config.windows import next_opening


class QueueReason(NamedTuple):
    """Why a run waits. Runs that the same limit holds share one."""

    code: Code
    limit: str
    why: str
    budget_size: int | None = None  # if the limit is a budget

    def same_limit(self, other: Self) -> bool:
        return (self.code, self.limit, self.budget_size) == (other.code, other.limit, other.budget_size)


@dataclass(frozen=True)
class FleetState:
    settings: Settings
    now: float
    managed: int
    unhealthy: int = 0
    quarantined: int = 0
    leader: str = ""
    ledger_problem: str = ""  # why no place can be reserved
    state_of: Callable[[str], str] = lambda _: "running"  # of the run on a node, by its name
    managed_by_pool: Mapping[str, int] = field(default_factory=dict)
    unhealthy_by_pool: Mapping[str, int] = field(default_factory=dict)

    def allowed(self, limit: str) -> int:
        return nodes_allowed(limit, self.managed)

    @cached_property
    def capacity(self) -> int:
        return min(map(self.allowed, self.settings.budget.max_concurrent))

    @property
    def max_parked(self) -> int:
        return self.allowed(self.settings.budget.max_parked)

    @cached_property
    def breaker_open(self) -> bool:
        return self.unhealthy > self.allowed(self.settings.budget.max_unhealthy)

    @cached_property
    def window_opens(self) -> datetime | None:
        return next_opening(self.settings.windows, self.now)

    def pool(self, name: str, places: Iterable[Place] = ()) -> Pool:
        written, managed = self.settings.pool(name), self.managed_by_pool.get(name, 0)
        budget, unhealthy = written.budget if written else PoolBudget(), self.unhealthy_by_pool.get(name, 0)
        most = None if budget.max_unhealthy is None else nodes_allowed(budget.max_unhealthy, managed)
        return Pool(
            name=name,
            managed=managed,
            places=sum(place.pool == name for place in places),
            max_concurrent=min((nodes_allowed(limit, managed) for limit in budget.max_concurrent), default=None),
            unhealthy=unhealthy,
            max_unhealthy=most,
            breaker_open=most is not None and unhealthy > most,
            window_opens=next_opening(self.settings.windows_of(name), self.now),
        )

    @cached_property
    def pools(self) -> dict[str, Pool]:
        return {name: self.pool(name) for name in self.settings.pool_names()}

    def state_at(self, place: Place) -> str:
        if place.terminated:
            return "terminated"
        return "lost" if place.lost else self.state_of(place.node)


@dataclass
class Admission:
    places: dict[str, Place]
    admitted: list[str] = field(default_factory=list)  # node names
    held: dict[str, QueueReason] = field(default_factory=dict)  # by node name
    order: list[str] = field(default_factory=list)  # every waiting node, the first in line first
    quarantine: list[str] = field(default_factory=list)  # held nodes to cordon meanwhile


class _Group(NamedTuple):
    """Nodes that share a limit. An empty key stands for the whole fleet."""

    code: Code
    key: str = ""
    value: str | None = None

    @property
    def name(self) -> str:
        return repr((self.code.value, self.key, self.value))


_ALL, _CONTROL_PLANE = _Group(Code.BUDGET_FULL), _Group(Code.CONTROL_PLANE_BUSY)


def rank(run: Run) -> tuple[bool, bool, bool, float]:
    """Runs that claim a place which the ledger lacks come first, since their nodes are already out of service. Then
    fences, faults and planned work, each in order of arrival."""
    return not run.has_place, not run.fencing, run.planned, run.created


def admit(waiting: Iterable[tuple[Node, Run]], ledger: Ledger, fleet_state: FleetState) -> Admission:
    """By rank. A run that is held never holds up one behind it."""
    result, occupancy = Admission(dict(ledger.places)), _Occupancy(fleet_state, ledger.places)
    stops_for = cache(partial(_stops, ledger, fleet_state))
    room = fleet_state.allowed(fleet_state.settings.budget.max_quarantined) - fleet_state.quarantined
    full: dict[str, _Group] = {}
    for node, run in sorted(waiting, key=lambda pair: rank(pair[1])):
        result.order.append(node.name)
        stops = stops_for(run.pool)
        if stop := _stop_for(run, stops):
            result.held[node.name] = stop
        elif node.uid not in ledger.places and (group := occupancy.full(node, run.pool)):
            full[node.name] = group
        else:
            place = _place(node, run, ledger, fleet_state)
            result.admitted.append(node.name)
            result.places[node.uid] = place
            occupancy.take(node.uid, place)
            continue
        faulty = run.state == "queued" and not run.planned and not (run.has_place and run.cordon) and not node.cordoned
        if faulty and len(result.quarantine) < room and not stops.keys() & {Code.PAUSED, Code.BREAKER_OPEN}:
            result.quarantine.append(node.name)
    reasons = {group: occupancy.reason(group) for group in set(full.values())}
    result.held |= {name: reasons[group] for name, group in full.items()}
    return result


def _place(node: Node, run: Run, ledger: Ledger, fleet_state: FleetState) -> Place:
    """One that this leader has reserved for this very version of the Node needs no second write."""
    old, leader = ledger.places.get(node.uid), fleet_state.leader
    if old and (old.by, old.run, old.node_version, old.lost) == (leader, run.id, node.version, None):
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


class _Occupancy:
    def __init__(self, fleet_state: FleetState, places: Mapping[str, Place]) -> None:
        self._fleet_state = fleet_state
        self._per_label = {key: fleet_state.allowed(n) for key, n in fleet_state.settings.budget.per_label.items()}
        pools = fleet_state.pools.values()
        self._per_pool = {pool.name: pool.max_concurrent for pool in pools if pool.max_concurrent is not None}
        self._taken: dict[_Group, dict[str, Place]] = defaultdict(dict)
        for uid, place in places.items():
            self.take(uid, place)

    def take(self, uid: str, place: Place) -> None:
        for group in self._groups(place.labels, place.control_plane, place.pool):
            self._taken[group][uid] = place

    def full(self, node: Node, pool: str) -> _Group | None:
        groups = self._groups(node.labels, node.control_plane, pool)
        return next((group for group in groups if len(self._taken[group]) >= self._size(group)), None)

    def reason(self, group: _Group) -> QueueReason:
        size, holders = self._size(group), self._taken[group].values()
        where = f"without the label {group.key}" if group.value is None else f"with {group.key}={group.value}"
        why = {
            Code.BUDGET_FULL: f"budget.max_concurrent allows {count(size, 'node')} at a time",
            Code.GROUP_FULL: f"budget.per_label allows {count(size, 'node')} {where} at a time",
            Code.POOL_FULL: f"the pool {group.key} allows {count(size, 'node')} at a time",
            Code.CONTROL_PLANE_BUSY: "control-plane nodes go one at a time",
        }[group.code]
        if not size:
            return QueueReason(group.code, group.name, f"{why}, so it admits nothing", size)
        names = some(map(self._describe, holders), 5)
        states, then = set(map(self._fleet_state.state_at, holders)), "starts when a place is free"
        if states == {"lost"}:
            then = "starts after a `release` there"
        elif states <= {"failed", "held", "lost"}:
            then = "starts after a `retry`, `park` or `release` there"
        return QueueReason(group.code, group.name, f"{why}, now {names}; {then}", size)

    def _groups(self, labels: Mapping[str, str], control_plane: bool, pool: str) -> list[_Group]:
        groups = [_ALL, *(_Group(Code.GROUP_FULL, key, labels.get(key)) for key in self._per_label)]
        if pool in self._per_pool:
            groups.append(_Group(Code.POOL_FULL, pool))
        if control_plane:
            groups.append(_CONTROL_PLANE)
        return groups

    def _size(self, group: _Group) -> int:
        if group == _ALL:
            return self._fleet_state.capacity
        if group == _CONTROL_PLANE:
            return 1
        if group.code == Code.POOL_FULL:
            return self._per_pool[group.key]
        return self._per_label[group.key]

    def _describe(self, place: Place) -> str:
        notes = {"terminated": " (terminated, not yet replaced)"}
        notes |= {state: f" ({state})" for state in ("failed", "held", "lost")}
        return place.node + notes.get(self._fleet_state.state_at(place), "")
