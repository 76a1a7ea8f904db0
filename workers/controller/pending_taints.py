"""Keeps the pending taints on the Nodes in line with the rolls. `_decisions/rolls/taints.py` says what they mean.

An evicted pod is scheduled again within milliseconds. So a drain takes its first step only once the taints that are
to steer its pods have been written. All of this follows from the Nodes and pods as they are, so a new leader
finishes what the last one began.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from nodemend._decisions.admission.fleet_state import QueueReason
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.rolls import canaries, taints
from nodemend._decisions.rolls.gangs import GangId
from nodemend._decisions.rolls.membership import RULES, is_draining, roll_of
from nodemend._records.rolls import Progress, Vacated
from nodemend._records.run import Run
from nodemend._store import shared_clock
from nodemend._values.codes import ROLL_WAITS, Code
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.roll_queue import RollQueue
from nodemend.workers.controller.workqueue import Priority, Workqueue

_PATIENCE = 10  # seconds for which a drain awaits the taints
_SECONDS, _SECONDS_A_RUN = 0.1, 0.0005  # between two looks at every queued run
_CLOSED = (Code.OUTSIDE_WINDOW, Code.BREAKER_OPEN)


class PendingTaints:
    def __init__(self, cache: Cache, rolls: RollQueue, workqueue: Workqueue) -> None:
        self.stopped: dict[str, str] = {}  # by roll: why it needs a person
        self.barred: dict[str, str] = {}  # the nodes with NoSchedule, each with its roll
        self._cache, self._rolls, self._workqueue = cache, rolls, workqueue
        self._lifted: dict[str, bool] = {}  # by roll, once it has been looked at: whether it is to have no taints
        self._vacated: dict[str, Vacated] = {}  # by node, until its run has that
        self._owed: dict[str, str] = {}  # by node: the effect that it is yet to get
        self._started: dict[str, float] = {}  # by node: since when its drain has awaited the taints
        self._look_at = 0.0

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        entry = new or old
        assert entry is not None
        name, run = entry.node.name, new.run if new else None
        effect, roll = taints.effect_on(entry.node), roll_of(run)
        if name not in self._rolls.queued or (run and run.vacated):
            self._vacated.pop(name, None)
        if new is None or self._owed.get(name) == effect:
            self._owed.pop(name, None)
        self.barred.pop(name, None)
        if roll and effect == taints.BAR:
            self.barred[name] = roll
        before = old.run if old else None
        if run and roll and is_draining(run) and not (before and is_draining(before) and before.forced == run.forced):
            self._started[name] = time.monotonic()
            if self._lifted.get(roll):  # it moves again
                self._look_at = 0

    def keep(self, patch: NodePatch, reason: QueueReason | None) -> None:
        """Draft the taint that the node is to have."""
        name, run, roll = patch.node.name, patch.run, roll_of(patch.run)
        unknown = roll not in self._lifted and self._rolls.queued.get(name) == roll and name not in self._vacated
        if run is None or (roll and run.state == "queued" and unknown):
            self._owed.pop(name, None)
            return
        vacated = run.vacated or self._vacated.get(name)
        effect = self._wanted(run, reason, vacated=vacated is not None)
        taints.apply(patch, effect, vacated)
        self._owed.pop(name, None)
        if effect and effect != taints.effect_on(patch.node):
            self._owed[name] = effect
        if effect != taints.BAR:
            self._vacated.pop(name, None)

    def vacate(self, gang: GangId, nodes: Iterable[str], queue_reasons: Mapping[str, QueueReason]) -> None:
        """Keep the gang off those of its nodes that are still to be taken."""
        for name in nodes:
            run = self._cache.run(name) if name in self._rolls.queued and name not in self._vacated else None
            if run and not run.vacated and self._wanted(run, queue_reasons.get(name), vacated=True) == taints.BAR:
                self._vacated[name], self._owed[name] = self._interruption(gang, nodes), taints.BAR
                self._workqueue.mark([name], Priority.URGENT)

    def review(
        self, queue_reasons: Mapping[str, QueueReason], batches: Mapping[str, Progress], busy_again: set[str]
    ) -> None:
        if time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + _SECONDS + len(self._rolls.queued) * _SECONDS_A_RUN
            self._look_at_each(queue_reasons, batches)
        if not self._rolls.queued:
            return
        now, gangs = shared_clock.now(), set[GangId]()
        for name in self._rolls.draining - busy_again:
            if run := self._cache.run(name):
                load = self._rolls.load(name, run, now)
                gangs |= load.gangs if run.forced else load.evicted
        for gang in sorted(gangs):
            self.vacate(gang, self._cache.pods.nodes_of(gang), queue_reasons)

    def awaited(self) -> set[str]:
        """The nodes whose drains must not take a step yet."""
        owed = any(name not in self._workqueue.failing for name in self._owed)
        blind = self._cache.pods.being_listed and bool(self._rolls.queued)
        now, began = shared_clock.now(), time.monotonic() - _PATIENCE

        def waits(name: str) -> bool:
            run = self._cache.run(name) if name in self._rolls.draining else None
            return run is not None and (blind or (owed and not self._rolls.load(name, run, now).empty))

        self._started = {name: at for name, at in self._started.items() if at > began and waits(name)}
        return set(self._started)

    def _interruption(self, gang: GangId, nodes: Iterable[str]) -> Vacated:
        """One for all of the gang's nodes, so that they stay together in the order."""
        known = (self._vacated.get(name) for name in nodes)
        fresh = Vacated(gang=str(gang), at=shared_clock.now())
        return next((one for one in known if one and one.gang == fresh.gang), fresh)

    def _wanted(self, run: Run, reason: QueueReason | None, *, vacated: bool) -> str | None:
        lifted = self._lifted.get(roll_of(run) or "", False)
        return taints.wanted(run, vacated=vacated, stopped=lifted, closed=bool(reason and reason.code in _CLOSED))

    def _look_at_each(self, queue_reasons: Mapping[str, QueueReason], batches: Mapping[str, Progress]) -> None:
        by_roll = defaultdict(list)
        for name, roll in self._rolls.queued.items():
            by_roll[roll].append(name)
        self._lifted = {roll: lifted for roll, lifted in self._lifted.items() if roll in by_roll}
        self._owed = {
            n: effect for n, effect in self._owed.items() if n in self._rolls.queued or n in self._workqueue.busy
        }
        self.stopped = {}
        for roll, names in by_roll.items():
            self._judge(
                roll, names, [queue_reasons[name] for name in names if name in queue_reasons], batches.get(roll)
            )
            if roll in self._lifted:
                self._workqueue.mark(
                    [name for name in names if self._differs(name, queue_reasons.get(name))], Priority.BATCH
                )

    def _judge(self, roll: str, names: list[str], reasons: Collection[QueueReason], progress: Progress | None) -> None:
        """A roll that has stopped gets its taints back only when it moves again, and not at a pause, say."""
        if progress and canaries.have_failed(progress):
            self._lifted[roll], self.stopped[roll] = True, canaries.failure(roll, progress).why
        elif self._rolls.runs[roll]["running"] or any(reason.code in ROLL_WAITS for reason in reasons):
            self._lifted[roll] = False
        elif reasons and all(reason.needs_a_person for reason in reasons):
            self._lifted[roll], self.stopped[roll] = True, next(iter(reasons)).why
        elif reasons and roll not in self._lifted:  # as the last leader left it
            nodes = filter(None, map(self._cache.node, names))
            self._lifted[roll] = roll != RULES and not any(map(taints.effect_on, nodes))

    def _differs(self, name: str, reason: QueueReason | None) -> bool:
        entry = self._cache.entries.get(name)
        if not (entry and entry.run):
            return False
        effect = self._wanted(entry.run, reason, vacated=bool(entry.run.vacated) or name in self._vacated)
        if effect and effect != taints.effect_on(entry.node):
            self._owed[name] = effect
        return effect != taints.effect_on(entry.node)
