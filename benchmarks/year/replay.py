"""Replays a trace under one configuration."""

from collections.abc import Sequence
from functools import partial
from unittest import mock

from benchmarks.year.cases import Case
from benchmarks.year.clock import START, Clock
from benchmarks.year.controller import Controller
from benchmarks.year.meter import Figures, Meter
from benchmarks.year.server import Server
from benchmarks.year.trace import Fault
from benchmarks.year.worker import Worker
from nodemend._records.journal import NodeState
from nodemend._records.status import Status
from nodemend._store import shared_clock
from nodemend._values.actions import UNDER_WAY

_MOST_TURNS = 1000  # at one moment


def replay(faults: Sequence[Fault], nodes: int, case: Case) -> Figures:
    """`nodes` is the size of the fleet, since a trace names only the servers that had a fault."""
    clock = Clock()
    with mock.patch.object(shared_clock, "now", clock.read):
        return _Replay(faults, nodes, case, clock).run()


def record(faults: Sequence[Fault], nodes: int, case: Case) -> tuple[list[NodeState], list[Status]]:
    """What the leader would have given the history."""
    clock = Clock()
    with mock.patch.object(shared_clock, "now", clock.read):
        replayed = _Replay(faults, nodes, case, clock)
        replayed.run()
    return list(replayed.controller.journal.unsent), list(replayed.controller.tickets.statuses.values())


class _Replay:
    def __init__(self, faults: Sequence[Fault], nodes: int, case: Case, clock: Clock) -> None:
        settings = case.settings()
        self._clock = clock
        self._woken: dict[str, None] = {}  # an ordered set
        self._look_at: dict[str, float | None] = {}  # by node: when its waiting run is due again
        names = [f"gpu-{number}" for number in range(nodes)]
        self._servers = {name: Server(name, clock, case.cure, settings.label.reboot.key, self._wake) for name in names}
        self.controller, self._worker = Controller(settings, self._servers), Worker(settings)
        self._meter = Meter(faults, self._servers, self.controller.cache)
        in_trace = dict(zip(dict.fromkeys(fault.server for fault in faults), self._servers.values(), strict=False))
        for fault in faults:
            clock.at(START + fault.start, partial(in_trace[fault.server].fault_starts, fault))
            clock.at(START + fault.end, partial(in_trace[fault.server].fault_ends, fault))

    def run(self) -> Figures:
        self._settle()
        last = self._clock.now
        for event in self._clock.events():
            if self._clock.now > last:
                self._meter.add(self._clock.now - last)
                last = self._clock.now
            event()
            self._settle()
        return self._meter.figures(tickets=len(self.controller.tickets.ids))

    def _wake(self, name: str) -> None:
        self._woken[name] = None

    def _settle(self) -> None:
        """The engine takes no time: it has turns until nothing changes any more."""
        for _ in range(_MOST_TURNS):
            names, self._woken = list(self._woken), {}
            if not names:
                return
            self.controller.look_at(names)
            for name in names:
                self._attend(self._servers[name])
            self._meter.note(names)
        raise RuntimeError(f"the engine does not come to rest on {', '.join(self._woken)}")

    def _attend(self, server: Server) -> None:
        """A worker takes a run that is running, and a technician verifies a sound machine whose run is at rest."""
        entry = self.controller.cache.entries[server.name]
        due = None
        if entry.running:
            due = self._worker.work(server, entry.boot, self._clock.now)
        elif entry.run and entry.run.state not in UNDER_WAY and server.up and not server.faults:
            server.ask_to_verify()
        if due and due != self._look_at.get(server.name):
            self._clock.at(due, partial(self._look_again, server.name))
        self._look_at[server.name] = due

    def _look_again(self, name: str) -> None:
        if self._look_at[name] == self._clock.now:
            self._wake(name)
