"""Ends the runs of Nodes that no longer exist, which have no record left to say how, and settles their places."""

import time

from nodemend._decisions.runs import external_changes
from nodemend._kube.cluster import Cluster
from nodemend._records.ledger import Place
from nodemend._records.memory import Event
from nodemend._records.run import RunRequest
from nodemend._store import shared_clock
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code, EventReason
from nodemend.workers.controller.budget import LOOK_SECONDS, BudgetLedger
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.status import StatusReporter


class DeletedNodes:
    def __init__(self, cluster: Cluster, cache: Cache, budget: BudgetLedger, reporter: StatusReporter) -> None:
        self._cluster, self._cache, self._budget = cluster, cache, budget
        self._runs, self._recorder = reporter.runs, reporter.recorder
        self._looked_at = float("-inf")

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        if old and not new:
            self._seen(old)

    def _seen(self, entry: CachedNode) -> None:
        node, run = entry.node, entry.run
        signal = run.signal if run and run.action == "terminate" else None
        for request in (run, run and run.next):
            if request:
                self._end(node.name, node.uid, request, terminated=signal is not None)
        self._close_rest(node.name, node.uid)
        if signal and not signal.while_deleting:
            self._budget.node_deleted(node.uid, terminated=signal.at)
        else:
            self._budget.node_deleted(node.uid)

    def find_missed(self, *, with_statuses: bool) -> None:
        """Nodes that went while no controller watched. In doubt we terminated them, which keeps their places."""
        if not with_statuses and time.monotonic() - self._looked_at < LOOK_SECONDS:
            return
        self._looked_at = time.monotonic()
        for uid, place in self._budget.unaccounted().items():
            if (node := self._cluster.node(place.node)) and node.uid == uid:
                self._cache.update(node)
            else:
                self._missed(uid, place)
        if not with_statuses:
            return
        for status in list(self._runs.live.values()):
            node = self._cache.node(status.node)
            if node is None or node.uid != status.node_uid:
                self._close_rest(status.node, status.node_uid)

    def _missed(self, uid: str, place: Place) -> None:
        now = shared_clock.now()
        if any(self._runs.live[run_id].node_uid == uid for run_id in self._runs.runs_of(place.node)):
            terminated = self._close_rest(place.node, uid, had_place=True)
        else:
            terminated = place.action == "terminate"
            request = RunRequest.model_validate({"id": place.run, "action": place.action, "created": now})
            self._end(place.node, uid, request, terminated=terminated)
        if terminated and not place.deleted:
            self._budget.node_deleted(uid, terminated=now)
        else:
            self._budget.node_deleted(uid)

    def _close_rest(self, name: str, uid: str, *, had_place: bool = False) -> bool:
        """End the node's runs by their status. Returns whether one may have come as far as terminating it.

        Workers go on without a leader, so the status can be behind a run that had a place.
        """
        statuses = [s for id_ in self._runs.runs_of(name) if (s := self._runs.live[id_]).node_uid == uid]
        terminated = any(
            status.action == "terminate" and (status.stage == "remediate" or (had_place and status.state in UNDER_WAY))
            for status in statuses
            if status.code != Code.FOLLOWING
        )
        for status in statuses:
            self._end(name, uid, RunRequest(**RunRequest.fields_of(status)), terminated=terminated)
        return terminated

    def _end(self, name: str, uid: str, request: RunRequest, *, terminated: bool) -> None:
        outcome = external_changes.node_gone(name, request, terminated=terminated, now=shared_clock.now())
        event = Event(run=request.id, reason=Code.REMEDIATION_SUCCEEDED, message=outcome.message, at=outcome.ended)
        if not terminated:
            event.reason, event.code = EventReason.REMEDIATION_CANCELLED, outcome.code
        self._recorder.emit(name, uid, event)  # before the ledger forgets the run, so that a crash cannot lose it
        self._recorder.ensure(name, uid, event)
        self._runs.end(name, uid, outcome)
