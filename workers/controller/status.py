"""Passes what the leader learns to the parts that tell it, in the order that they need."""

from collections.abc import Mapping

from nodemend._decisions.admission.limits import Admission
from nodemend._kube.api import ApiError
from nodemend._records.steps import StepReport
from nodemend.config.settings import Settings
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.decider import WorkItem
from nodemend.workers.controller.events import EventRecorder
from nodemend.workers.controller.fault_status import FaultStatus
from nodemend.workers.controller.fleet_status import FleetStatus
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.replies import Replies
from nodemend.workers.controller.run_status import RunStatus
from nodemend.workers.startup import Connections


class StatusReporter:
    def __init__(
        self, settings: Settings, connections: Connections, cache: Cache, inputs: Inputs, budget: BudgetLedger
    ) -> None:
        self._redis, self._cache = connections.redis, cache
        self.runs, self._faults = RunStatus(), FaultStatus(cache)
        self.recorder = EventRecorder(connections, settings)
        self._replies = Replies(self._redis, inputs, self.runs, self.recorder)
        self._fleet = FleetStatus(self._redis, cache, budget)
        self._to_show: list[str] = []

    def close(self) -> None:
        self.recorder.close()

    def tick(self) -> None:
        self.recorder.retry_pending()

    def resync(self, *, in_doubt: bool) -> None:
        self.runs.resync(self._redis)
        self._faults.resync(self._redis)
        for entry in self._cache.entries.values():
            self.runs.show(entry)
        if in_doubt:
            self._replies.forget()
            self._fleet.forget()

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        self._faults.node_changed(old, new)
        if new:
            self.recorder.node_changed(old, new)
            self.runs.show(new, first=old is None)

    def step_requeued(self, report: StepReport) -> None:
        self.runs.step_requeued(report)
        self._show(report.node)

    def note_admission(self, admission: Admission) -> None:
        """Call it before the changes that followed, so that a run is never shown as queued without its limit."""
        self._to_show += [*self.runs.held(admission.held), *admission.admitted]

    def turn(self, items: list[WorkItem], failing: Mapping[str, ApiError]) -> None:
        """`failing` has the nodes that could not be written."""
        for name in self._to_show:
            self._show(name)
        self._to_show.clear()
        self._faults.flush(self._redis)
        self._fleet.post()
        self._replies.answer(items)
        for name, error in failing.items():
            self._replies.report_failure(name, error, has_run=self._cache.run(name) is not None)

    def _show(self, name: str) -> None:
        if entry := self._cache.entries.get(name):
            self.runs.show(entry)
