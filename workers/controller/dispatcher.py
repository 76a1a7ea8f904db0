"""Leases the runs that are due, and sends their chains."""

import secrets
import time
from collections.abc import Container, Iterable

from nodemend._decisions.node_patch import Change
from nodemend._decisions.runs import progress
from nodemend._kube.cluster import BUDGETS, PODS
from nodemend._store import schedule, shared_clock
from nodemend._store.connection import Redis
from nodemend._store.schedule import Report
from nodemend.tasks import chain
from nodemend.tasks.app import QUEUE
from nodemend.tasks.messages import Ticket
from nodemend.workers.controller.cache import Entry, View
from nodemend.workers.controller.decider import Settled
from nodemend.workers.controller.informers import News
from nodemend.workers.controller.pod_deadlines import Tidier
from nodemend.workers.controller.wakeups import Waking

_LOOK_SECONDS = 0.25  # at the due set, even with no reason to
# Seconds by which a new run goes ahead in a backlog, so that its pods are stopping while other runs take their steps.
_HEAD_START = 60


class Dispatcher:
    def __init__(self, redis: Redis, view: View, lease: float) -> None:
        self._redis, self._view, self._lease = redis, view, lease
        self._waking, self._tidier = Waking(), Tidier(redis, lease)
        self._stopped: set[str] = set()  # nodes to take off the schedule
        self._admitted: set[str] = set()
        self._look_at = 0.0

    def listen(self, news: News) -> None:
        waking = self._waking
        news.watch(PODS, waking.missed_some, waking.pod_changed, only=waking.follows)
        news.watch(BUDGETS, waking.missed_some, waking.budget_changed)

    def resync(self, *, in_doubt: bool) -> None:
        scheduled = schedule.scheduled(self._redis)
        running = {name for name, entry in self._view.entries.items() if entry.running}
        self._waking.wake(running if in_doubt else running - scheduled)
        self._stopped |= scheduled - running
        self._view.attachments.doubt(running if in_doubt else ())

    def node_changed(self, old: Entry | None, new: Entry | None) -> None:
        if new:
            self._waking.node_changed(old, new)
            self._tidier.node_changed(old, new)
        if old and old.running and not (new and new.running):
            self._stopped.add(old.node.name)

    def step_parked(self, report: Report) -> None:
        self._waking.step_parked(report)
        self._look_at = 0

    def follow_up(self, settled: Iterable[Settled], admitted: Iterable[str]) -> None:
        """Wake the runs that the controller has changed. Where it ended a stage, close the stage's row in Flower."""
        self._admitted.update(admitted)
        written = [change for item in settled if item.wrote and (change := item.planned.change)]
        self._waking.wake(change.node.name for change in written)
        if ended := list(filter(_ends_a_stage, written)):
            with chain.together() as producer:
                for change in ended:
                    _send_farewell(change, producer)

    def turn(self, seated: Container[str]) -> float:
        """Returns the seconds until there is more to do. A run whose node's UID is not `seated` takes no step."""
        if self._reschedule() or time.monotonic() >= self._look_at:
            names, pause = schedule.due(self._redis, QUEUE)
            self._look_at = time.monotonic() + min(pause, _LOOK_SECONDS)
            entries = map(self._view.entries.get, names)
            ready = {e.node.name: e for e in entries if e and e.running and e.node.uid in seated}
            self._stopped.update(name for name in names if name not in ready)
            if ready:
                self._send(ready)
        self._tidier.turn()
        return 0 if self._stopped else self._look_at - time.monotonic()

    def _reschedule(self) -> bool:
        """Returns whether a run was woken. If Redis fails here, the resync that follows makes up for it."""
        stopped, admitted, due = self._stopped, self._admitted, self._waking.take_due() | self._admitted
        self._stopped, self._admitted = set(), set()
        attachments, entries = self._view.attachments, self._view.entries
        with self._redis.pipeline(transaction=False) as pipeline:
            for name in stopped:
                self._waking.forget(name)
                schedule.drop(pipeline, name)
            for name in attachments.take_changed():
                if name in entries and (run := entries[name].run) and run.state == "running" and not run.signal:
                    schedule.note_volumes(pipeline, name, attachments.volumes(name))
                    due.add(name)
            for name in due:
                schedule.wake(pipeline, name, _HEAD_START if name in admitted else 0)
            pipeline.execute()
        return bool(due)

    def _send(self, entries: dict[str, Entry]) -> None:
        tokens, now = {name: secrets.token_hex(8) for name in entries}, shared_clock.now()
        with self._redis.pipeline(transaction=False) as pipeline:
            for name, token in tokens.items():
                schedule.lease(pipeline, name, token, self._lease, self._view.attachments.volumes(name))
            pipeline.execute()
        with chain.together() as producer:
            for name, entry in entries.items():
                run = entry.run
                assert run is not None and run.stage is not None  # noqa: PT018
                self._waking.step_sent(name, run)
                ticket, overdue = Ticket(run=run.id, token=tokens[name], node=entry.node), progress.overdue(run, now)
                chain.send(ticket, run.action, run.stage, overdue=overdue, producer=producer)


def _ends_a_stage(change: Change) -> bool:
    old, new = change.before, change.run
    return old is not None and old.state == "running" and not (new and (new.id, new.state) == (old.id, "running"))


def _send_farewell(change: Change, producer: object) -> None:
    old, new = change.before, change.run
    assert old is not None and old.stage is not None  # noqa: PT018
    end = new if new and new.id == old.id else change.memory.outcomes[-1]
    ticket = Ticket(run=old.id, token="", node=change.node, farewell=f"{end.code}: {end.message}")
    chain.send(ticket, old.action, old.stage, producer=producer)
