"""The leader's cache of the cluster's Nodes, with their volumes and pods. Only the leader's loop touches it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from cachetools import FIFOCache

from nodemend._decisions import node_records, resources, scope
from nodemend._decisions.admission.fleet_state import FleetState
from nodemend._decisions.hosts import Hosts, spellings
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.resources import Peak
from nodemend._decisions.runs import boots, parking
from nodemend._records import keys
from nodemend._records.base import UnreadableError
from nodemend._records.faults import Fault
from nodemend._records.memory import Event, Memory, Outcome
from nodemend._records.objects import Node
from nodemend._records.run import Boot, Run
from nodemend._store import shared_clock
from nodemend._values.codes import Code
from nodemend.config.settings import Settings
from nodemend.workers.controller.attachments import Attachments
from nodemend.workers.controller.pod_index import PodIndex


@dataclass(frozen=True, slots=True)
class CachedNode:
    node: Node
    run: Run | None
    memory: Memory | None
    error: UnreadableError | None
    managed: bool
    faults: tuple[Fault, ...] = ()
    boot: Boot | None = None  # during a run that notes boots, if the watch has shown the boot ID change
    peak: Peak | None = None
    last_seen: bool = False  # of a Node that a list lacks: it may have changed again before it went
    pool: str = ""  # by its labels

    @property
    def running(self) -> bool:
        return self.run is not None and self.run.state == "running"

    @property
    def verifying(self) -> bool:
        return self.run is not None and self.run.verification is not None

    @property
    def outcomes(self) -> list[Outcome]:
        return self.memory.outcomes if self.memory else []

    @property
    def events(self) -> list[Event]:
        return self.memory.events if self.memory else []


_Change = tuple[CachedNode | None, CachedNode | None]
_ACCEPTED_AS_IT_IS = (Code.RELEASED, Code.REMEDIATION_SUCCEEDED)
_CHANGES_KEPT = 2000  # besides two for each node
_GONE_KEPT = 10_000


class Cache:
    """Watch events, lists and the replies to our own requests arrive in any order, so the higher version wins."""

    def __init__(self, settings: Settings) -> None:
        self.entries: dict[str, CachedNode] = {}
        self.managed = 0
        self.parked: set[str] = set()  # by the engine
        self.to_park: set[str] = set()  # as soon as budget.max_parked has room
        self._managed_by_pool: Counter[str] = Counter()
        self._unhealthy_by_pool: Counter[str] = Counter()
        self.revision = 0  # grows with each change that can matter to the limits
        self.attachments, self.pods = Attachments(), PodIndex()
        self.batches: Counter[str] = Counter()  # the runs that each asks for
        self.unreadable: dict[str, UnreadableError] = {}  # by node
        self._changes: list[_Change] = []
        self._gone: FIFOCache[str, None] = FIFOCache(_GONE_KEPT)  # UIDs
        self._hosts: Hosts | None = None
        self._settings = settings
        self._unhealthy: dict[str, str] = {}  # the pool of each
        self._quarantined: set[str] = set()

    def node(self, name: str) -> Node | None:
        entry = self.entries.get(name)
        return entry.node if entry else None

    def run(self, name: str) -> Run | None:
        entry = self.entries.get(name)
        return entry.run if entry else None

    def records(self, name: str) -> tuple[Run | None, list[Outcome]]:
        entry = self.entries.get(name)
        return (entry.run, entry.outcomes) if entry else (None, [])

    def hosts(self) -> Hosts:
        self._hosts = self._hosts or Hosts(entry.node for entry in self.entries.values())
        return self._hosts

    def update(self, node: Node, gone: bool = False, *, listed: bool = False) -> None:
        if node.uid in self._gone:  # the answer to a read has come after the Node's deletion
            return
        old = self.entries.get(node.name)
        if old and (old.node.version > node.version or (old.node.version == node.version and not gone)):
            return
        if old and old.node.uid != node.uid:
            self._remove(node.name, listed=listed)
            old = None
        new = self._read(node)
        self._put(node.name, _following(old, new, listed=listed) if old else new)
        if gone:
            self._put(node.name, None)

    def replace_all(self, nodes: list[Node], version: int) -> None:
        listed = {node.name for node in nodes}
        for name, entry in list(self.entries.items()):
            if name not in listed and entry.node.version <= version:
                self._remove(name, listed=True)
        for node in nodes:
            self._gone.pop(node.uid, None)  # etcd may have been restored
            self.update(node, listed=True)

    def take_changes(self) -> list[_Change]:
        """Each node's entry before and after, for the changes since the last call."""
        changes, self._changes = self._changes, []
        return changes

    def fleet_state(self, drafts: Mapping[str, NodePatch]) -> FleetState:
        """As it will be once the drafts are written, so that a storm's own faults count toward the breaker."""
        unhealthy, quarantined = self._unhealthy_by_pool.copy(), len(self._quarantined)
        for name, patch in drafts.items():
            if name in self.entries:
                unhealthy[self.entries[name].pool] += self._is_unhealthy(patch) - (name in self._unhealthy)
            quarantined += scope.quarantined(patch.run) - (name in self._quarantined)
        return FleetState(
            self._settings,
            shared_clock.now(),
            self.managed,
            unhealthy.total(),
            quarantined,
            state_of=self._state_of,
            managed_by_pool=self._managed_by_pool,
            unhealthy_by_pool=unhealthy,
        )

    def will_park(self, entry: CachedNode) -> bool:
        """Whether this version of a Node is one that the engine parks, or has parked since."""
        if not parking.due(entry.run, entry.faults):
            return False
        return entry.node.name in self.parked or len(self.parked) < self.fleet_state({}).max_parked

    def pretend(self, patch: NodePatch) -> None:
        """Count a draft that will not be written."""
        self._count_unhealthy(patch.node.name, self._is_unhealthy(patch))

    def _count_unhealthy(self, name: str, unhealthy: bool) -> None:
        if name in self._unhealthy:
            self._unhealthy_by_pool[self._unhealthy.pop(name)] -= 1
        if unhealthy:
            pool = self._unhealthy[name] = self.entries[name].pool
            self._unhealthy_by_pool[pool] += 1

    def _is_unhealthy(self, patch: NodePatch) -> bool:
        entry = self.entries.get(patch.node.name)
        return bool(entry and entry.managed) and scope.unhealthy(patch.node, patch.run, patch.faults.values())

    def _state_of(self, name: str) -> str:
        entry = self.entries.get(name)
        if entry and entry.error:
            return "failed"
        if entry and entry.run:
            return entry.run.state
        return "running"

    def _remove(self, name: str, *, listed: bool) -> None:
        self.entries[name] = replace(self.entries[name], last_seen=listed)
        self._put(name, None)

    def _put(self, name: str, new: CachedNode | None) -> None:
        old = self.entries.pop(name, None)
        if old and not new:
            self._gone[old.node.uid] = None
        self.unreadable.pop(name, None)
        if new and new.error:
            self.unreadable[name] = new.error
        if self._hosts and not (old and new and spellings(old.node) == spellings(new.node)):
            self._hosts = None
        if new:
            self.entries[name] = new
        self._count(old, -1)
        self._count(new, 1)
        unhealthy = bool(new and new.managed and scope.unhealthy(new.node, new.run, new.faults))
        if _standing(old) != _standing(new) or unhealthy != (name in self._unhealthy):
            self.revision += 1
        self._count_unhealthy(name, unhealthy)
        _include(self.parked, name, parking.by_engine(new.run if new else None))
        _include(self.to_park, name, bool(new and parking.due(new.run, new.faults)))
        _include(self._quarantined, name, scope.quarantined(new.run if new else None))
        self._changes.append((old, new))
        if len(self._changes) > 2 * len(self.entries) + _CHANGES_KEPT:  # nobody takes them while Redis is away
            self._changes = _merged(self._changes)

    def _count(self, entry: CachedNode | None, change: int) -> None:
        if entry and entry.managed:
            self.managed += change
            self._managed_by_pool[entry.pool] += change
        run = entry.run.underlying if entry and entry.run else None
        for batch in filter(None, {run.batch, *(run.batched.asks if run.batched else ())}) if run else ():
            self.batches[batch] += change
            if not self.batches[batch]:
                del self.batches[batch]

    def _read(self, node: Node) -> CachedNode:
        managed = scope.exclusion(node, self._settings) is None
        pool = self._settings.pool_for(node.labels)
        try:
            memory = node_records.read_memory(node) if keys.MEMORY in node.annotations else None
            faults = tuple(node_records.read_faults(node))
            return CachedNode(node, node_records.read_run(node), memory, None, managed, faults, pool=pool)
        except UnreadableError as error:
            return CachedNode(node, None, None, error.with_traceback(None), managed, pool=pool)


