"""The leader's picture of the cluster's Nodes. Only the leader's loop touches it."""

from dataclasses import dataclass

from nodemend._decisions import record, scope
from nodemend._decisions.objects import Node
from nodemend._decisions.record import Fault, Memory, Run, UnreadableError
from nodemend.config.settings import Settings


@dataclass(frozen=True, slots=True)
class Entry:
    node: Node
    run: Run | None
    memory: Memory | None
    error: UnreadableError | None
    managed: bool
    faults: tuple[Fault, ...] = ()

    @property
    def running(self) -> bool:
        return self.run is not None and self.run.state == "running"


class View:
    """Watch events, lists and the replies to our own requests arrive in any order, so the higher version wins."""

    def __init__(self, settings: Settings) -> None:
        self.entries: dict[str, Entry] = {}
        self.managed = 0
        self.changes: list[tuple[Entry | None, Entry | None]] = []  # before and after, until the leader takes them
        self._settings = settings

    def see(self, node: Node, gone: bool = False) -> None:
        old = self.entries.get(node.name)
        if old and (old.node.version > node.version or (old.node.version == node.version and not gone)):
            return
        if old and old.node.uid != node.uid:
            self._put(node.name, None)
        self._put(node.name, self._read(node))
        if gone:
            self._put(node.name, None)

    def see_all(self, nodes: list[Node], version: int) -> None:
        listed = {node.name for node in nodes}
        for name, entry in list(self.entries.items()):
            if name not in listed and entry.node.version <= version:
                self._put(name, None)
        for node in nodes:
            self.see(node)

    def _put(self, name: str, new: Entry | None) -> None:
        old = self.entries.pop(name, None)
        if new:
            self.entries[name] = new
        self.managed += bool(new and new.managed) - bool(old and old.managed)
        self.changes.append((old, new))

    def _read(self, node: Node) -> Entry:
        managed = scope.exclusion(node, self._settings) is None
        try:
            memory = record.read_memory(node) if record.MEMORY in node.annotations else None
            return Entry(node, record.read_run(node), memory, None, managed, tuple(record.read_faults(node)))
        except UnreadableError as error:
            return Entry(node, None, None, error.with_traceback(None), managed)
