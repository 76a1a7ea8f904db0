"""Keeps the order of planned work up to date, and tells admission what it must know of rolls.

A batch reaches its Nodes a few dozen at a time, and has no order until the last of them. Meanwhile only nodes start
that no order would put later.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from nodemend._decisions.admission.fleet_state import FleetState, QueueReason, Turn, turns_of
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.rolls import membership, requeueing
from nodemend._decisions.rolls.canaries import is_done
from nodemend._decisions.rolls.membership import options_of, roll_of
from nodemend._decisions.rolls.order import Candidate, as_candidate, awaiting_idle, order
from nodemend._decisions.rolls.pods import Load, load_of
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._records.snapshots import Drain
from nodemend._records.steps import StepReport
from nodemend._store import shared_clock
from nodemend._values.codes import Code
from nodemend.workers.controller.cache import Cache, CachedNode

_SHORT = 200  # a longer queue is not put in order at each admission
_SECONDS_A_RUN = 0.0004  # between two orderings, which thus take the same share of time at any length
_STALE_SECONDS = 5  # time alone changes the order: marks run out, and limits pass
_ARRIVAL_SECONDS = 5  # without a further request applied, after which a batch goes on without the rest
_ORDERING = QueueReason(Code.ORDERING, "ordering", "the order of its roll is being worked out")


class RollQueue:
    def __init__(self, cache: Cache) -> None:
        self.runs: dict[str, dict[str, set[str]]] = {}  # node names, by batch or RULES and by state or `done`
        self.queued: dict[str, str] = {}  # by node: the roll whose order it follows
        self.draining: set[str] = set()
        self.order: list[str] = []
        self._cache = cache
        self._turns: dict[str, Turn] = {}
        self._loads: dict[str, tuple[Drain, Load]] = {}
        self._blocked: dict[str, str] = {}  # by node: the run whose drain waits for pods
        self._arrivals: dict[str, tuple[int, float]] = {}  # by batch: the requests to come, and since when that many
        self._arriving: set[str] = set()
        self._left: dict[str, tuple[str, float]] = {}  # by node: the batch that drained it, and when that ended
        self._changed, self._ordered_at = False, float("-inf")

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        entry = new or old
        assert entry is not None
        name, before, run = entry.node.name, old.run if old else None, new.run if new else None
        if not (before or run):
            return
        self._file(name, _heading(before), _heading(run))
        roll = roll_of(run)
        queued = run and roll and run.state == "queued"
        if name in self.queued or queued:
            self._changed |= _for_the_order(old) != _for_the_order(new)
        self.queued.pop(name, None)
        if queued and roll:
            self.queued[name] = roll
        if run and roll and membership.is_draining(run):
            self.draining.add(name)
        else:
            if before and name in self.draining:
                self._left[name] = before.batch, time.monotonic()
            self.draining.discard(name)
            self._blocked.pop(name, None)
        if not (queued or name in self.draining):
            self._loads.pop(name, None)

    def step_requeued(self, report: StepReport) -> None:
        self._blocked.pop(report.node, None)
        if report.code == Code.DRAIN_BLOCKED:
            self._blocked[report.node] = report.run

    def taken_for(self, name: str) -> str | None:
        """The batch that has taken the node. The watch of pods may trail its run's end."""
        run = self._cache.run(name)
        if run and run.state != "queued" and run.batch:
            return run.batch
        return self._left[name][0] if name in self._left else None

    def follow_pods(self) -> None:
        changed, since = self._cache.pods.take_changed(), time.monotonic() - _STALE_SECONDS
        self._left = {name: left for name, left in self._left.items() if left[1] > since}
        self._changed |= changed is None or not self.queued.keys().isdisjoint(changed)
        for name in list(self._loads) if changed is None else changed:
            self._loads.pop(name, None)

    def load(self, name: str, run: Run, now: float) -> Load:
        policy, known = run.policy.drain, self._loads.get(name)
        if known is None or known[0] is not policy or now >= known[1].until:
            known = self._loads[name] = policy, load_of(self._cache.pods.on(name), policy, now)
        return known[1]

    def reorder(self, drafts: Mapping[str, NodePatch], to_come: Counter[str]) -> bool:
        """Returns whether it did. `to_come` counts each batch's requests that are neither on a Node nor in a draft."""
        new = {name: patch.run for name, patch in drafts.items() if patch.run and _joins_the_order(patch)}
        self._note_arrivals(to_come)
        if self._cache.pods.being_listed or not (new or self.queued):
            self.order, self._turns, self._changed = [], {}, True
            return False
        age, length = time.monotonic() - self._ordered_at, len(self.queued) + len(new)
        self._changed |= bool(new)
        if not (self._changed or age > _STALE_SECONDS) or (length > _SHORT and age < length * _SECONDS_A_RUN):
            return False
        now, runs = shared_clock.now(), {name: self._cache.run(name) for name in self.queued} | new
        candidates = [
            self._candidate(node, run, now)
            for name, run in runs.items()
            if run and run.batch not in self._arriving and (node := self._cache.node(name))
        ]
        self.order = order(candidates, self._cache.pods.size)
        self._turns = turns_of(self.order, (one.created for one in candidates))
        self._changed, self._ordered_at = False, time.monotonic()
        return True

    def informed(self, fleet_state: FleetState, places: int, unwritable: Container[str]) -> FleetState:
        """`places` is how many are in use."""
        free, now = fleet_state.capacity - places, fleet_state.now

        def roll_reason(node: Node, run: Run) -> QueueReason | None:
            if self._cache.pods.being_listed:
                return _ORDERING
            candidate, options = self._candidate(node, run, now), options_of(run)
            if candidate.awaits_idle:
                return awaiting_idle(candidate.load, options.idle_until, now)
            if now < options.idle_until and not self._cache.pods.in_step:
                return awaiting_idle(None, options.idle_until, now)
            if node.name in self._turns or self._needs_no_order(run, candidate.load, free):
                return None
            return _ORDERING

        return replace(
            fleet_state, turns=self._turns, roll_reason=roll_reason, blocked=self._only_waiting(unwritable, now)
        )

    def busy_again(self) -> Iterator[str]:
        """Nodes that started because they were idle, but got a gang or a marked pod just before the cordon."""
        now = shared_clock.now()
        for name in self.draining if self._cache.pods.in_step else ():
            node, run = self._cache.node(name), self._cache.run(name)
            if node and run and run.roll and self._candidate(node, run, now).awaits_idle and self._can_undo(name, run):
                yield name

    def _can_undo(self, name: str, run: Run) -> bool:
        return requeueing.possible(run, self._cache.entries[name].faults)

    def _candidate(self, node: Node, run: Run, now: float) -> Candidate:
        return as_candidate(node, run, self.load(node.name, run, now), now)

    def _needs_no_order(self, run: Run, load: Load, free: int) -> bool:
        """An empty node comes first anyway, and lone pods have nowhere finished to go if all start at once."""
        if options_of(run).canary:
            return False
        left = self._arrivals.get(run.batch, (0, 0))[0] + len(self.runs.get(run.batch, {}).get("queued", ()))
        return load.empty or (load.idle and not run.roll and left < free)

    def _only_waiting(self, unwritable: Container[str], now: float) -> list[str]:
        """First those that wait for a job's end, which can take days; then those that have done least."""
        found = []
        for name, run_id in self._blocked.items():
            node, run = self._cache.node(name), self._cache.run(name)
            if node and run and run.id == run_id and name not in unwritable and self._can_undo(name, run):
                found.append((not self.load(name, run, now).waited_for, -run.since, node.uid))
        return [uid for *_, uid in sorted(found)]

    def _note_arrivals(self, to_come: Counter[str]) -> None:
        now, before = time.monotonic(), self._arrivals
        self._arrivals = {
            batch: before[batch] if before.get(batch, (0, 0))[0] == left else (left, now)
            for batch, left in to_come.items()
        }
        arriving = {batch for batch, (_, since) in self._arrivals.items() if now - since < _ARRIVAL_SECONDS}
        self._changed |= arriving != self._arriving
        self._arriving = arriving

    def _file(self, name: str, before: tuple[str, str] | None, after: tuple[str, str] | None) -> None:
        if before and before != after and before[0] in self.runs:
            self.runs[before[0]][before[1]].discard(name)
            if not any(self.runs[before[0]].values()):
                del self.runs[before[0]]
        if after:
            self.runs.setdefault(after[0], defaultdict(set))[after[1]].add(name)


def _heading(run: Run | None) -> tuple[str, str] | None:
    """A run that has left its batch's order is still one of its nodes."""
    if run is None or not (roll := run.underlying.batch or roll_of(run)):
        return None
    if run.state in ("queued", "running"):
        return roll, run.state
    return roll, "done" if is_done(run) else "failed"


def _for_the_order(entry: CachedNode | None) -> object:
    run = entry.run if entry else None
    return entry and run and (entry.node.ready, run.id, run.state, run.action, run.vacated, run.roll, roll_of(run))


def _joins_the_order(patch: NodePatch) -> bool:
    run, before = patch.live, patch.before
    if run.state != "queued" or not roll_of(run):
        return False
    return before is None or (before.state, before.action, roll_of(before)) != ("queued", run.action, roll_of(run))
