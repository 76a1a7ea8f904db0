"""Tells clients what became of their inputs, and only then takes those off the stream."""

from collections import Counter, OrderedDict

from nodemend._decisions.faults import health_events
from nodemend._decisions.result import Skip
from nodemend._kube.api import ApiError
from nodemend._records.fault_keys import part, summary
from nodemend._records.intake import Command, Input, Reply, Request, Status
from nodemend._store import faults, intake, metrics, shared_clock, status_store
from nodemend._store.connection import Redis
from nodemend.workers.controller.decider import WorkItem
from nodemend.workers.controller.events import EventRecorder
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.run_status import RunStatus

_TOLD_KEPT = 50_000
_FAILING = "NodeUpdateFailing"


class Replies:
    def __init__(self, redis: Redis, inputs: Inputs, runs: RunStatus, recorder: EventRecorder) -> None:
        self._redis, self._inputs, self._runs, self._recorder = redis, inputs, runs, recorder
        self._told: OrderedDict[str, str] = OrderedDict()  # standing skips: id -> what was said

    def forget(self) -> None:
        """Redis may have lost what was told."""
        self._told.clear()

    def answer(self, items: list[WorkItem]) -> None:
        served = self._served(items)
        for item in items:
            self._tell(item, served)
        self._runs.flush(self._redis)
        with self._redis.pipeline() as transaction:
            for item in items:
                _remember_events(transaction, item)
                for entry_id, given in item.inputs.items():
                    _reply(transaction, item, given)
                    intake.remove(transaction, entry_id)
            transaction.execute()
        for item in items:
            self._inputs.done(item.name, item.inputs)

    def report_failure(self, name: str, error: ApiError, *, has_run: bool) -> None:
        """Say why a node's inputs are not getting onto it. Requests wait; a `cancel` drops those that never did."""
        why = f"{name}: nodemend cannot update the Node: {error}"
        requests: dict[str, Status] = {}
        for entry_id, given in list(self._inputs.pending.get(name, {}).items()):
            if isinstance(given, Request):
                requests[entry_id] = Status(**given.asked(), node=name, state="queued", code=_FAILING, message=why)
            elif isinstance(given, Command) and error.definite:
                drops = requests if given.verb == "cancel" and not has_run else {}
                for status in drops.values():
                    status.state, status.code, status.ended = "cancelled", "Cancelled", shared_clock.now()
                    status.message = f"{name}: cancelled by {given.by}"
                    status_store.post(self._redis, status)
                intake.answer(self._redis, given.id, Reply() if drops else Reply(refusal=why))
                self._drop(name, [*drops, entry_id])
                drops.clear()
        for status in requests.values():
            if (posted := status_store.find(self._redis, status.id)) and not posted.node_uid and posted.message != why:
                status_store.post(self._redis, status)

    def _drop(self, name: str, entry_ids: list[str]) -> None:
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

    def _tell(self, item: WorkItem, served: set[str]) -> None:
        result = item.result
        for event in result.patch.events if result.patch else ():
            self._recorder.record(item.name, item.uid, event)
        for skip in filter(self._is_news, (skip for id_, skip in result.skips.items() if id_ not in served)):
            self._runs.conclude(item.name, item.uid, skip.outcome)
            if item.uid or not skip.standing:  # a publisher can make up names without end
                self._recorder.record(item.name, item.uid, skip.event)
        for over in result.skips_over:
            self._told.pop(over, None)

    def _is_news(self, skip: Skip) -> bool:
        if not skip.standing:
            return True
        if self._told.get(skip.outcome.id) == skip.outcome.code:
            return False
        self._told[skip.outcome.id] = skip.outcome.code
        if len(self._told) > _TOLD_KEPT:
            self._told.popitem(last=False)
        return True


def _reply(redis: Redis, item: WorkItem, given: Input) -> None:
    reply = item.result.replies.get(given.id)
    if reply and isinstance(given, Command):
        intake.answer(redis, given.id, reply)
    elif reply and reply.run not in ("", given.id):
        status_store.join(redis, given.id, reply.run)


def _remember_events(redis: Redis, item: WorkItem) -> None:
    heard, patch = item.result.heard, item.result.patch
    for effect, number in Counter(one.effect for one in heard).items():
        metrics.EVENTS.add(redis, effect, amount=number)
    if heard and item.uid:
        entries = ((faults.Entry(item.uid, part(e.agent), summary(e), effect), at) for e, at, effect in heard)
        faults.remember(redis, item.name, entries)
    if heard and patch:
        faults.keep_last_seen(redis, item.name, health_events.worth_keeping(patch, item.result.last_seen))