def _following(old: CachedNode, new: CachedNode, *, listed: bool) -> CachedNode:
    """With what only shows between two versions of a Node."""
    now, boot = shared_clock.now(), old.boot
    if not (new.run and (new.run.signal or new.run.boot)):
        boot = None
    elif new.node.booted_since(old.node.boot_id) and not listed:
        boot = boots.observed(old.node, new.node, now)
    peak = resources.peak_after(old.node, new.node, old.peak, now)
    if old.run and not new.run and new.outcomes and new.outcomes[-1].code in _ACCEPTED_AS_IT_IS:
        peak = None
    return replace(new, boot=boot, peak=peak) if boot or peak else new


def _merged(changes: list[_Change]) -> list[_Change]:
    """One change for each Node."""
    first: dict[str, CachedNode | None] = {}
    last: dict[str, CachedNode] = {}
    gone = set()
    for old, new in changes:
        entry = new or old
        assert entry is not None
        first.setdefault(entry.node.uid, old)
        last[entry.node.uid] = entry
        if new is None:
            gone.add(entry.node.uid)
    merged: list[_Change] = []
    for uid, entry in last.items():
        if uid not in gone:
            merged.append((first[uid], entry))
        elif first[uid] or entry.run:
            merged.append((entry, None))
    return merged


def _standing(entry: CachedNode | None) -> object:
    return entry and (entry.managed, entry.pool, entry.error is None, entry.run and (entry.run.state, entry.run.cordon))


def _include(names: set[str], name: str, wanted: bool) -> None:
    if wanted:
        names.add(name)
    else:
        names.discard(name)
