"""Keeps what clients read in Redis up to date, and answers an input only once its status is there."""

import math
from collections.abc import Callable, Mapping
from itertools import islice

from nodemend._decisions.admission.fleet_state import QueueReason
from nodemend._decisions.admission.limits import Admission
from nodemend._kube.api import ApiError
from nodemend._records.steps import StepReport
from nodemend._store import journal
from nodemend.config.settings import Settings
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.decider import WorkItem
from nodemend.workers.controller.events import EventRecorder
from nodemend.workers.controller.fault_status import FaultStatus
from nodemend.workers.controller.fleet_status import FleetStatus
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.node_journal import NodeJournal
from nodemend.workers.controller.notifier import Notifier
from nodemend.workers.controller.replies import Replies
from nodemend.workers.controller.roll_status import RollStatus
from nodemend.workers.controller.run_status import RunStatus
from nodemend.workers.startup import Connections

_SHOWN_A_TURN = 256  # runs whose limit has changed, as thousands do at a pause or after a canary


class StatusReporter:
    def __init__(
        self,
        settings: Settings,
        connections: Connections,
        cache: Cache,
        inputs: Inputs,
        budget: BudgetLedger,
        set_aside: Callable[[], dict[str, str]],
        rolls: RollStatus,
    ) -> None:
        self._redis, self._cache, self._rolls = connections.redis, cache, rolls
        self._notifier = Notifier(settings.notify)
        self.runs, self._faults = RunStatus(self._notifier, cache.will_park), FaultStatus(cache)
        self.recorder = EventRecorder(connections, settings)
        self._replies = Replies(self._redis, cache, inputs, self.runs, self.recorder)
        self._journal = NodeJournal(cache, settings.pool_selectors())
        self._fleet = FleetStatus(self._redis, cache, budget, set_aside, self._notifier)
        self._to_show: dict[str, None] = {}  # an ordered set

    def close(self) -> None:
        self.recorder.close()

    def tick(self) -> None:
        self.recorder.retry_pending()

    def resync(self, *, in_doubt: bool) -> None:
        self.runs.resync(self._redis)
        self._faults.resync(self._redis)
        self._journal.resync(self._redis, in_doubt=in_doubt)
        for entry in self._cache.entries.values():
            self.runs.show(entry)
        if in_doubt:
            self._notifier.resync(self._redis)
            self._replies.forget()
            self._fleet.forget()
        self._rolls.forget()

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        self._faults.node_changed(old, new)
        self._journal.node_changed(old, new)
        if new:
            if new.run and new.run.cancelled and not (old and old.run and old.run.cancelled):
                self.runs.forget_wait(new.node.name)  # which would hide the cancel
            self.recorder.node_changed(old, new)
            self.runs.show(new, first=old is None)

    def step_requeued(self, report: StepReport) -> None:
        self.runs.step_requeued(report)
        self._show(report.node)

    def note_admission(self, admission: Admission) -> None:
        """Call it before the changes that followed, so that a run is never shown as queued without its limit."""
        self._to_show |= dict.fromkeys([*self.runs.note_queue_reasons(admission.queue_reasons), *admission.admitted])

    def idle_seconds(self) -> float:
        return 0 if self._to_show or self._journal.unsent else math.inf

    def turn(
        self, items: list[WorkItem], failing: Mapping[str, ApiError], queue_reasons: Mapping[str, QueueReason]
    ) -> None:
        """`failing` has the nodes that could not be written."""
        for name in [*islice(self._to_show, _SHOWN_A_TURN), *self.runs.to_be_parked]:
            self._show(name)
            self._to_show.pop(name, None)
        self._faults.flush(self._redis)
        self._rolls.post(self._redis, queue_reasons)
        self._fleet.post(self._rolls.under_way)
        self._replies.answer(items)
        self._journal.flush(self._redis)
        for name, error in failing.items():
            self._replies.report_failure(name, error, has_run=self._cache.run(name) is not None)

    def make_room(self, items: list[WorkItem]) -> None:
        """In place of `turn`, while Redis is full."""
        self._replies.make_room(items)
        journal.trim(self._redis)

    def _show(self, name: str) -> None:
        entry = self._cache.entries.get(name)
        if not (entry and entry.run):
            self.runs.to_be_parked.pop(name, None)
        if entry:
            self.runs.show(entry)
