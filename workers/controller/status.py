"""Passes what the leader learns to the parts that tell it, in the order that they need."""

from collections.abc import Mapping

from nodemend._decisions.admission.limits import Admission
from nodemend._kube.api import ApiError
from nodemend._store.schedule import Report
from nodemend.config.settings import Settings
from nodemend.workers.controller.budget import Places
from nodemend.workers.controller.cache import Entry, View
from nodemend.workers.controller.decider import Settled
from nodemend.workers.controller.events import Announcer
from nodemend.workers.controller.fault_status import Mirror
from nodemend.workers.controller.fleet_status import FleetReporter
from nodemend.workers.controller.inputs import Inbox
from nodemend.workers.controller.replies import Answerer
from nodemend.workers.controller.run_status import Runs
from nodemend.workers.startup import Connections


class Reporter:
    def __init__(self, settings: Settings, connections: Connections, view: View, inbox: Inbox, places: Places) -> None:
        self._redis, self._view = connections.redis, view
        self.runs, self._mirror = Runs(), Mirror(view)
        self.announcer = Announcer(connections, settings)
        self._answerer = Answerer(self._redis, inbox, self.runs, self.announcer)
        self._fleet = FleetReporter(self._redis, view, places)
        self._to_show: list[str] = []

    def close(self) -> None:
        self.announcer.close()

    def beat(self) -> None:
        self.announcer.settle()

    def resync(self, *, in_doubt: bool) -> None:
        self.runs.resync(self._redis)
        self._mirror.resync(self._redis)
        for entry in self._view.entries.values():
            self.runs.show(entry)
        if in_doubt:
            self._answerer.forget()
            self._fleet.forget()

    def node_changed(self, old: Entry | None, new: Entry | None) -> None:
        self._mirror.node_changed(old, new)
        if new:
            self.announcer.node_changed(old, new)
            self.runs.show(new, first=old is None)

    def step_parked(self, report: Report) -> None:
        self.runs.step_parked(report)
        self._show(report.node)

    def note_admission(self, admission: Admission) -> None:
        """Call it before the changes that followed, so that a run is never shown as queued without its limit."""
        self._to_show += [*self.runs.held(admission.held), *admission.admitted]

    def turn(self, settled: list[Settled], failing: Mapping[str, ApiError]) -> None:
        """`failing` has the nodes that could not be written."""
        for name in self._to_show:
            self._show(name)
        self._to_show.clear()
        self._mirror.flush(self._redis)
        self._fleet.post()
        self._answerer.answer(settled)
        for name, error in failing.items():
            entry = self._view.entries.get(name)
            self._answerer.excuse(name, error, has_run=bool(entry and entry.run))

    def _show(self, name: str) -> None:
        if entry := self._view.entries.get(name):
            self.runs.show(entry)
