"""Ends the runs of Nodes that no longer exist, which have no record left to say how, and settles their places."""

import time

from nodemend._decisions.admission import places
from nodemend._decisions.admission.places import Fate
from nodemend._decisions.runs import external_changes, protection, transitions
from nodemend._decisions.runs.endings import final_state
from nodemend._records.explanations import explanation
from nodemend._records.ledger import Place
from nodemend._records.memory import Event, Outcome
from nodemend._records.run import RunRequest
from nodemend._records.status import Status
from nodemend._store import shared_clock, status_store
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code, EventReason
from nodemend.config.settings import Settings
from nodemend.workers.controller.budget import LOOK_SECONDS, BudgetLedger
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.status import StatusReporter
from nodemend.workers.startup import Connections

_BEFORE_THE_SIGNAL = (None, "drain", "detach_volumes")
_EVENTS: dict[str, Code | EventReason] = {
    "succeeded": Code.REMEDIATION_SUCCEEDED,
    "failed": EventReason.REMEDIATION_FAILED,
    "cancelled": EventReason.REMEDIATION_CANCELLED,
}


class DeletedNodes:
    """Workers go on without a leader, so a run may have signalled unseen. In doubt it has, which keeps its place."""

    def __init__(
        self, settings: Settings, connections: Connections, cache: Cache, budget: BudgetLedger, reporter: StatusReporter
    ) -> None:
        self._cluster, self._redis, self._per_label = connections.cluster, connections.redis, settings.budget.per_label
        self._cache, self._budget = cache, budget
        self._runs, self._recorder = reporter.runs, reporter.recorder
        self._looked_at = float("-inf")

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        if old and not new and not (old.error and old.node.uid in self._budget.ledger.places):
            self._seen(old)

    def _seen(self, entry: CachedNode) -> None:
        node, run, now = entry.node, entry.run, shared_clock.now()
        place, fate = self._budget.ledger.places.get(node.uid), places.fate("", signalled=False, unverified=False)
        if run:
            let_go = node.deleting and (due := protection.let_go_at(node, run)) is not None and due <= now
            in_doubt = entry.last_seen and entry.running and not self._runs.waiting(node.name, run)
            if run.has_place and not let_go:
                signalled = run.signal is not None or in_doubt
                fate = places.fate(run.action, signalled=signalled, unverified="unverified" in run.demands)
            outcome = external_changes.node_gone(node.name, run, fate, failed=final_state(run) == "failed", now=now)
            if let_go:
                why = explanation(node.name, protection.LET_GO)
                outcome = transitions.outcome_of(run, final_state(run), Code.LET_GO, why, now)
            self._end(node.name, node.uid, outcome)
        self._close_rest(node.name, node.uid, "terminated" if fate == "terminated" else "deleted")
        if place and run and run.has_place:
            place = place.model_copy(update=places.describe(node, run, self._per_label))
        elif run or (not node.cordoned and node.ready == "True"):  # it was parked or back in service
            place = None
        self._budget.node_deleted(
            node.uid, place and places.vacated(place, fate, run.signal.at if run and run.signal else now)
        )

    def find_missed(self, *, with_statuses: bool) -> None:
        """Nodes that went while no controller watched, or whose records could not be read."""
        if not with_statuses and time.monotonic() - self._looked_at < LOOK_SECONDS:
            return
        self._looked_at = time.monotonic()
        for uid, place in self._budget.unaccounted().items():
            if (node := self._cluster.node(place.node)) and node.uid == uid:
                self._cache.update(node, listed=True)
            else:
                self._missed(uid, place)
        for uid, place in self._budget.take_lost().items():
            self._warn(uid, place)
        if not with_statuses:
            return
        for status in list(self._runs.live.values()):
            node = self._cache.node(status.node)
            if (node is None or node.uid != status.node_uid) and status.id in self._runs.live:
                signalled = status.stage not in _BEFORE_THE_SIGNAL and status.state != "parked"
                self._close_rest(
                    status.node, status.node_uid, places.fate(status.action, signalled=signalled, unverified=False)
                )

    def _missed(self, uid: str, place: Place) -> None:
        now, live = shared_clock.now(), self._statuses(place.node, uid)
        status = next((one for one in live if one.code != Code.FOLLOWING), None)
        status = status or status_store.find(self._redis, place.run)
        action, signalled = place.action, not place.deleted or place.action == "terminate"
        if status and status.node_uid == uid and status.code not in (Code.CORRUPT_RECORD, Code.NEWER_RECORD):
            if _gave_up_its_place(status):
                self._close_rest(place.node, uid, "deleted")
                self._budget.node_deleted(uid, None)
                return
            action = status.action
            signalled &= status.state in UNDER_WAY or status.stage not in _BEFORE_THE_SIGNAL or status.ended is not None
        fate = places.fate(action, signalled=signalled, unverified=place.unverified)
        self._close_rest(place.node, uid, fate)
        if not live:
            request = RunRequest.model_validate({"id": place.run, "action": place.action, "created": now})
            self._end(place.node, uid, external_changes.node_gone(place.node, request, fate, failed=False, now=now))
        self._budget.node_deleted(uid, places.vacated(place, fate, now))

    def _statuses(self, name: str, uid: str) -> list[Status]:
        return [status for run_id in self._runs.runs_of(name) if (status := self._runs.live[run_id]).node_uid == uid]

    def _close_rest(self, name: str, uid: str, fate: Fate) -> None:
        """End the node's runs by their status."""
        for status in self._statuses(name, uid):
            request, failed = RunRequest(**RunRequest.fields_of(status)), status.state == "failed"
            self._end(name, uid, external_changes.node_gone(name, request, fate, failed=failed, now=shared_clock.now()))

    def _end(self, name: str, uid: str, outcome: Outcome) -> None:
        event = Event(run=outcome.id, reason=_EVENTS[outcome.state], message=outcome.message, at=outcome.ended)
        if outcome.state != "succeeded":
            event.code, event.warning = outcome.code, outcome.state == "failed"
            event.cause = outcome.code if event.warning else ""
        self._recorder.record_now(name, uid, event)  # before the ledger forgets the run, so that a crash cannot lose it
        self._runs.end(name, uid, outcome)

    def _warn(self, uid: str, place: Place) -> None:
        name, present = place.node, (node := self._cache.node(place.node)) is not None and node.uid == uid
        what, until = "its Node is gone", "a new node is Ready"
        if present:
            what, until = "its record was removed", "it is Ready and uncordoned"
        text = f"{name}: {what}, and it never returned to service; it keeps its place until {until}"
        message = f"{text}, or `nodemend release {name}`"
        event = Event(run=place.run, reason=EventReason.NODE_LOST, message=message, warning=True, at=shared_clock.now())
        self._recorder.ensure(name, uid, event)
        self._recorder.record(name, uid, event)


def _gave_up_its_place(status: Status) -> bool:
    """Whether the last leader had settled that, and only not written the ledger."""
    if status.ended is None:
        return status.state == "parked"
    if status.code == Code.NODE_DELETED:
        return status.state == "cancelled"
    return status.code in (Code.RELEASED, Code.CANCELLED, Code.RECOVERED) or (
        status.code == Code.REMEDIATION_SUCCEEDED and status.action == "reboot"
    )
