"""Keeps the status of runs in Redis in line with the records on the Nodes."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from msgspec.structs import replace

from nodemend._decisions import fence_report, reconcile
from nodemend._decisions.admission.fleet_state import QueueReason
from nodemend._decisions.runs.endings import release_obstacle
from nodemend._records import jobs
from nodemend._records.base import UnreadableError
from nodemend._records.explanations import Explanation, explanation
from nodemend._records.ladder import OPEN, shown
from nodemend._records.memory import Outcome
from nodemend._records.run import Run, RunRequest
from nodemend._records.status import FaultSummary, Status, TimelineItem
from nodemend._records.steps import StepReport
from nodemend._store import metrics, shared_clock, status_store
from nodemend._store.connection import Redis
from nodemend._values.actions import ACTIONS, UNDER_WAY
from nodemend._values.codes import Code
from nodemend.workers.controller.cache import CachedNode
from nodemend.workers.controller.notifier import Notifier

_TIMELINE_KEPT = 40
_PARKING_SECONDS = 30  # after which a failure is told although its Node could not be parked


_AT_ONCE = 128  # statuses; a transaction takes memory in Redis until it runs, so a large one could fill it


class RunStatus:
    def __init__(self, notifier: Notifier, will_park: Callable[[CachedNode], bool]) -> None:
        self._notifier, self._will_park = notifier, will_park
        self.to_be_parked: dict[str, float] = {}  # by node: since when its news has been held back for that
        self.live: dict[str, Status] = {}  # by run id
        self._by_node: dict[str, set[str]] = {}
        self._waits: dict[str, StepReport] = {}
        self._shown_waits: dict[str, tuple[str, str, StepReport]] = {}  # each with the run and message that it covers
        self._queue_reasons: dict[str, QueueReason] = {}
        self._ended: set[str] = set()  # in Redis already; reset at each resync
        self._unsent: dict[str, tuple[Status, bool]] = {}
        self._began = shared_clock.now()
        self._outcomes: Counter[tuple[str, str]] = Counter()
        self._steps: Counter[tuple[str, str, str]] = Counter()
        self._arrived: dict[str, str] = {}  # Nodes seen for the first time: name -> UID
        self._limits: dict[str, str] = {}
        self._limits_sent: dict[str, str] = {}

    def resync(self, redis: Redis) -> None:
        """Learn what Redis has, so that `show` adds only what it lacks."""
        self._ended, self._limits_sent = status_store.ended_ids(redis), {}
        posted = {status.id: status for status in status_store.live(redis) if status.node_uid}
        for status in self.live.values():
            if status.id not in posted or posted[status.id].timeline != status.timeline:
                self._unsent.setdefault(status.id, (status, status.code != Code.FOLLOWING))
                self._notifier.note(posted.get(status.id), status)
        for status in posted.values():
            if status.id not in self.live and status.id not in self._unsent:
                self._keep(status)

    def waiting(self, name: str, run: Run) -> bool:
        wait = self._waits.get(name)
        if wait is None or run.state != "running":
            return False
        return (wait.run, wait.stage, wait.step) == (run.id, run.stage, run.step_index)

    def step_requeued(self, report: StepReport) -> None:
        self._waits.pop(report.node, None)
        if report.code:
            self._waits[report.node] = report

    def forget_wait(self, name: str) -> None:
        self._waits.pop(name, None)

    def note_queue_reasons(self, reasons: Mapping[str, QueueReason]) -> list[str]:
        """Returns the nodes for which that is a change."""
        new = []
        for name, reason in reasons.items():
            old = self._queue_reasons.get(name)
            if old is not reason and not (old and reason.same_limit(old)):
                new.append(name)
        new += self._queue_reasons.keys() - reasons.keys()
        self._queue_reasons = dict(reasons)
        self._limits = {reason.limit: reason.why for reason in reasons.values() if reason.limit}
        return new

    def show(self, entry: CachedNode, *, first: bool = False) -> None:
        node, run = entry.node, entry.run
        if first:
            self._arrived[node.name] = node.uid
        verified = any(self.live[run_id].verify_only for run_id in self._by_node.get(node.name, ()))
        for outcome in entry.outcomes:
            self.end(node.name, node.uid, outcome)
        if entry.error:
            self._show_unreadable(entry, entry.error)
            return
        recorded = set()
        if run and run.verification:
            recorded.add((before := run.verification.before).id)
            if before.id not in self.live:
                self._post(self._status_of(entry, before))
        if run:
            recorded.add(run.id)
            status = self._status_of(entry, run)
            status.awaits_parking = self._awaits_parking(entry, status)
            self._post(status, current=True, again=verified and not run.verification)
        if run and run.next:
            recorded.add(run.next.id)
            why = explanation(node.name, f"{run.next.action} follows when the {run.action} under way has ended")
            self._post(replace(_status(node.name, node.uid, run.next), code=Code.FOLLOWING, **why.fields()))
        for run_id in self.runs_of(node.name) - recorded:
            if (status := self.live[run_id]).node_uid == node.uid:
                why = explanation(node.name, "its record was removed from the Node")
                self._post(replace(_stopped(status, "cancelled", Code.RECORD_REMOVED, why), ended=shared_clock.now()))

    def _awaits_parking(self, entry: CachedNode, status: Status) -> bool:
        previous, name = self.live.get(status.id), entry.node.name
        told = previous is not None and previous.state == status.state and not previous.awaits_parking
        since = self.to_be_parked.pop(name, time.monotonic())
        if not told and self._will_park(entry) and time.monotonic() - since < _PARKING_SECONDS:
            self.to_be_parked[name] = since
        return name in self.to_be_parked

    def _show_unreadable(self, entry: CachedNode, error: UnreadableError) -> None:
        name, uid = entry.node.name, entry.node.uid
        if entry.managed and all(self.live[run_id].code == Code.FOLLOWING for run_id in self.runs_of(name)):
            stand_in = RunRequest(id=uid, action="cordon", created=shared_clock.now())
            self._post(_status(name, uid, stand_in), current=True)
        code, why = reconcile.unreadable(name, error)
        for run_id in self.runs_of(name):
            self._post(_stopped(self.live[run_id], "failed", code, explanation(name, why)), current=True)

    def runs_of(self, name: str) -> set[str]:
        return set(self._by_node.get(name, ()))

    def end(self, name: str, uid: str, outcome: Outcome) -> None:
        if outcome.id not in self._ended or outcome.id in self.live:
            self.conclude(name, uid, outcome)

    def conclude(self, name: str, uid: str, outcome: Outcome) -> None:
        fields = {key: getattr(outcome, key) for key in ("state", "stage", "code", "ended", *Explanation._fields)}
        if previous := self.live.get(outcome.id):
            fields |= {"notes": previous.notes, "faults": previous.faults}
        steps, its_jobs = shown(outcome.steps), jobs.shown(outcome.jobs)
        self._post(replace(_status(name, uid, outcome), steps=steps, jobs=its_jobs, **fields))

    def flush(self, redis: Redis) -> None:
        if self._limits and self._limits != self._limits_sent:
            status_store.post_limits(redis, self._limits)
            self._limits_sent = self._limits
        while len(self._unsent) > _AT_ONCE:
            with redis.pipeline() as transaction:
                for status, current in (first := list(islice(self._unsent.values(), _AT_ONCE))):
                    self._send(transaction, status, current=current)
                transaction.execute()
            for status, _ in first:
                self._sent(status.id)
        with redis.pipeline() as transaction:
            for status, current in self._unsent.values():
                self._send(transaction, status, current=current)
            for labels, number in self._outcomes.items():
                metrics.OUTCOMES.add(transaction, *labels, amount=number)
            for step, number in self._steps.items():
                metrics.STEPS.add(transaction, *step, amount=number)
            for name, uid in self._arrived.items():
                status_store.disown(transaction, name, uid)
            transaction.execute()
        self._arrived.clear()
        self._outcomes.clear()
        self._steps.clear()
        for run_id in list(self._unsent):
            self._sent(run_id)

    def _send(self, transaction: Redis, status: Status, *, current: bool) -> None:
        status_store.post(transaction, status, current=current)
        self._notifier.queue(transaction, status.id)

    def _sent(self, run_id: str) -> None:
        del self._unsent[run_id]
        self._notifier.queued(run_id)

    def _status_of(self, entry: CachedNode, run: Run) -> Status:
        name = entry.node.name
        status = _status(name, entry.node.uid, run)
        status.state, status.stage, status.deadline = run.state, run.stage, run.deadline or None
        status.notes, status.steps, status.fence = run.notes, shown(run.steps), fence_report.report(entry.node, run)
        status.unfenced = fence_report.unfenced(entry.node, run)
        status.jobs, status.has_verify_jobs = jobs.shown(run.jobs), bool(run.policy.verify.jobs)
        status.faults = tuple(FaultSummary(note.what, note.entities) for note in run.fault_notes(entry.faults))
        if run.parking and run.parking.by_engine:
            status.parked_after = "failed" if run.parking.failure else "held"
            status.parked_for = run.parking.failure or ""
        if run.fencing and run.fencing.held:
            status.deadline = None
        if run.state not in UNDER_WAY:
            status.rests_since = (run.parking and run.parking.stopped) or run.since
            status.release_needs_force = bool(release_obstacle(entry.node, run, entry.faults, shared_clock.now()))
        if run.batched:
            status.batches = list(filter(None, run.batched.asks))
        if (reason := self._queue_reasons.get(name)) and run.state in UNDER_WAY:
            status.code, status.limit, status.budget_size = reason.code, reason.limit, reason.budget_size
            explanation(name, reason.why, queued=True).apply_to(status)
            return status
        source = self._wait_to_show(name, run) or run
        status.code = source.code
        Explanation.of(source).apply_to(status)
        return status

    def _wait_to_show(self, name: str, run: Run) -> StepReport | None:
        """The end of a wait can be reported before the watch shows why. The older message must not return meanwhile."""
        if self.waiting(name, run):
            self._shown_waits[name] = (run.id, run.message, self._waits[name])
        elif name in self._shown_waits and self._shown_waits[name][:2] != (run.id, run.message):
            del self._shown_waits[name]
        return self._shown_waits[name][2] if name in self._shown_waits else None

    def _post(self, status: Status, *, current: bool = False, again: bool = False) -> None:
        """`again` makes it the node's current run once more, although it has not changed."""
        previous = self.live.get(status.id)
        timeline = status.timeline = _extended(previous.timeline if previous else [], status)
        seen_live = previous is not None or (timeline and status.created > self._began)  # not read anew from its Node
        counted = previous is not None and previous.state == status.state
        if previous and previous.state == "parked" and status.state == "failed":  # it was when it failed
            counted = True
        if status.state not in UNDER_WAY and seen_live and not counted:
            action = status.action if status.action in ACTIONS else "other"
            self._outcomes["verify" if status.verify_only else action, status.state] += 1
        if seen_live:
            self._steps.update(_steps_ended(previous, status))
        if status != previous or again:
            self._notifier.note(previous, status)
            self._keep(status)
            self._unsent.pop(status.id, None)  # of two runs that end in one write, a node shows the one stored last
            self._unsent[status.id] = status, current

    def _keep(self, status: Status) -> None:
        ids = self._by_node.setdefault(status.node, set())
        if status.ended is None:
            self.live[status.id] = status
            ids.add(status.id)
            return
        self._ended.add(status.id)
        self.live.pop(status.id, None)
        ids.discard(status.id)
        if not ids:
            del self._by_node[status.node]
            self._waits.pop(status.node, None)
            self._shown_waits.pop(status.node, None)


