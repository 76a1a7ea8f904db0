"""Who holds the places of each limit: the fleet's, a label's, a pool's, a batch's and the control plane's."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from nodemend._decisions.admission.fleet_state import FleetState, QueueReason
from nodemend._decisions.rolls.membership import options_of
from nodemend._records.ledger import Place
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._text import count, some
from nodemend._values import phrases
from nodemend._values.codes import Code

_AT_REST = {"failed", "held", "lost"}


class Group(NamedTuple):
    """Nodes that share a limit. An empty key stands for the whole fleet."""

    code: Code
    key: str = ""
    value: str | None = None

    @property
    def name(self) -> str:
        return repr((self.code.value, self.key, self.value))


_ALL, _CONTROL_PLANE = Group(Code.BUDGET_FULL), Group(Code.CONTROL_PLANE_BUSY)


class Occupancy:
    def __init__(self, fleet_state: FleetState, places: Mapping[str, Place]) -> None:
        self._fleet_state = fleet_state
        self._per_label = {key: fleet_state.allowed(n) for key, n in fleet_state.settings.budget.per_label.items()}
        pools = fleet_state.pools.values()
        self._per_pool = {pool.name: pool.max_concurrent for pool in pools if pool.max_concurrent is not None}
        self._per_batch: dict[str, int] = {}
        self._taken: dict[Group, dict[str, Place]] = defaultdict(dict)
        self._reasons: dict[Group, QueueReason] = {}
        for uid, place in places.items():
            self.take(uid, place)

    def take(self, uid: str, place: Place) -> None:
        for group in (
            *self._groups(place.labels, place.control_plane, place.pool),
            Group(Code.BATCH_FULL, place.batch),
        ):
            self._taken[group][uid] = place
        self._reasons.clear()

    def full(self, node: Node, run: Run) -> list[Group]:
        """The limits that have no room for it. A place that it has counts, unless that was for another batch."""
        groups = self._groups(node.labels, node.control_plane, run.pool)
        if node.uid in self._taken[_ALL]:
            groups = []
        batch = Group(Code.BATCH_FULL, run.batch)
        if (most := options_of(run).max_concurrent) and run.state == "queued" and node.uid not in self._taken[batch]:
            self._per_batch[run.batch] = most
            groups.insert(0, batch)
        return [group for group in groups if len(self._taken[group]) >= self._size(group)]

    def in_the_way(self, full: Collection[Group], candidates: Iterable[str]) -> list[str]:
        """Of these Node UIDs, a few whose places would make room in all those limits; none if they cannot."""
        excess = {group: len(self._taken[group]) - self._size(group) + 1 for group in full}
        chosen = []
        for uid in sorted(candidates, key=lambda uid: -sum(uid in self._taken[group] for group in full)):
            if freed := [group for group in full if uid in self._taken[group] and excess[group] > 0]:
                chosen.append(uid)
                excess |= {group: excess[group] - 1 for group in freed}
        return [] if any(excess.values()) else chosen

    def reason(self, group: Group) -> QueueReason:
        if group not in self._reasons:
            self._reasons[group] = self._explain(group)
        return self._reasons[group]

    def _explain(self, group: Group) -> QueueReason:
        size, holders = self._size(group), self._taken[group].values()
        where = f"without the label {group.key}" if group.value is None else f"with {group.key}={group.value}"
        why = {
            Code.BUDGET_FULL: f"budget.max_concurrent allows {count(size, 'node')}",
            Code.GROUP_FULL: f"budget.per_label allows {count(size, 'node')} {where}",
            Code.POOL_FULL: f"the pool {group.key} allows {count(size, 'node')}",
            Code.BATCH_FULL: f"its batch allows {count(size, 'node')}",
            Code.CONTROL_PLANE_BUSY: "control-plane nodes go one",
        }[group.code]
        if not size:
            return QueueReason(
                group.code, group.name, f"{why} at a time, so it admits nothing", size, needs_a_person=True
            )
        names = some(map(self._describe, holders), 5)
        states, then = set(map(self._fleet_state.state_at, holders)), "starts when a place is free"
        if states == {"lost"}:
            then = "starts after a `release` there"
        elif states <= _AT_REST:
            then = "starts after a `retry`, `park` or `release` there"
        return QueueReason(
            group.code,
            group.name,
            f"{why}{phrases.PLACES_TAKEN}{names}; {then}",
            size,
            needs_a_person=states <= _AT_REST,
        )

    def _groups(self, labels: Mapping[str, str], control_plane: bool, pool: str) -> list[Group]:
        groups = [_ALL, *(Group(Code.GROUP_FULL, key, labels.get(key)) for key in self._per_label)]
        if pool in self._per_pool:
            groups.append(Group(Code.POOL_FULL, pool))
        if control_plane:
            groups.append(_CONTROL_PLANE)
        return groups

    def _size(self, group: Group) -> int:
        if group == _ALL:
            return self._fleet_state.capacity
        if group == _CONTROL_PLANE:
            return 1
        if group.code == Code.POOL_FULL:
            return self._per_pool[group.key]
        if group.code == Code.BATCH_FULL:
            return self._per_batch[group.key]
        return self._per_label[group.key]

    def _describe(self, place: Place) -> str:
        notes = {"terminated": " (terminated, not yet replaced)"}
        notes |= {state: f" ({state})" for state in _AT_REST}
        return place.node + notes.get(self._fleet_state.state_at(place), "")
