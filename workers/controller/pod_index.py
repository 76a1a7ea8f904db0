"""A summary of every pod that is on a node or in a gang, for the order of rolls. Only the leader's loop touches it."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from nodemend._decisions.rolls.gangs import GangId
from nodemend._decisions.rolls.pods import PodSummary, sized
from nodemend._records.reports import Gang

_UNSCHEDULED = ""  # in place of a node's name
_EVICTIONS_KEPT = 10_000


class Eviction(NamedTuple):
    """Of a gang's pod, with the gang as it was just before."""

    node: str
    gang: GangId
    size: Gang
    nodes: frozenset[str]


class PodIndex:
    def __init__(self) -> None:
        self.in_step = True  # with the cluster
        self.being_listed = False  # for the first time, and worth awaiting
        self._by_node: dict[str, dict[str, PodSummary]] = {}
        self._by_gang: dict[GangId, dict[str, PodSummary]] = {}  # without those that are leaving
        self._sizes: dict[GangId, Gang] = {}
        self._changed: set[str] | None = set()
        self._evictions: dict[GangId, Eviction] = {}

    def replace_all(self, pods: Iterable[PodSummary]) -> None:
        self._by_node, self._by_gang, self._sizes, self._changed = {}, {}, {}, None
        for pod in pods:
            self._add(pod)

    def update(self, pod: PodSummary, gone: bool = False) -> None:
        old = self._by_node.get(pod.node, {}).get(pod.name) or self._by_node.get(_UNSCHEDULED, {}).get(pod.name)
        if old == pod and not gone:
            return
        if old and old.gang and pod.evicted and not (old.evicted or old.leaving):
            self._note_eviction(pod.node, old.gang)
        if old:
            self._remove(old)
        if not gone:
            self._add(pod)

    def on(self, node: str) -> Collection[PodSummary]:
        return self._by_node.get(node, {}).values()

    def unscheduled(self) -> Collection[PodSummary]:
        """Only those of gangs are kept."""
        return self.on(_UNSCHEDULED)

    def nodes_of(self, gang: GangId) -> frozenset[str]:
        return frozenset(pod.node for pod in self._by_gang.get(gang, {}).values() if pod.node)

    def size(self, gang: GangId) -> Gang:
        if gang not in self._by_gang:
            return sized(gang, ())
        if gang not in self._sizes:
            self._sizes[gang] = sized(gang, self._by_gang[gang].values())
        return self._sizes[gang]

    def snapshot(self) -> dict[str, tuple[PodSummary, ...]]:
        """By node, for another thread."""
        return {node: tuple(pods.values()) for node, pods in self._by_node.items()}

    def take_changed(self) -> set[str] | None:
        """The nodes whose pods have changed since the last call; None for all."""
        changed, self._changed = self._changed, set()
        return changed

    def take_evictions(self) -> Collection[Eviction]:
        evictions, self._evictions = self._evictions, {}
        return evictions.values()

    def _note_eviction(self, node: str, gang: GangId) -> None:
        if gang not in self._evictions and len(self._evictions) < _EVICTIONS_KEPT:
            self._evictions[gang] = Eviction(node, gang, self.size(gang), self.nodes_of(gang))

    def _add(self, pod: PodSummary) -> None:
        if not (pod.node or pod.gang) or (pod.stays and pod.leaving):
            return
        self._by_node.setdefault(pod.node, {})[pod.name] = pod
        if pod.gang and not pod.leaving:
            self._by_gang.setdefault(pod.gang, {})[pod.name] = pod
        self._touch(pod)

    def _remove(self, pod: PodSummary) -> None:
        del self._by_node[pod.node][pod.name]
        if not self._by_node[pod.node]:
            del self._by_node[pod.node]
        if pod.gang and not pod.leaving:
            del self._by_gang[pod.gang][pod.name]
            if not self._by_gang[pod.gang]:
                del self._by_gang[pod.gang]
        self._touch(pod)

    def _touch(self, pod: PodSummary) -> None:
        if pod.gang:
            self._sizes.pop(pod.gang, None)
        if self._changed is not None:
            self._changed.add(pod.node)
