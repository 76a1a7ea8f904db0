"""Plans each node that needs it, admits what the limits allow, and writes the Nodes."""

import math
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from nodemend._decisions.admission.limits import Admission, Hold, Situation, rank
from nodemend._decisions.node_patch import Change
from nodemend._decisions.runs import transitions
from nodemend._kube.api import ApiError
from nodemend._records.intake import Command, Reply, Sightings
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._store import shared_clock
from nodemend.config.settings import Settings
from nodemend.workers.controller.admission_queue import Line
from nodemend.workers.controller.budget import Places
from nodemend.workers.controller.cache import Entry, View
from nodemend.workers.controller.decider import Planner, Settled
from nodemend.workers.controller.inputs import Entries, Inbox
from nodemend.workers.controller.workqueue import Worklist
from nodemend.workers.startup import Connections

R = TypeVar("R")


class Reconciler:
    def __init__(self, settings: Settings, connections: Connections, view: View, inbox: Inbox, places: Places) -> None:
        self.cluster, self.redis = connections.cluster, connections.redis
        self.view, self.inbox, self.places = view, inbox, places
        self.planner, self.work = Planner(settings, self.redis, inbox), Worklist()
        self._line, self._pool = Line(), ThreadPoolExecutor(8)

    @property
    def failing(self) -> Mapping[str, ApiError]:
        """By node: why its last write failed."""
        return self.work.failing

    def close(self) -> None:
        self._pool.shutdown()

    def load_ledger(self) -> None:
        if self.places.load():
            self.work.mark([name for name, entry in self.view.entries.items() if entry.run])

    def resync(self, *, in_doubt: bool) -> None:
        self.planner.measure_skew(self.cluster)
        if in_doubt:
            self.inbox.rewind()
            self.work.mark(self.view.entries)

    def node_changed(self, old: Entry | None, new: Entry | None) -> None:
        self.work.mark([entry.node.name for entry in (old, new) if entry])

    def inputs_came(self, entries: Entries) -> None:
        self.work.mark(self.inbox.take(entries), urgent=True)

    def pause(self) -> float:
        """The seconds until there is more to do."""
        now, rechecks = shared_clock.now(), self.planner.recheck_at
        self.work.mark([name for name, at in rechecks.items() if at <= now])
        if self.work.batch():
            return 0
        return min((at - now for at in rechecks.values() if at > now), default=math.inf)  # the others are backing off

    def turn(self) -> tuple[list[Settled], Admission | None]:
        """Returns the plans that are on their Nodes, or needed no write, and the admission if there was one."""
        batch = self._plan_batch()
        drafts = {name: item.planned.change for name, item in batch.items() if item.planned.change}
        claims = [name for name, c in drafts.items() if self._claims(c.node, c.run) or self.work.retrying(name)]
        if not (claims or self.places.needs_a_look(waited_for=bool(self._line.held))):
            return self._write(list(batch.values())), None
        front, situation = self._line.front(), self.view.situation(drafts)
        if front and claims and not self._line_up(claims, drafts, situation, behind=front[-1]):
            front = None
        admission = self.places.admit(self.waiting(drafts, front), situation)
        self._line.note(admission.held, admission.order, front)

        def edit(names: list[str], apply: Callable[[Change], None]) -> None:
            for name in filter(self.work.ready, names):
                if change := (batch.get(name) or batch.setdefault(name, self._plan(name))).planned.change:
                    apply(change)

        edit(list(self.places.take_unfenced() - set(admission.admitted)), _fence)
        edit(admission.admitted, transitions.seat)
        edit(admission.quarantine, transitions.quarantine)
        held = self._line.held
        edit(
            list(held.keys() & batch.keys()),
            lambda change: transitions.queued(change, held[change.node.name].code, held[change.node.name].why),
        )
        settled = self._write(list(batch.values()))
        admission.held = held | {
            name: Hold("NodeUpdateFailing", "", f"nodemend cannot update the Node: {error}")
            for name, error in self.work.failing.items()
        }
        return settled, admission

    def _line_up(self, names: list[str], drafts: Mapping[str, Change], situation: Situation, behind: str) -> bool:
        """Add them to the line without a look at all of it, if each must wait anyway and ranks after `behind`."""
        waiting, last = self.waiting(drafts, names), self.view.entries.get(behind)
        if not (last and last.run) or any(rank(run) < rank(last.run) for _, run in waiting.values()):
            return False
        alone = self.places.would_admit(waiting, situation)
        if len(alone.held) < len(names) or alone.quarantine:
            return False
        self._line.held |= alone.held
        return True

    def waiting(self, drafts: Mapping[str, Change], among: list[str] | None = None) -> dict[str, tuple[Node, Run]]:
        found = {}
        self.work.may_wait.update(drafts)
        for name in among or list(self.work.may_wait):
            entry = self.view.entries.get(name)
            run = drafts[name].run if name in drafts else entry.run if entry else None
            if not (entry and run and self._claims(entry.node, run)):
                self.work.may_wait.discard(name)
            elif name in drafts or not self.work.retrying(name) or run.seated:
                found[name] = entry.node, run
        return found

    def _claims(self, node: Node, run: Run | None) -> bool:
        """A queued run waits for a place, and so does one that the ledger lacks: such a record is only a request."""
        if run is None or run.state == "parked":
            return False
        return run.state == "queued" or node.uid not in self.places.ledger.places

    def _plan_batch(self) -> dict[str, Settled]:
        names = self.work.batch()
        doubted = [name for name in names if self._in_doubt(name)]
        for name, found in self._for_each(doubted, self.cluster.node).items():
            if isinstance(found, ApiError):
                self.work.back_off(name, found)
            elif found:
                self.view.see(found)
        return {name: self._plan(name) for name in names if self.work.ready(name)}

    def _in_doubt(self, name: str) -> bool:
        """The watch may lag, so a node is read before it is called unknown or unmanaged, and after a failed write."""
        if self.work.retrying(name) or name not in self.inbox.pending:
            return self.work.retrying(name)
        entry = self.view.entries.get(name)
        asked = any(not isinstance(given, Sightings) for given in self.inbox.next_for(name).values())
        return entry is None or (asked and not entry.managed)

    def _plan(self, name: str) -> Settled:
        entry = self.view.entries.get(name)
        item = self.planner.plan(name, entry.node if entry else None)
        for given in item.inputs.values() if entry is None or entry.run is None else ():
            is_release = isinstance(given, Command) and given.verb == "release"
            if is_release and (run_id := self.places.release_terminated(name)):
                item.planned.replies[given.id] = Reply(run=run_id)
        return item

    def _write(self, batch: list[Settled]) -> list[Settled]:
        changes = {item.name: change for item in batch if (change := item.planned.change)}
        patches = {name: patch for name, change in changes.items() if (patch := change.patch())}
        results = self._for_each(patches, lambda name: self.cluster.patch_node(changes[name].node, patches[name]))
        settled = []
        for item in batch:
            result = results.get(item.name)
            if isinstance(result, ApiError):
                self.work.back_off(item.name, result)
                if result.definite:
                    self.places.refused(item.uid)
                continue
            if result:
                item.wrote = True
                self.view.see(result)
            settled.append(self._finish(item))
        return settled

    def _for_each(self, names: Collection[str], request: Callable[[str], R]) -> dict[str, R | ApiError]:
        """Side by side; a single one without the wait for another thread."""

        def caught(name: str) -> R | ApiError:
            try:
                return request(name)
            except ApiError as error:
                return error

        return dict(zip(names, (self._pool.map if len(names) > 1 else map)(caught, names), strict=True))

    def _finish(self, item: Settled) -> Settled:
        self.work.done(item.name)
        if len(item.inputs) < len(self.inbox.pending.get(item.name, ())):
            self.work.mark([item.name])
        return item


def _fence(change: Change) -> None:
    change.memory.fence = change.node.version
