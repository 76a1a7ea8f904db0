"""The leader's cache of the cluster's Nodes and their volumes. Only the leader's loop touches it."""

from collections.abc import Mapping
from dataclasses import dataclass

from nodemend._decisions import node_records, scope
from nodemend._decisions.admission.limits import FleetState
from nodemend._decisions.node_patch import NodePatch
from nodemend._records import keys
from nodemend._records.base import UnreadableError
from nodemend._records.faults import Fault
from nodemend._records.memory import Event, Memory, Outcome
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._store import shared_clock
from nodemend.config.settings import Settings
from nodemend.workers.controller.attachments import Attachments


@dataclass(frozen=True, slots=True)
class CachedNode:
    node: Node
    run: Run | None
    memory: Memory | None
    error: UnreadableError | None
    managed: bool
    faults: tuple[Fault, ...] = ()

    @property
    def running(self) -> bool:
        return self.run is not None and self.run.state == "running"

    @property
    def outcomes(self) -> list[Outcome]:
        return self.memory.outcomes if self.memory else []

    @property
    def events(self) -> list[Event]:
        return self.memory.events if self.memory else []


class Cache:
    """Watch events, lists and the replies to our own requests arrive in any order, so the higher version wins."""

    def __init__(self, settings: Settings) -> None:
        self.entries: dict[str, CachedNode] = {}
        self.managed = 0
        self.revision = 0  # grows with each change that can matter to the limits
        self.attachments = Attachments()
        self._changes: list[tuple[CachedNode | None, CachedNode | None]] = []
        self._settings = settings
        self._unhealthy: set[str] = set()
        self._quarantined: set[str] = set()

    def node(self, name: str) -> Node | None:
        entry = self.entries.get(name)
        return entry.node if entry else None

    def run(self, name: str) -> Run | None:
        entry = self.entries.get(name)
        return entry.run if entry else None

    def update(self, node: Node, gone: bool = False) -> None:
        old = self.entries.get(node.name)
        if old and (old.node.version > node.version or (old.node.version == node.version and not gone)):
            return
        if old and old.node.uid != node.uid:
            self._put(node.name, None)
        self._put(node.name, self._read(node))
        if gone:
            self._put(node.name, None)

    def replace_all(self, nodes: list[Node], version: int) -> None:
        listed = {node.name for node in nodes}
        for name, entry in list(self.entries.items()):
            if name not in listed and entry.node.version <= version:
                self._put(name, None)
        for node in nodes:
            self.update(node)

    def take_changes(self) -> list[tuple[CachedNode | None, CachedNode | None]]:
        """Each node's entry before and after, for the changes since the last call."""
        changes, self._changes = self._changes, []
        return changes

    def fleet_state(self, drafts: Mapping[str, NodePatch]) -> FleetState:
        """As it will be once the drafts are written, so that a storm's own faults count toward the breaker."""
        unhealthy, quarantined = len(self._unhealthy), len(self._quarantined)
        for name, patch in drafts.items():
            unhealthy += self._is_unhealthy(patch) - (name in self._unhealthy)
            quarantined += scope.quarantined(patch.run) - (name in self._quarantined)
        return FleetState(
            self._settings, shared_clock.now(), self.managed, unhealthy, quarantined, state_of=self._state_of
        )

    def pretend(self, patch: NodePatch) -> None:
        """Count a draft that will not be written."""
        _include(self._unhealthy, patch.node.name, self._is_unhealthy(patch))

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

    def _put(self, name: str, new: CachedNode | None) -> None:
        old = self.entries.pop(name, None)
        if new:
            self.entries[name] = new
        self.managed += bool(new and new.managed) - bool(old and old.managed)
        unhealthy = bool(new and new.managed and scope.unhealthy(new.node, new.run, new.faults))
        if _standing(old) != _standing(new) or unhealthy != (name in self._unhealthy):
            self.revision += 1
        _include(self._unhealthy, name, unhealthy)
        _include(self._quarantined, name, scope.quarantined(new.run if new else None))
        self._changes.append((old, new))

    def _read(self, node: Node) -> CachedNode:
        managed = scope.exclusion(node, self._settings) is None
        try:
            memory = node_records.read_memory(node) if keys.MEMORY in node.annotations else None
            return CachedNode(
                node, node_records.read_run(node), memory, None, managed, tuple(node_records.read_faults(node))
            )
        except UnreadableError as error:
            return CachedNode(node, None, None, error.with_traceback(None), managed)


def _standing(entry: CachedNode | None) -> object:
    return entry and (entry.managed, entry.error is None, entry.run and (entry.run.state, entry.run.cordon))


def _include(names: set[str], name: str, wanted: bool) -> None:
    if wanted:
        names.add(name)
    else:
        names.discard(name)
