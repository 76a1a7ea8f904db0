"""Reconciles each node that needs it, admits what the limits allow, and writes the Nodes."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial

import structlog

from nodemend._decisions.admission.fleet_state import FleetState, QueueReason
from nodemend._decisions.admission.limits import Admission, rank
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.rolls import requeueing
from nodemend._decisions.runs import parking, transitions
from nodemend._kube.api import ApiError
from nodemend._records.intake import Command, Input, Reply, Request
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._store import shared_clock
from nodemend._values.codes import Code
from nodemend.config.pools import DEFAULT
from nodemend.config.settings import Settings
from nodemend.workers.controller.admission_queue import AdmissionQueue
from nodemend.workers.controller.background import AT_ONCE, Background
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.decider import Decider, WorkItem
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.pending_taints import PendingTaints
from nodemend.workers.controller.roll_queue import RollQueue
from nodemend.workers.controller.routing import Router
from nodemend.workers.controller.workqueue import NODES_A_TURN, Priority, Workqueue
from nodemend.workers.startup import Connections

log = structlog.get_logger()

_PATIENCE = 0.1  # seconds for which a turn awaits its reads, and its writes
_DECIDING_SECONDS = dict.fromkeys(Priority, 0.2) | {Priority.BULK: 0.025}  # into a turn


class Reconciler:
    def __init__(
        self,
        settings: Settings,
        connections: Connections,
        cache: Cache,
        inputs: Inputs,
        budget: BudgetLedger,
        wake: Callable[[], None],
    ) -> None:
        self.cluster, self.redis = connections.cluster, connections.redis
        self.cache, self.inputs, self.budget = cache, inputs, budget
        self.decider, self.workqueue = Decider(settings, connections, cache, inputs), Workqueue()
        self.blind = False  # the cache may be far behind the Nodes
        self.unjudged: set[str] = set()  # nodes with runs whose faults have not met this leader's rules yet
        self._queue, self._router = AdmissionQueue(), Router(cache, inputs, self.workqueue)
        self.rolls = RollQueue(cache)
        self.taints = PendingTaints(cache, self.rolls, self.workqueue)
        self._reads: Background[Node | None] = Background(wake, _PATIENCE)
        self._writes: Background[Node] = Background(wake, _PATIENCE)
        self._writing: dict[str, WorkItem] = {}  # those whose writes are late
        self._read: set[str] = set()  # nodes that were in doubt, and have just been read

    @property
    def failing(self) -> Mapping[str, ApiError]:
        """By node: why its last write failed, unless the next is under way."""
        return {name: error for name, error in self.workqueue.failing.items() if name not in self._writing}

    @property
    def queue_reasons(self) -> Mapping[str, QueueReason]:
        return self._queue.queue_reasons

    def close(self) -> None:
        self._writes.close()
        self._reads.close()

    def load_ledger(self) -> None:
        if self.budget.writer.load():
            self.workqueue.mark([name for name, entry in self.cache.entries.items() if entry.run])

    def resync(self, *, in_doubt: bool) -> None:
        with suppress(ApiError):  # the last measure stands
            self.decider.measure_skew(self.cluster)
        if in_doubt:
            self.inputs.rewind()
            self.workqueue.mark(self.cache.entries)

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        self.workqueue.mark([entry.node.name for entry in (old, new) if entry])
        self.rolls.node_changed(old, new)
        self.taints.node_changed(old, new)
        if new and not old and new.running and new.run and new.run.automatic and not new.run.signal:
            self.unjudged.add(new.node.name)
            self.workqueue.mark([new.node.name], Priority.URGENT)

    def idle_seconds(self) -> float:
        """The seconds until there is more to do."""
        now, rechecks = shared_clock.now(), self.decider.recheck_at
        self.workqueue.mark([name for name, at in rechecks.items() if at <= now])
        if self._has_room() and self.workqueue.next_nodes(self._writes.recent()):
            return 0
        return min((at - now for at in rechecks.values() if at > now), default=math.inf)  # the others are backing off

    def turn(self) -> tuple[list[WorkItem], Admission | None]:
        """Returns the items that are on their Nodes, or needed no write, and the admission if there was one."""
        late = self._late_writes()
        decided = self._decide_next()
        if self.cache.to_park and not self.blind:
            self._park(decided)
        self.rolls.follow_pods()
        for patch in self._patches(list(self.rolls.busy_again()), decided):
            if patch.run and requeueing.possible(patch.run, patch.faults.values()):
                requeueing.requeue(patch, "a job came to the node before its cordon, and it waits to be idle")
        items, admission = self._reconcile(decided)
        return late + items, admission

    def follow_rolls(self) -> set[str]:
        """Call it once the turn's changes have been spread. Returns the nodes whose runs must not take a step yet."""
        for eviction in self.cache.pods.take_evictions():
            if batch := self.rolls.taken_for(eviction.node):
                self.budget.note_interruption(batch, eviction.size)
            if eviction.node in self.rolls.draining:
                self.taints.vacate(eviction.gang, eviction.nodes, self.queue_reasons)
        busy_again = set(self.rolls.busy_again())
        self.taints.review(self.queue_reasons, self.budget.ledger.batches, busy_again)
        return self.unjudged | self.taints.awaited() | busy_again

    def _park(self, decided: dict[str, WorkItem]) -> None:
        """As many as budget.max_parked has room for, the longest at rest first."""
        unwritten = (item.result.patch for item in self._writing.values())
        parked = self.cache.parked | {patch.node.name for patch in unwritten if patch and parking.by_engine(patch.run)}
        room = self.cache.fleet_state({}).max_parked - len(parked)
        if room <= 0:
            return
        since = {name: run.since for name in self.cache.to_park if (run := self.cache.run(name))}
        for name in sorted(since, key=since.__getitem__)[: min(room, NODES_A_TURN)]:
            if name not in decided and self.workqueue.ready(name):
                decided[name] = self._decide(name)
            patch = decided[name].result.patch if name in decided else None
            if patch and parking.due(patch.run, patch.faults.values()):
                parking.park(patch)

    def _reconcile(self, decided: dict[str, WorkItem]) -> tuple[list[WorkItem], Admission | None]:
        drafts = {name: item.result.patch for name, item in decided.items() if item.result.patch}
        claims = [name for name, c in drafts.items() if self._claims(c.node, c.run) or self.workqueue.retrying(name)]
        if self._queue.front():  # in a long queue, the next look is soon enough for a Node's mere status report
            claims = [name for name in claims if not self._is_as_queued(decided[name])]
        if self.blind or not (claims or self.budget.needs_a_look(waited_for=bool(self._queue.queue_reasons))):
            return self._write(list(decided.values())), None
        unwritten = {name: item.result.patch for name, item in self._writing.items() if item.result.patch}
        if self.rolls.reorder(unwritten | drafts, self._to_come([*self._writing.values(), *decided.values()])):
            self._queue.promote(self.rolls.order)
        fleet_state, front = self.cache.fleet_state(unwritten | drafts), self._queue.front()
        fleet_state = self.rolls.informed(fleet_state, len(self.budget.ledger.places), self.workqueue.failing)
        others = [name for name in claims if name not in front] if front else []
        if front and others and not self._enqueue(others, drafts, fleet_state, behind=front[-1]):
            front = None
        admission = self.budget.admit(self.waiting(drafts, front), fleet_state)
        self._queue.note(admission.queue_reasons, admission.order, front)
        self._apply(admission, decided)
        items = self._write(list(decided.values()))
        admission.queue_reasons = self._queue.queue_reasons | {
            name: QueueReason(Code.NODE_UPDATE_FAILING, "", f"nodemend cannot update the Node: {error}")
            for name, error in self.workqueue.failing.items()
        }
        return items, admission

    def _is_as_queued(self, item: WorkItem) -> bool:
        patch = item.result.patch
        unchanged = patch is not None and patch.run == patch.before and not item.inputs
        return unchanged and item.name in self.queue_reasons and not self.workqueue.retrying(item.name)

    def _to_come(self, items: Iterable[WorkItem]) -> Counter[str]:
        """The requests of each batch that are pending, and in none of these items."""
        inputs = (given for item in items for given in item.inputs.values())
        return self.inputs.batches - Counter(given.batch for given in inputs if isinstance(given, Request))

    def _patches(self, names: Iterable[str], decided: dict[str, WorkItem]) -> Iterator[NodePatch]:
        """Those that this turn has not decided yet are added to it."""
        for name in filter(self.workqueue.ready, names):
            if name not in decided:
                decided[name] = self._decide(name)
            if patch := decided[name].result.patch:
                yield patch

    def _apply(self, admission: Admission, decided: dict[str, WorkItem]) -> None:
        """Draft what the admission means for each node."""
        patches = partial(self._patches, decided=decided)
        self.workqueue.mark(admission.requeue, Priority.URGENT)
        for patch in patches(admission.requeue):
            if patch.run and requeueing.possible(patch.run, patch.faults.values()):
                requeueing.requeue(patch, f"a fault on {admission.requeue[patch.node.name]} needs its place")
        for patch in patches(self.budget.take_barriers() - set(admission.admitted)):
            patch.memory.write_barrier = patch.node.version
        for patch in patches(admission.admitted):
            transitions.give_place(patch)
        for patch in patches(admission.quarantine):
            transitions.quarantine(patch)
        for patch in patches(self._queue.queue_reasons.keys() & decided.keys()):
            reason = self._queue.queue_reasons[patch.node.name]
            transitions.queued(patch, reason.code, reason.why)

    def _enqueue(self, names: list[str], drafts: Mapping[str, NodePatch], fleet_state: FleetState, behind: str) -> bool:
        """Add them to the queue without a look at all of it, if each must wait anyway and ranks after `behind`."""
        waiting, last, turn = self.waiting(drafts, names), self.cache.run(behind), fleet_state.turns.get
        if not last or any(rank(run, turn(name)) < rank(last, turn(behind)) for name, (_, run) in waiting.items()):
            return False
        alone = self.budget.would_admit(waiting, fleet_state)
        if len(alone.queue_reasons) < len(names) or alone.quarantine:
            return False
        self._queue.queue_reasons |= alone.queue_reasons
        return True

    def waiting(self, drafts: Mapping[str, NodePatch], among: list[str] | None = None) -> dict[str, tuple[Node, Run]]:
        found = {}
        self.workqueue.may_wait.update(drafts)
        for name in among or list(self.workqueue.may_wait):
            entry = self.cache.entries.get(name)
            run = drafts[name].run if name in drafts else self.cache.run(name)
            if not (entry and run and self._claims(entry.node, run)):
                self.workqueue.may_wait.discard(name)
            elif name in drafts or run.has_place or (self.workqueue.ready(name) and not self.workqueue.retrying(name)):
                found[name] = entry.node, run
        return found

    def _claims(self, node: Node, run: Run | None) -> bool:
        """A queued run waits for a place, and so does one that the ledger lacks: such a record is only a request."""
        if run is None or run.state == "parked" or run.verification:
            return False
        return run.state == "queued" or node.uid not in self.budget.ledger.places

    def _has_room(self) -> bool:
        requests = (self._reads, self._writes)
        return all(len(some) <= AT_ONCE - 2 * NODES_A_TURN and some.recent() < NODES_A_TURN // 2 for some in requests)

    def _decide_next(self) -> dict[str, WorkItem]:
        self._router.route()
        self._take_reads(self._reads.late())
        names = self.workqueue.next_nodes(self._writes.recent()) if self._has_room() else {}
        doubted = {name: partial(self.cluster.node, name) for name in names if self._in_doubt(name)}
        self.workqueue.busy.update(doubted)
        self._take_reads(self._reads.send(doubted).items())
        decided, began, served = {}, time.monotonic(), set()
        for name, priority in names.items():
            in_time = priority not in served or time.monotonic() - began < _DECIDING_SECONDS[priority]
            if in_time and self.workqueue.ready(name):
                decided[name] = self._decide(name)
                served.add(priority)
        return decided

    def _take_reads(self, answers: Iterable[tuple[str, Node | ApiError | None]]) -> None:
        for name, found in answers:
            self.workqueue.busy.discard(name)
            if isinstance(found, ApiError):
                self.workqueue.back_off(name, found)
                continue
            self._read.add(name)
            if found:
                self.cache.update(found, listed=self.blind)

    def _in_doubt(self, name: str) -> bool:
        """The watch may lag. So a node is read after a failed write, before it is called unknown, unmanaged or of
        another pool, and before an event is taken for one from before its boot."""
        if name in self._read:
            return False
        if self.workqueue.retrying(name):
            return True
        if name not in self.inputs.pending:
            return False
        if (entry := self.cache.entries.get(name)) is None:
            return name in self._router.to_read or self.inputs.has_requests(name)
        signal = entry.run.signal if entry.run and entry.running else None
        if self.blind or (signal and not signal.outlived_by(entry.node)):
            return True
        if any(_granted_elsewhere(given, entry.pool) for _, given in self.inputs.decoded(name)):
            return True
        return not entry.managed and self.inputs.has_requests(name)

    def _decide(self, name: str) -> WorkItem:
        item = self._decided(name, self.cache.node(name))
        if self.cache.run(name):
            return item
        for given in _releases(item):
            if run_id := self.budget.release_vacant(name):
                done, node = f"its place in the budget was freed by {given.by}", self.cache.node(name)
                if node and node.cordoned:
                    done += f"; it stays cordoned until `kubectl uncordon {name}`"
                log.info(f"{name}: {done}", run=run_id)
                item.result.replies[given.id] = Reply(run=run_id, done=done)
        return item

    def _decided(self, name: str, node: Node | None) -> WorkItem:
        item = self.decider.decide(name, node)
        self._read.discard(name)
        if item.result.health_events and node is None:
            item.why_unknown = self._router.why_unknown(name)
        return item

    def _write(self, decided: list[WorkItem]) -> list[WorkItem]:
        requests = {}
        for item in decided:
            if patch := item.result.patch:
                self.taints.keep(patch, self.queue_reasons.get(item.name))
            if patch and (body := patch.body()):
                requests[item.name] = partial(self.cluster.patch_node, patch.node, body)
        answers, items = self._writes.send(requests), []
        for item in decided:
            if item.name in self._writes:
                self._writing[item.name] = item
                self.workqueue.busy.add(item.name)
            elif item.name not in answers or self._took_effect(item, answers[item.name]):
                items.append(self._finish(item))
        return items

    def _late_writes(self) -> list[WorkItem]:
        items = []
        for name, answer in self._writes.late():
            self.workqueue.busy.discard(name)
            if self._took_effect(item := self._writing.pop(name), answer):
                items.append(self._finish(item))
                self.workqueue.mark([name])  # it may have changed meanwhile
        return items

    def _took_effect(self, item: WorkItem, answer: Node | ApiError) -> bool:
        if isinstance(answer, ApiError):
            self.workqueue.back_off(item.name, answer)
            self.budget.write_failed(item.uid, answer)
            return False
        item.wrote = True
        if not item.inputs:
            self.workqueue.writes.spend(item.name)
        if (cached := self.cache.node(item.name)) and cached.uid == answer.uid:  # it may have gone meanwhile
            self.cache.update(answer)
        if any(not item.result.replies[given.id].refusal for given in _releases(item)):
            self.budget.released(item.uid)
        return True

    def _finish(self, item: WorkItem) -> WorkItem:
        self.workqueue.done(item.name)
        self.unjudged.discard(item.name)
        self._router.to_read.discard(item.name)
        self._read.discard(item.name)
        if len(item.inputs) < len(self.inputs.pending.get(item.name, ())):
            self._router.mark(item.name)
        return item


def _granted_elsewhere(given: Input, pool: str) -> bool:
    return isinstance(given, Request | Command) and given.grant is not None and (pool or DEFAULT) not in given.grant


def _releases(item: WorkItem) -> list[Command]:
    return [given for given in item.inputs.values() if isinstance(given, Command) and given.verb == "release"]
