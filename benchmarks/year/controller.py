"""The engine's own reconciler, cache, budget and run status, on modelled servers.

Only reads, writes and pacing are replaced. The engine chooses whom to admit, quarantine and park, and what is news.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

from benchmarks.year.server import Server
from nodemend._decisions import notifications, reconcile
from nodemend._records.objects import Node
from nodemend._records.status import Status
from nodemend._store import shared_clock
from nodemend.config.settings import Settings
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.decider import WorkItem
from nodemend.workers.controller.ledger_writer import LedgerWriter
from nodemend.workers.controller.node_journal import NodeJournal
from nodemend.workers.controller.notifier import Notifier
from nodemend.workers.controller.reconciler import Reconciler
from nodemend.workers.controller.run_status import RunStatus

_NO_IO: Any = SimpleNamespace(cluster=None, redis=None, batches=Counter())  # any use of it fails
_TICKET_EVENTS = ("failed", "held", "parked")


class _Tickets(Notifier):
    def __init__(self) -> None:
        super().__init__([])
        self.ids: set[str] = set()
        self.statuses: dict[str, Status] = {}

    def note(self, previous: Status | None, status: Status) -> None:
        self.statuses[status.id] = status
        for news in notifications.of_a_run(previous, status, shared_clock.now()):
            if notification := news.for_receiver(_TICKET_EVENTS):
                self.ids.add(notification.id)


class _Budget(BudgetLedger):
    def needs_a_look(self, *, waited_for: bool) -> bool:
        """The real one paces itself by the wall clock."""
        return True


class Controller(Reconciler):
    def __init__(self, settings: Settings, servers: Mapping[str, Server]) -> None:
        cache, writer = Cache(settings), LedgerWriter(_NO_IO, lambda: None, dry_run=True)
        writer.known, writer.problem = True, ""
        super().__init__(settings, _NO_IO, cache, _NO_IO, _Budget(writer, cache, settings, "replay"), lambda: None)
        self.tickets, self.journal = _Tickets(), NodeJournal(cache, pools="")
        self._servers, self._status = servers, RunStatus(self.tickets, cache.will_park)
        self._last_seen: dict[str, dict[str, float]] = defaultdict(dict)
        self._due: list[str] = []

    def look_at(self, names: Iterable[str]) -> None:
        """One turn, for nodes that have changed or have inputs."""
        self._due = list(names)
        self.watch(self._due)
        self.turn()
        for name in list(self._status.to_be_parked):
            self._status.show(self.cache.entries[name])

    def watch(self, names: Iterable[str]) -> None:
        for name in names:
            self.cache.update(self._servers[name].node)
        for old, new in self.cache.take_changes():
            assert new is not None, "no Node is deleted"
            self.budget.node_changed(old, new)
            self.journal.node_changed(old, new)
            self._status.show(new, first=old is None)

    def _decide_next(self) -> dict[str, WorkItem]:
        return {name: self._decide(name) for name in self._due}

    def _decided(self, name: str, node: Node | None) -> WorkItem:
        server = self._servers[name]
        inputs, server.inputs = server.inputs, []
        result = reconcile.reconcile(name, node, inputs, self.decider.context(name, self._last_seen[name]))
        self._last_seen[name] = result.last_seen
        for reply in result.replies.values():
            if reply.refusal:
                raise RuntimeError(f"the engine refused the technician: {reply.refusal}")
        return WorkItem(name, server.node.uid, result, {})

    def _write(self, batch: list[WorkItem]) -> list[WorkItem]:
        for item in batch:
            if item.result.patch and (body := item.result.patch.body()):
                self._servers[item.name].patch(body)
        self.watch(item.name for item in batch)
        return batch
