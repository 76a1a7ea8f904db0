"""Leases the runs that are due, and sends their chains."""

import secrets
from collections.abc import Container, Iterable

from nodemend._decisions import progress
from nodemend._store import schedule, shared_time
from nodemend._store.connection import Redis
from nodemend.tasks import chain
from nodemend.tasks.app import QUEUE
from nodemend.tasks.ticket import Ticket
from nodemend.workers.controller.planner import Settled
from nodemend.workers.controller.view import Entry, View
from nodemend.workers.controller.waking import Waking


class Dispatcher:
    def __init__(self, redis: Redis, view: View, waking: Waking, lease: float) -> None:
        self._redis, self._view, self._waking, self._lease = redis, view, waking, lease
        self.stopped: set[str] = set()  # nodes to take off the schedule

    def resync(self, *, wake: bool) -> None:
        scheduled = schedule.scheduled(self._redis)
        running = {name for name, entry in self._view.entries.items() if entry.running}
        self._waking.due |= running if wake else running - scheduled
        self.stopped |= scheduled - running

    def follow_up(self, settled: Iterable[Settled], admitted: Iterable[str]) -> None:
        """Wake the runs that the controller has changed. Where it ended a stage, close the stage's row in Flower."""
        self._waking.due.update(admitted)
        for item in settled:
            if not (item.wrote and (change := item.planned.change)):
                continue
            self._waking.due.add(item.name)
            old, new = change.before, change.run
            goes_on = old and new and (new.id, new.state) == (old.id, "running")
            if old and old.state == "running" and old.stage and not goes_on:
                end = new if new and new.id == old.id else change.memory.outcomes[-1]
                text = f"{end.code}: {end.message}"
                chain.send(Ticket(run=old.id, token="", node=change.node, farewell=text), old.action, old.stage)

    def turn(self, seated: Container[str]) -> float:
        """Returns the seconds until there is more to do. A run whose node's UID is not `seated` takes no step."""
        while self.stopped:
            self._drop(self.stopped.pop())
        if self._waking.due or self._waking.volumes_changed:
            self._wake()
        names, pause = schedule.due(self._redis, QUEUE)
        for name in names:
            entry = self._view.entries.get(name)
            if entry and entry.running and entry.node.uid in seated:
                self._send(entry)
            else:
                self._drop(name)
        return pause

    def _drop(self, name: str) -> None:
        self._waking.drains.pop(name, None)
        schedule.drop(self._redis, name)

    def _wake(self) -> None:
        waking, entries = self._waking, self._view.entries
        with self._redis.pipeline(transaction=False) as pipeline:
            for name in waking.volumes_changed:
                if name in entries and (run := entries[name].run) and run.state == "running" and not run.signal:
                    schedule.note_volumes(pipeline, name, waking.volumes(name))
                    waking.due.add(name)
            for name in waking.due:
                schedule.wake(pipeline, name)
            pipeline.execute()
        waking.volumes_changed.clear()
        waking.due.clear()

    def _send(self, entry: Entry) -> None:
        name, run, token = entry.node.name, entry.run, secrets.token_hex(8)
        assert run is not None and run.stage is not None  # noqa: PT018
        self._waking.step_sent(name, run)
        schedule.lease(self._redis, name, token, self._lease, self._waking.volumes(name))
        ticket = Ticket(run=run.id, token=token, node=entry.node)
        chain.send(ticket, run.action, run.stage, overdue=progress.overdue(run, shared_time.now()))
