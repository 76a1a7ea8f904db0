"""Leases the runs that are due, and sends their chains.

Each message has the token of its lease, and a worker takes a step only while that token stands. So one run has one
chain at a time, and if a message or its worker is lost, the lease lapses and the run comes due again.
"""

import secrets
import time
from collections.abc import Collection, Container, Iterable, Sequence
from functools import partial

from nodemend._decisions import node_records
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.rolls.pods import summary_of
from nodemend._decisions.runs import deadlines
from nodemend._kube.cluster import ATTACHMENTS, BUDGETS
from nodemend._records.steps import StepMessage, StepReport
from nodemend._store import heartbeats, schedule, shared_clock
from nodemend._store.connection import Redis
from nodemend._values.codes import Code
from nodemend.tasks import chain
from nodemend.tasks.app import FENCE_QUEUE, QUEUE
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.decider import WorkItem
from nodemend.workers.controller.informers import Informers
from nodemend.workers.controller.pod_deadlines import PodDeadlines
from nodemend.workers.controller.probes import Probes
from nodemend.workers.controller.wakeups import Wakeups

_POLL_SECONDS = 2  # between the steps of a drain while a watch that would wake it is broken
_LOOK_SECONDS = 0.25  # at the due set, even with no reason to
# Seconds by which a new run goes ahead in a backlog, so that its pods are stopping while other runs take their steps.
_HEAD_START = 60