def _status(name: str, uid: str, request: RunRequest) -> Status:
    return Status(**RunRequest.fields_of(request), node=name, node_uid=uid, state="queued", code="", message="")


def _steps_ended(previous: Status | None, status: Status) -> Iterator[tuple[str, str, str]]:
    before = previous.steps if previous else ()
    for index, step in enumerate(status.steps):
        was_open = index >= len(before) or before[index].result in OPEN
        if was_open and step.result not in (*OPEN, "not_reached"):
            yield step.provider, step.method, step.result


def _stopped(status: Status, state: str, code: Code, why: Explanation) -> Status:
    stopped = {"deadline": None, "limit": "", "budget_size": None, "awaits_parking": False}
    return replace(status, state=state, code=code, **stopped, **why.fields())


def _extended(timeline: list[TimelineItem], status: Status) -> list[TimelineItem]:
    long_queued = len(timeline) > 1 and timeline[-2].state == timeline[-1].state == status.state == "queued"
    if long_queued and status.limit and timeline[-1].code != status.code:
        timeline = timeline[:-1]  # limits take turns in a long roll
    step = (status.state, status.stage, status.code)
    same = bool(timeline) and (timeline[-1].state, timeline[-1].stage, timeline[-1].code) == step
    if not status.code or (same and (status.code != Code.ESCALATED or timeline[-1].message == status.message)):
        return timeline
    # A step is dated when it is seen here, which may be after a worker has already ended the run.
    at = status.ended if status.ended and (not timeline or status.ended > timeline[-1].at) else shared_clock.now()
    item = TimelineItem(at, *step, *Explanation.of(status))
    return [*timeline, item][-_TIMELINE_KEPT:]
