"""Ends the runs of Nodes that no longer exist, which have no record left to say how, and settles their places."""

import time

from nodemend._decisions.runs import external_changes
from nodemend._kube.cluster import Cluster
from nodemend._records.intake import UNDER_WAY
from nodemend._records.run import Event, RunRequest
from nodemend._store import shared_clock
from nodemend.workers.controller.budget import LOOK_SECONDS, BudgetLedger
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.status import StatusReporter


class DeletedNodes:
    def __init__(self, cluster: Cluster, cache: Cache, places: BudgetLedger, reporter: StatusReporter) -> None:
        self._cluster, self._cache, self._budget = cluster, cache, places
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
        self._budget.node_deleted(node.uid, signal.at if signal and not signal.while_deleting else None)

    def find_missed(self, *, with_statuses: bool) -> None:
        """Nodes that went while no controller watched. In doubt we terminated them, which keeps their places."""
        if not with_statuses and time.monotonic() - self._looked_at < LOOK_SECONDS:
            return
        self._looked_at = time.monotonic()
        for uid, place in self._budget.unaccounted().items():
            if (node := self._cluster.node(place.node)) and node.uid == uid:
                self._cache.update(node)
                continue
            known = any(self._runs.live[id_].node_uid == uid for id_ in self._runs.runs_of(place.node))
            terminated = self._close_rest(place.node, uid, had_place=True) if known else place.action == "terminate"
            if not known:
                request = RunRequest.model_validate(
                    {"id": place.run, "action": place.action, "created": shared_clock.now()}
                )
                self._end(place.node, uid, request, terminated=terminated)
            self._budget.node_deleted(uid, shared_clock.now() if terminated and not place.deleted else None)
        for status in list(self._runs.live.values()) if with_statuses else ():
            entry = self._cache.entries.get(status.node)
            if entry is None or entry.node.uid != status.node_uid:
                self._close_rest(status.node, status.node_uid)

    def _close_rest(self, name: str, uid: str, *, had_place: bool = False) -> bool:
        """End the node's runs by what the board has. Returns whether one may have come as far as terminating it.

        Workers go on without a leader, so the board can be behind a run that had a place.
        """
        statuses = [s for id_ in self._runs.runs_of(name) if (s := self._runs.live[id_]).node_uid == uid]
        terminated = any(
            status.action == "terminate" and (status.stage == "remediate" or (had_place and status.state in UNDER_WAY))
            for status in statuses
            if status.code != "Following"
        )
        for status in statuses:
            self._end(name, uid, RunRequest(**RunRequest.fields_of(status)), terminated=terminated)
        return terminated

    def _end(self, name: str, uid: str, request: RunRequest, *, terminated: bool) -> None:
        outcome = external_changes.node_gone(name, request, terminated=terminated, now=shared_clock.now())
        reason = "RemediationSucceeded" if terminated else "RemediationCancelled"
        code = "" if terminated else outcome.code
        event = Event(run=request.id, reason=reason, message=outcome.message, code=code, at=outcome.ended)
        self._recorder.emit(name, uid, event)  # before the ledger forgets the run, so that a crash cannot lose it
        self._recorder.ensure(name, uid, event)
        self._runs.end(name, uid, outcome)
