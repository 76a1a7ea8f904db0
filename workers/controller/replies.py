"""Tells clients what became of their inputs, and only then takes those off the stream."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import islice

import structlog
from cachetools import FIFOCache

from nodemend._decisions.faults import recoveries
from nodemend._decisions.result import Skip
from nodemend._kube.api import ApiError
from nodemend._records.explanations import explanation
from nodemend._records.fault_keys import part, summary
from nodemend._records.intake import Command, Input, Reply, Request
from nodemend._records.journal import AuditRecord, audit_record
from nodemend._records.status import HealthEventEntry, Status
from nodemend._store import faults, intake, journal, metrics, set_aside, shared_clock, status_store
from nodemend._store.connection import Redis
from nodemend._store.intake import EntryId
from nodemend._values.codes import Code
from nodemend.config.pools import DEFAULT
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.decider import WorkItem
from nodemend.workers.controller.events import EventRecorder
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.run_status import RunStatus
from nodemend.workers.controller.throttle import Throttle

log = structlog.get_logger()

_TOLD_KEPT = 50_000
_OWED_KEPT, _OWED_AT_ONCE = 20_000, 64
_SECONDS_A_NAME = 3


class Replies:
    def __init__(self, redis: Redis, cache: Cache, inputs: Inputs, runs: RunStatus, recorder: EventRecorder) -> None:
        self._redis, self._inputs, self._runs, self._recorder = redis, inputs, runs, recorder
        self._cache = cache
        self._owed: deque[WorkItem] = deque(maxlen=_OWED_KEPT)  # answers that a full Redis could not take
        self._unknown_names = Throttle(set_aside.KEPT, _SECONDS_A_NAME)
        self._told: FIFOCache[str, str] = FIFOCache(_TOLD_KEPT)  # standing skips: id -> what was said

    def forget(self) -> None:
        """Redis may have lost what was told."""
        self._told.clear()

    def make_room(self, items: list[WorkItem]) -> None:
        """While Redis is full, the inputs leave the stream first, and are answered once that is possible."""
        with self._redis.pipeline(transaction=False) as pipeline:
            for item in items:
                for entry_id in item.inputs:
                    intake.remove(pipeline, entry_id)
            pipeline.execute()
        for item in items:
            self._inputs.done(item.name, item.inputs)
            self._record_events(item)
            asked: dict[EntryId, Input] = {
                entry_id: given for entry_id, given in item.inputs.items() if isinstance(given, Request | Command)
            }
            if asked:
                result = replace(item.result, patch=None, health_events=[], last_seen={})
                self._owed.append(replace(item, inputs=asked, result=result))

    def answer(self, items: list[WorkItem]) -> None:
        while self._owed:
            self._answer(first := list(islice(self._owed, _OWED_AT_ONCE)))
            for _ in first:
                self._owed.popleft()
        self._answer(items)

    def _answer(self, items: list[WorkItem]) -> None:
        served = self._served(items)
        for item in items:
            self._tell(item, served)
        self._runs.flush(self._redis)
        with self._redis.pipeline() as transaction:
            for item in items:
                _remember_events(transaction, item)
                self._name_unknown(transaction, item)
                for entry_id, given in item.inputs.items():
                    _reply(transaction, item, given)
                    intake.remove(transaction, entry_id)
            if audited := [record for item in items for record in self._audit(item)]:
                journal.add_audit(transaction, audited)
            transaction.execute()
        for item in items:
            self._inputs.done(item.name, item.inputs)

    def _audit(self, item: WorkItem) -> Iterator[AuditRecord]:
        for given in item.inputs.values():
            if not isinstance(given, Request | Command):
                continue
            reply, skip = item.result.replies.get(given.id, Reply()), item.result.skips.get(given.id)
            if skip and skip.outcome.code == Code.REPLAYED and given.id in item.result.replies:
                yield self._record(given, "accepted")
            elif skip or reply.refusal:
                yield self._record(given, "skipped" if skip else "refused", skip.why if skip else reply.refusal)
            else:
                yield self._record(given, "accepted" if isinstance(given, Request) else "done", reply.done, reply.run)

    def _record(self, given: Request | Command, answer: str, detail: str = "", run: str = "") -> AuditRecord:
        entry = self._cache.entries.get(given.node)
        record = audit_record(given, given.at, (entry.pool or DEFAULT) if entry else "", answer, detail)
        record.run, record.final = run, True
        return record

    def report_failure(self, name: str, error: ApiError, *, has_run: bool) -> None:
        """Say why a node's inputs are not getting onto it. Requests wait; a `cancel` drops those that never did."""
        why = explanation(name, f"nodemend cannot update the Node: {error}")
        requests: dict[EntryId, Status] = {}
        for entry_id, given in self._inputs.decoded(name):
            if isinstance(given, Request):
                requests[entry_id] = Status(
                    **given.asked(), **why.fields(), node=name, state="queued", code=Code.NODE_UPDATE_FAILING
                )
            elif not (isinstance(given, Command) and error.definite):
                continue
            elif given.verb == "cancel" and requests and not has_run:
                self._cancel(requests.values(), given)
                dropped = [one for id_, one in self._inputs.decoded(name) if id_ in requests]
                records = [self._record(one, "accepted", run=one.id) for one in dropped if isinstance(one, Request)]
                journal.add_audit(self._redis, [*records, self._record(given, "done")])
                self._drop(name, [*requests, entry_id])
                requests = {}
            else:
                intake.answer(self._redis, given.id, Reply(refusal=why.message))
                journal.add_audit(self._redis, [self._record(given, "refused", why.message)])
                self._drop(name, [entry_id])
        for status in requests.values():
            posted = status_store.find(self._redis, status.id)
            if posted and not posted.node_uid and posted.message != why.message:
                status_store.post(self._redis, status)

    def _cancel(self, statuses: Iterable[Status], command: Command) -> None:
        for status in statuses:
            status.state, status.code, status.ended = "cancelled", Code.CANCELLED, shared_clock.now()
            explanation(status.node, f"cancelled by {command.by}").apply_to(status)
            status_store.post(self._redis, status)
        intake.answer(self._redis, command.id, Reply())

    def _drop(self, name: str, entry_ids: list[EntryId]) -> None:
        for entry_id in entry_ids:
            intake.remove(self._redis, entry_id)
        self._inputs.done(name, entry_ids)

    def _served(self, items: list[WorkItem]) -> set[str]:
        """The skipped requests that have had a run: after a lost reply one comes up again, and its Node may be gone."""
        ids = [run_id for item in items for run_id, skip in item.result.skips.items() if not skip.standing]
        if not ids:
            return set()
        self._runs.flush(self._redis)
        found = zip(ids, status_store.find_all(self._redis, ids), strict=True)
        return {run_id for run_id, status in found if status and status.node_uid and status.state != "skipped"}

    def _record_events(self, item: WorkItem) -> None:
        for event in item.result.patch.events if item.result.patch else ():
            self._recorder.record(item.name, item.uid, event)

    def _name_unknown(self, redis: Redis, item: WorkItem) -> None:
        """A fault that is reported under a name which fits no node, or several, would otherwise go unseen."""
        if not item.why_unknown:
            return
        if not (faulty := [one.event for one in item.result.health_events if not one.event.is_healthy]):
            return
        metrics.NODELESS.add(redis, amount=len(faulty))
        if self._unknown_names.allows(""):
            self._unknown_names.spend("")
            log.warning(f"{item.name}: {item.why_unknown}, so nothing is done about {summary(faulty[0])}")
            set_aside.note(redis, f"events for {item.name}", item.why_unknown)

    def _tell(self, item: WorkItem, served: set[str]) -> None:
        result = item.result
        self._record_events(item)
        for skip in filter(self._is_new, (skip for id_, skip in result.skips.items() if id_ not in served)):
            self._runs.conclude(item.name, item.uid, skip.outcome)
            if item.uid or not skip.standing:  # a publisher can make up names without end
                self._recorder.record(item.name, item.uid, skip.event)
        for over in result.skips_over:
            self._told.pop(over, None)

    def _is_new(self, skip: Skip) -> bool:
        if not skip.standing:
            return True
        if self._told.get(skip.outcome.id) == skip.outcome.code:
            return False
        self._told[skip.outcome.id] = skip.outcome.code
        return True


def _reply(redis: Redis, item: WorkItem, given: Input) -> None:
    reply = item.result.replies.get(given.id)
    if reply and isinstance(given, Command):
        intake.answer(redis, given.id, reply)
    elif reply and reply.run not in ("", given.id):
        status_store.join(redis, given.id, reply.run)


def _remember_events(redis: Redis, item: WorkItem) -> None:
    effects, patch = item.result.health_events, item.result.patch
    for effect, number in Counter(one.effect for one in effects).items():
        metrics.EVENTS.add(redis, effect, amount=number)
    if effects and item.uid:
        entries = ((HealthEventEntry(item.uid, part(e.agent), summary(e), effect), at) for e, at, effect in effects)
        faults.remember(redis, item.name, entries)
    if effects and patch:
        faults.keep_last_seen(redis, item.name, recoveries.worth_keeping(patch, item.result.last_seen))
