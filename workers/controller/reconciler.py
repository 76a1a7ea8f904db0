"""Reconciles each node that needs it, admits what the limits allow, and writes the Nodes."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from nodemend._decisions.admission.limits import Admission, FleetState, QueueReason, rank
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import transitions
from nodemend._kube.api import ApiError
from nodemend._records.intake import Command, HealthEvents, Reply
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._store import shared_clock
from nodemend._values.codes import Code
from nodemend.config.settings import Settings
from nodemend.workers.controller.admission_queue import AdmissionQueue
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.decider import Decider, WorkItem
from nodemend.workers.controller.inputs import Entries, Inputs
from nodemend.workers.controller.workqueue import Workqueue
from nodemend.workers.startup import Connections

R = TypeVar("R")


class Reconciler:
    def __init__(
        self, settings: Settings, connections: Connections, cache: Cache, inputs: Inputs, budget: BudgetLedger
    ) -> None:
        self.cluster, self.redis = connections.cluster, connections.redis
        self.cache, self.inputs, self.budget = cache, inputs, budget
        self.decider, self.workqueue = Decider(settings, self.redis, inputs), Workqueue()
        self._queue, self._pool = AdmissionQueue(), ThreadPoolExecutor(8)

    @property
    def failing(self) -> Mapping[str, ApiError]:
        """By node: why its last write failed."""
        return self.workqueue.failing

    def close(self) -> None:
        self._pool.shutdown()

    def load_ledger(self) -> None:
        if self.budget.load():
            self.workqueue.mark([name for name, entry in self.cache.entries.items() if entry.run])

    def resync(self, *, in_doubt: bool) -> None:
        self.decider.measure_skew(self.cluster)
        if in_doubt:
            self.inputs.rewind()
            self.workqueue.mark(self.cache.entries)

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        self.workqueue.mark([entry.node.name for entry in (old, new) if entry])

    def inputs_came(self, entries: Entries) -> None:
        self.workqueue.mark(self.inputs.take(entries), urgent=True)

    def idle_seconds(self) -> float:
        """The seconds until there is more to do."""
        now, rechecks = shared_clock.now(), self.decider.recheck_at
        self.workqueue.mark([name for name, at in rechecks.items() if at <= now])
        if self.workqueue.batch():
            return 0
        return min((at - now for at in rechecks.values() if at > now), default=math.inf)  # the others are backing off

    def turn(self) -> tuple[list[WorkItem], Admission | None]:
        """Returns the items that are on their Nodes, or needed no write, and the admission if there was one."""
        batch = self._decide_batch()
        drafts = {name: item.result.patch for name, item in batch.items() if item.result.patch}
        claims = [name for name, c in drafts.items() if self._claims(c.node, c.run) or self.workqueue.retrying(name)]
        if not (claims or self.budget.needs_a_look(waited_for=bool(self._queue.held))):
            return self._write(list(batch.values())), None
        front, fleet_state = self._queue.front(), self.cache.fleet_state(drafts)
        if front and claims and not self._enqueue(claims, drafts, fleet_state, behind=front[-1]):
            front = None
        admission = self.budget.admit(self.waiting(drafts, front), fleet_state)
        self._queue.note(admission.held, admission.order, front)
        self._apply(admission, batch)
        items = self._write(list(batch.values()))
        admission.held = self._queue.held | {
            name: QueueReason(Code.NODE_UPDATE_FAILING, "", f"nodemend cannot update the Node: {error}")
            for name, error in self.workqueue.failing.items()
        }
        return items, admission

    def _apply(self, admission: Admission, batch: dict[str, WorkItem]) -> None:
        """Draft what the admission means for each node. Those that are not in the batch join it."""

        def patches(names: Iterable[str]) -> Iterator[NodePatch]:
            for name in filter(self.workqueue.ready, names):
                if name not in batch:
                    batch[name] = self._decide(name)
                if patch := batch[name].result.patch:
                    yield patch

        for patch in patches(self.budget.take_barriers() - set(admission.admitted)):
            patch.memory.write_barrier = patch.node.version
        for patch in patches(admission.admitted):
            transitions.give_place(patch)
        for patch in patches(admission.quarantine):
            transitions.quarantine(patch)
        for patch in patches(self._queue.held.keys() & batch.keys()):
            reason = self._queue.held[patch.node.name]
            transitions.queued(patch, reason.code, reason.why)

    def _enqueue(self, names: list[str], drafts: Mapping[str, NodePatch], fleet_state: FleetState, behind: str) -> bool:
        """Add them to the queue without a look at all of it, if each must wait anyway and ranks after `behind`."""
        waiting, last = self.waiting(drafts, names), self.cache.entries.get(behind)
        if not (last and last.run) or any(rank(run) < rank(last.run) for _, run in waiting.values()):
            return False
        alone = self.budget.would_admit(waiting, fleet_state)
        if len(alone.held) < len(names) or alone.quarantine:
            return False
        self._queue.held |= alone.held
        return True

    def waiting(self, drafts: Mapping[str, NodePatch], among: list[str] | None = None) -> dict[str, tuple[Node, Run]]:
        found = {}
        self.workqueue.may_wait.update(drafts)
        for name in among or list(self.workqueue.may_wait):
            entry = self.cache.entries.get(name)
            run = drafts[name].run if name in drafts else self.cache.run(name)
            if not (entry and run and self._claims(entry.node, run)):
                self.workqueue.may_wait.discard(name)
            elif name in drafts or not self.workqueue.retrying(name) or run.has_place:
                found[name] = entry.node, run
        return found

    def _claims(self, node: Node, run: Run | None) -> bool:
        """A queued run waits for a place, and so does one that the ledger lacks: such a record is only a request."""
        if run is None or run.state == "parked":
            return False
        return run.state == "queued" or node.uid not in self.budget.ledger.places

    def _decide_batch(self) -> dict[str, WorkItem]:
        names = self.workqueue.batch()
        doubted = [name for name in names if self._in_doubt(name)]
        for name, found in self._for_each(doubted, self.cluster.node).items():
            if isinstance(found, ApiError):
                self.workqueue.back_off(name, found)
            elif found:
                self.cache.update(found)
        return {name: self._decide(name) for name in names if self.workqueue.ready(name)}

    def _in_doubt(self, name: str) -> bool:
        """The watch may lag, so a node is read before it is called unknown or unmanaged, and after a failed write."""
        if self.workqueue.retrying(name):
            return True
        if name not in self.inputs.pending:
            return False
        entry = self.cache.entries.get(name)
        asked = any(not isinstance(given, HealthEvents) for given in self.inputs.next_for(name).values())
        return entry is None or (asked and not entry.managed)

    def _decide(self, name: str) -> WorkItem:
        item = self.decider.decide(name, self.cache.node(name))
        if self.cache.run(name):
            return item
        for given in item.inputs.values():
            is_release = isinstance(given, Command) and given.verb == "release"
            if is_release and (run_id := self.budget.release_terminated(name)):
                item.result.replies[given.id] = Reply(run=run_id)
        return item

    def _write(self, batch: list[WorkItem]) -> list[WorkItem]:
        patches = {item.name: patch for item in batch if (patch := item.result.patch)}
        bodies = {name: body for name, patch in patches.items() if (body := patch.body())}
        results = self._for_each(bodies, lambda name: self.cluster.patch_node(patches[name].node, bodies[name]))
        items = []
        for item in batch:
            result = results.get(item.name)
            if isinstance(result, ApiError):
                self.workqueue.back_off(item.name, result)
                if result.definite:
                    self.budget.refused(item.uid)
                continue
            if result:
                item.wrote = True
                self.cache.update(result)
            items.append(self._finish(item))
        return items

    def _for_each(self, names: Collection[str], request: Callable[[str], R]) -> dict[str, R | ApiError]:
        """Side by side; a single one without the wait for another thread."""

        def caught(name: str) -> R | ApiError:
            try:
                return request(name)
            except ApiError as error:
                return error

        if len(names) <= 1:
            return {name: caught(name) for name in names}
        return dict(zip(names, self._pool.map(caught, names), strict=True))

    def _finish(self, item: WorkItem) -> WorkItem:
        self.workqueue.done(item.name)
        if len(item.inputs) < len(self.inputs.pending.get(item.name, ())):
            self.workqueue.mark([item.name])
        return item
