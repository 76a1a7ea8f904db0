"""Plans each node that needs it, admits what the budget allows, and writes the Nodes."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import TypeVar

import structlog

from nodemend import providers
from nodemend._decisions import planning, transitions
from nodemend._decisions.admission import Admission, Hold
from nodemend._decisions.change import Change
from nodemend._decisions.objects import Node
from nodemend._decisions.planned import Context, Planned
from nodemend._decisions.record import Run
from nodemend._decisions.scope import Exclusion
from nodemend._kube.api import ApiError, ConflictError
from nodemend._kube.cluster import Cluster
from nodemend._messages import Command, Input, Reply, Request, Sightings
from nodemend._store import faults
from nodemend._store.connection import Redis
from nodemend.config.settings import Settings
from nodemend.workers.controller.inbox import Inbox
from nodemend.workers.controller.places import Places
from nodemend.workers.controller.view import View

A = TypeVar("A")
R = TypeVar("R")
log = structlog.get_logger()

_BATCH = 64  # nodes a turn, so that a storm does not keep the first of its runs waiting for the last


@dataclass
class Settled:
    """A node's plan that is on the Node, or needed no write."""

    name: str
    uid: str
    planned: Planned
    inputs: dict[str, Input]  # by entry id
    wrote: bool = False


@dataclass
class Reconciler:
    settings: Settings
    cluster: Cluster
    redis: Redis
    view: View
    inbox: Inbox
    places: Places
    pool: Executor
    skew: float = 0
    dirty: dict[str, None] = field(default_factory=dict)  # a set that keeps its order
    failing: dict[str, ApiError] = field(default_factory=dict)  # by node: why its last write failed
    _urgent: dict[str, None] = field(default_factory=dict)
    _waiting: set[str] = field(default_factory=set)  # nodes whose runs may need admission
    _recheck_at: dict[str, float] = field(default_factory=dict)
    _matching_since: dict[str, dict[str, float]] = field(default_factory=dict)
    _retry_at: dict[str, tuple[float, int]] = field(default_factory=dict)  # node -> when, and failures so far

    def mark(self, names: Collection[str], *, urgent: bool = False) -> None:
        """Urgent ones go ahead of a sweep over the whole cluster."""
        self.dirty |= dict.fromkeys(names)
        self._waiting.update(names)  # admission must know of every claim, not just those in the batch
        self._urgent |= dict.fromkeys(names if urgent else ())

    def mark_due(self) -> float:
        """Mark the nodes whose rules have lasted long enough. Returns the seconds until the next one has."""
        now = time.time()
        self.mark([name for name, at in self._recheck_at.items() if at <= now])
        return min((at - now for at in self._recheck_at.values() if at > now), default=float("inf"))

    def ready(self) -> list[str]:
        """The next batch: at most half of it urgent, unless there is nothing else."""
        urgent = islice(filter(self._is_ready, self._urgent), _BATCH // 2)
        return list(dict.fromkeys([*urgent, *islice(filter(self._is_ready, self.dirty), _BATCH)]))[:_BATCH]

    def turn(self) -> tuple[list[Settled], Admission]:
        names = self.ready()
        self._read([name for name in names if self._in_doubt(name)])
        batch = {name: self._plan(name) for name in names if self._is_ready(name)}
        admission = self.places.admit(self._candidates(batch))
        for name in filter(self._is_ready, self.places.unfenced - set(admission.admitted)):
            if change := (batch.get(name) or batch.setdefault(name, self._plan(name))).planned.change:
                change.memory.fence = change.node.version
        self.places.unfenced.clear()
        for name in filter(self._is_ready, admission.admitted):
            self._start((batch.get(name) or batch.setdefault(name, self._plan(name))).planned.change)
        for name in admission.held.keys() & batch.keys():
            _note_queued(batch[name].planned.change, admission.held[name].code, admission.held[name].why)
        settled = self._write(list(batch.values()))
        for name, error in self.failing.items():
            admission.held[name] = Hold("NodeUpdateFailing", "", f"nodemend cannot update the Node: {error}")
        return settled, admission

    def _is_ready(self, name: str) -> bool:
        return name not in self._retry_at or self._retry_at[name][0] <= time.monotonic()

    def _in_doubt(self, name: str) -> bool:
        """The watch may lag, so a node is read before it is called unknown or unmanaged, and after a failed write."""
        entry = self.view.entries.get(name)
        if name in self._retry_at or name not in self.inbox.pending:
            return name in self._retry_at
        asked = any(not isinstance(given, Sightings) for given in self.inbox.next_for(name).values())
        return entry is None or (asked and not entry.managed)

    def _read(self, names: list[str]) -> None:
        for name, found in zip(names, self.pool.map(_catching(self.cluster.node), names), strict=True):
            if isinstance(found, ApiError):
                self._back_off(name, found)
            elif found:
                self.view.see(found)

    def _plan(self, name: str) -> Settled:
        entry, inputs = self.view.entries.get(name), self.inbox.next_for(name)
        freed = {}
        for given in inputs.values() if entry is None or entry.run is None else ():
            is_release = isinstance(given, Command) and given.verb == "release"
            if is_release and (run_id := self.places.release_terminated(name)):
                freed[given.id] = Reply(run=run_id)
        planned = self._plan_or_set_aside(name, entry.node if entry else None, inputs)
        planned.replies |= freed
        for notes, value in ((self._recheck_at, planned.recheck), (self._matching_since, planned.matching_since)):
            notes.pop(name, None)
            notes.update({name: value} if value else {})  # type: ignore[dict-item]
        return Settled(name, entry.node.uid if entry else "", planned, inputs)

    def _plan_or_set_aside(self, name: str, node: Node | None, inputs: dict[str, Input]) -> Planned:
        """Nothing that one node or one publisher holds may stop the controller. Poison leaves `inputs`."""
        heard = node is not None and any(isinstance(given, Sightings) for given in inputs.values())
        last_seen = faults.last_seen(self.redis, name) if heard else {}
        since = self._matching_since.get(name, {})
        context = Context(self.settings, providers._installed(), time.time(), self.skew, last_seen, since)
        plan = partial(planning.plan, name, node, context=context)
        try:
            return plan(list(inputs.values()))
        except Exception:
            log.exception("cannot plan for the node", node=name)
        usable: list[Input] = []
        unusable: list[Input] = []
        planned = Planned(name, context.now)
        for entry_id, given in list(inputs.items()):
            try:
                planned = plan([*usable, given])
                usable.append(given)
            except Exception as error:
                self.inbox.set_aside(inputs.pop(entry_id), entry_id, error)
                unusable.append(given)
        for given in unusable:
            if isinstance(given, Request):
                planned.skip(given, Exclusion("InvalidRequest", "the controller cannot use it; its log says why"))
        return planned

    def _candidates(self, batch: dict[str, Settled]) -> dict[str, tuple[Node, Run]]:
        """Queued runs, and those that claim a place which the ledger lacks: such a record is only a request."""
        found = {}
        for name in list(self._waiting):
            entry, change = self.view.entries.get(name), batch[name].planned.change if name in batch else None
            run = change.run if change else entry.run if entry else None
            if entry is None or run is None or not self._needs_admission(entry.node, run):
                self._waiting.discard(name)
            elif name in batch or name not in self._retry_at or run.seated:
                found[name] = entry.node, run
        return found

    def _needs_admission(self, node: Node, run: Run) -> bool:
        return run.state == "queued" or (run.state != "parked" and node.uid not in self.places.ledger.places)

    def _start(self, change: Change | None) -> None:
        if change and change.run and change.run.state == "queued":
            transitions.start(change)
        elif change and change.run and change.run.state != "parked":
            change.run.seated = True

    def _write(self, batch: list[Settled]) -> list[Settled]:
        def write(item: Settled) -> Node | None:
            change = item.planned.change
            return self.cluster.patch_node(change.node, patch) if change and (patch := change.patch()) else None

        settled = []
        for item, result in zip(batch, self.pool.map(_catching(write), batch), strict=True):
            if isinstance(result, ApiError):
                self._back_off(item.name, result)
                if result.definite:
                    self.places.refused(item.uid)
                continue
            self.dirty.pop(item.name, None)
            self._urgent.pop(item.name, None)
            if len(item.inputs) < len(self.inbox.pending.get(item.name, ())):
                self.mark([item.name])
            self._retry_at.pop(item.name, None)
            self.failing.pop(item.name, None)
            if result:
                item.wrote = True
                self.view.see(result)
            settled.append(item)
        return settled

    def _back_off(self, name: str, error: ApiError) -> None:
        failures = self._retry_at.get(name, (0, 0))[1]
        pause = 0 if isinstance(error, ConflictError) and failures < 3 else min(0.2 * 2 ** min(failures, 8), 15)
        self._retry_at[name] = time.monotonic() + pause, failures + 1
        self.mark([name])
        if not isinstance(error, ConflictError):
            self.failing[name] = error
            log.warning("cannot update the Node; trying again", node=name, error=str(error))


def _note_queued(change: Change | None, code: str, why: str) -> None:
    if change and change.run and change.run.state == "queued" and change.run.code == "Queued":
        transitions.say(change, code, f"queued: {why}")
        change.notify("RemediationQueued", change.run.message)


def _catching(call: Callable[[A], R]) -> Callable[[A], R | ApiError]:
    def caught(argument: A) -> R | ApiError:
        try:
            return call(argument)
        except ApiError as error:
            return error

    return caught