class Dispatcher:
    def __init__(self, redis: Redis, cache: Cache, lease: float, probes: Probes) -> None:
        self._redis, self._cache, self._lease, self._probes = redis, cache, lease, probes
        self._wakeups, self._pod_deadlines = Wakeups(), PodDeadlines(redis, lease)
        self._stopped: set[str] = set()  # nodes to take off the schedule
        self._admitted: set[str] = set()
        self._withheld: list[str] = []  # they were due
        self._fencing: set[str] = set()
        self._new_fences: set[str] = set()
        self._look_at = self._polled_at = self._api_server_away_at = 0.0
        self._unsynced: Collection[str] = ()

    def listen(self, informers: Informers, gang_keys: Sequence[str]) -> None:
        wakeups, self._unsynced = self._wakeups, informers.unsynced
        summarize = partial(summary_of, gang_keys=gang_keys)
        informers.watch_pods(self._cache.pods, summarize, wakeups.missed_some, wakeups.pod_changed, wakeups.follows)
        informers.watch(BUDGETS, wakeups.missed_some, wakeups.budget_changed)

    def resync(self, *, in_doubt: bool) -> None:
        scheduled = schedule.scheduled(self._redis)
        running = {name for name, entry in self._cache.entries.items() if entry.running}
        self._wakeups.wake(running - scheduled)
        self._stopped |= scheduled - running
        if in_doubt:
            self._api_server_away_at = heartbeats.api_server_away_at(self._redis)
            schedule.cap_leases(self._redis, self._lease)
            self._wakeups.wake(running)
            self._cache.attachments.doubt(running)

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        if new:
            self._wakeups.node_changed(old, new)
            self._pod_deadlines.node_changed(old, new)
        elif old:
            self._wakeups.node_deleted(old.node.name)
        if old and new and new.running and not old.running:
            self._admitted.add(new.node.name)
        if old and old.running and not (new and new.running):
            self._stopped.add(old.node.name)
        if new and new.run and new.running and new.run.stage == "fence":
            self._new_fences |= {new.node.name} - self._fencing
            self._fencing.add(new.node.name)
        elif old:
            self._fencing.discard(old.node.name)

    def step_requeued(self, report: StepReport) -> None:
        self._wakeups.step_requeued(report)
        self._look_at = 0

    def follow_up(self, items: Iterable[WorkItem], admitted: Iterable[str]) -> None:
        """Wake the runs that the controller has changed. Where it ended a stage, close the stage's row in Flower."""
        self._wakeups.wake(name for name in admitted if self._cache.entries[name].running)
        written = [patch for item in items if item.wrote and (patch := item.result.patch)]
        self._wakeups.wake(patch.node.name for patch in written if patch.before and patch.before.state == "running")
        for patch in filter(_ends_a_stage, written):
            _close_row(patch)

    def turn(self, with_place: Container[str], withheld: Container[str]) -> float:
        """Returns the seconds until there is more to do.

        Only verifies and runs on the Node UIDs in `with_place` take a step, and none on the nodes in `withheld`.
        """
        if self._unsynced and time.monotonic() - self._polled_at > _POLL_SECONDS:
            self._polled_at = time.monotonic()
            self._wakeups.missed_some()
        self._take_stock()
        let_go = any(name not in withheld for name in self._withheld)
        if self._reschedule() or let_go or time.monotonic() >= self._look_at:
            names, pause = schedule.due(self._redis, QUEUE)
            others = [name for name in names if name not in self._fencing]
            names = [*schedule.due_among(self._redis, list(self._fencing), FENCE_QUEUE), *others]
            self._look_at = time.monotonic() + min(pause, _LOOK_SECONDS)
            ready = self._with_a_place(names, with_place)
            self._stopped.update(name for name in names if name not in ready)
            self._withheld = [name for name in ready if name in withheld]
            if ready := {name: entry for name, entry in ready.items() if name not in withheld}:
                self._send(ready)
        self._pod_deadlines.turn()
        return 0 if self._stopped else self._look_at - time.monotonic()

    def start_fences(self, with_place: Container[str], unjudged: Container[str]) -> None:
        """Ahead of `turn`, which in a storm comes half a second later."""
        names = [name for name in self._with_a_place(self._new_fences, with_place) if name not in unjudged]
        self._new_fences = set()
        for name in names:
            schedule.wake(self._redis, name)
        if due := schedule.due_among(self._redis, names, FENCE_QUEUE):
            self._take_stock()
            self._send(self._with_a_place(due, with_place))

    def _take_stock(self) -> None:
        """Of what a step is told."""
        self._cache.attachments.in_step = ATTACHMENTS not in self._unsynced
        if (
            away := self._probes.api_server_away_at
        ) > self._api_server_away_at:  # only a leader tells: a standby may be cut off
            heartbeats.note_api_server_away(self._redis, away)
            self._api_server_away_at = away

    def _with_a_place(self, names: Iterable[str], with_place: Container[str]) -> dict[str, CachedNode]:
        entries = map(self._cache.entries.get, names)
        return {e.node.name: e for e in entries if e and e.running and (e.node.uid in with_place or e.verifying)}

    def _reschedule(self) -> bool:
        """Returns whether a run was woken. If Redis fails here, the resync that follows makes up for it."""
        stopped, admitted, due = self._stopped, self._admitted, self._wakeups.take_due() | self._admitted
        self._stopped, self._admitted = set(), set()
        attachments = self._cache.attachments
        with self._redis.pipeline(transaction=False) as pipeline:
            for name in stopped:
                self._wakeups.forget(name)
                schedule.drop(pipeline, name)
            for name in attachments.take_changed():
                run = self._cache.run(name)
                if run and run.state == "running" and (run.before_signal or run.emptying):
                    schedule.note_volumes(pipeline, name, attachments.for_step(name))
                    due.add(name)
            for name in due:
                schedule.wake(pipeline, name, _HEAD_START if name in admitted else 0)
            pipeline.execute()
        return bool(due)

    def _send(self, entries: dict[str, CachedNode]) -> None:
        tokens, now = {name: secrets.token_hex(8) for name in entries}, shared_clock.now()
        with self._redis.pipeline(transaction=False) as pipeline:
            for name, token in tokens.items():
                schedule.lease(pipeline, name, token, self._lease, self._cache.attachments.for_step(name))
            pipeline.execute()
        for name, entry in entries.items():
            run = entry.run
            assert run is not None
            self._wakeups.step_sent(name, run)
            message = StepMessage(
                run=run.id, token=tokens[name], node=entry.node, boot=entry.boot.encode() if entry.boot else ""
            )
            if run.stage == "fence":
                message.api_server_away_at = self._api_server_away_at
            chain.send(message, run, overdue=deadlines.overdue(run, now))


def _ends_a_stage(patch: NodePatch) -> bool:
    old, new = patch.before, patch.run
    if old is None or old.state != "running":
        return False
    if new and (new.id, new.state) == (old.id, "running"):
        return new.stage != old.stage and (new.code == Code.ESCALATED or "fence" in (old.stage, new.stage))
    return True


def _close_row(patch: NodePatch) -> None:
    old, new = patch.before, patch.run
    assert old is not None
    end = new if new and new.id == old.id else patch.memory.outcomes[-1]
    message = StepMessage(run=old.id, token="", node=patch.node, closing_text=f"{end.code}: {end.message}")
    chain.send(message, node_records.read_run(patch.node) or old)
