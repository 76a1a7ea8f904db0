"""Keeps what clients read of each roll in Redis: its progress, the gangs that it has interrupted, and its end."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from msgspec.structs import replace

from nodemend._decisions.admission.fleet_state import QueueReason
from nodemend._decisions.rolls import progress as progress_rules
from nodemend._decisions.rolls.canaries import FAILED
from nodemend._decisions.rolls.gangs import GangId
from nodemend._decisions.rolls.membership import RULES, options_of
from nodemend._decisions.rolls.needs import Needs
from nodemend._decisions.rolls.room import fits, free_on
from nodemend._records.ledger import Place
from nodemend._records.reports import Gang, Roll
from nodemend._records.rolls import Progress
from nodemend._records.run import Run
from nodemend._store import shared_clock, status_store
from nodemend._store.connection import Redis
from nodemend._values.codes import ROLL_WAITS, Code
from nodemend.config.pools import DEFAULT
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.pending_taints import PendingTaints
from nodemend.workers.controller.roll_queue import RollQueue

_SHOWN, _NEXT = 20, 10
_SECONDS, _SECONDS_A_RUN = 0.1, 0.0001  # between two looks
_NO_END_IN_SIGHT = (Code.PAUSED, Code.OUTSIDE_WINDOW, Code.BREAKER_OPEN, Code.LEDGER_UNAVAILABLE)


class RollStatus:
    def __init__(self, cache: Cache, budget: BudgetLedger, rolls: RollQueue, taints: PendingTaints) -> None:
        self.under_way: tuple[Roll, ...] = ()
        self._cache, self._budget, self._rolls, self._taints = cache, budget, rolls, taints
        self._posted: dict[str, Roll] = {}
        self._progress: dict[str, Progress] = {}  # the ledger may drop a batch before its last report
        self._look_at = 0.0

    def forget(self) -> None:
        """Redis may have lost what was posted."""
        self._posted, self._look_at = {}, 0

    def post(self, redis: Redis, queue_reasons: Mapping[str, QueueReason]) -> None:
        self._progress |= self._budget.batches()
        if time.monotonic() < self._look_at or not self._budget.writer.known:
            return
        size = len(self._rolls.queued) + 2 * len(self._rolls.runs)
        self._look_at = time.monotonic() + _SECONDS + size * _SECONDS_A_RUN
        reports = dict(self._reports(queue_reasons))
        with redis.pipeline(transaction=False) as pipeline:
            for roll, report in reports.items():
                if report.batch and report != self._posted.get(roll):
                    status_store.post_roll(pipeline, report)
            pipeline.execute()
        live = self._rolls.runs.keys() | self._budget.ledger.batches.keys()
        self._posted = {roll: report for roll, report in reports.items() if roll in live}
        self._progress = {roll: progress for roll, progress in self._progress.items() if roll in live}
        self.under_way = tuple(report for report in reports.values() if report.queued or report.running)[:_SHOWN]

    def _reports(self, queue_reasons: Mapping[str, QueueReason]) -> Iterator[tuple[str, Roll]]:
        places, following = defaultdict(list), defaultdict(list)
        for place in self._budget.ledger.places.values():
            places[place.batch].append(place)
        for name in self._rolls.order:
            if roll := self._rolls.queued.get(name):
                following[roll].append(name)
        kept = self._kept_waiting()
        for roll in dict.fromkeys((*self._rolls.runs, *self._progress, *self._posted)):
            progress = self._progress.get(roll, Progress())
            report = self._report(roll, progress, places[roll])
            reasons = Counter(queue_reasons[name].code for name in following[roll] if name in queue_reasons)
            ends = self._end(report, progress, places[roll], reasons)
            yield roll, replace(report, next=tuple(following[roll][:_NEXT]), kept_waiting=kept.get(roll, ()), ends=ends)

    def _report(self, roll: str, progress: Progress, places: list[Place]) -> Roll:
        runs = self._rolls.runs.get(roll, {})
        numbers = {state: len(runs.get(state, ())) for state in ("queued", "running", "done", "failed")}
        left = [place for place in places if place.vacant_since is None and self._cache.run(place.node) is None]
        numbers["failed"] += sum(place.lost is not None for place in places)
        numbers["left_out"] = max(progress.size - progress.done - len(left) - sum(numbers.values()), 0)
        numbers["done"] += progress.done + sum(bool(progress_rules.success(one, self._cache.records)) for one in left)
        report = replace(
            self._posted.get(roll) or Roll(batch=None if roll == RULES else roll),
            **numbers,
            canaries={name: "failed" if result in FAILED else result for name, result in progress.canaries.items()},
            interrupted=tuple(Gang(**dict(gang)) for gang in progress.interrupted),
            gangs_interrupted=progress.gangs,
            gpus_interrupted=progress.gpus,
            stopped=self._taints.stopped.get(roll),
        )
        entries = (self._cache.entries.get(name) for names in runs.values() for name in names)
        report = replace(report, pools=tuple(sorted({*report.pools, *(one.pool or DEFAULT for one in entries if one)})))
        if roll == RULES or not (run := self._one_of(roll)):
            return report
        options = options_of(run)
        limits = {"max_concurrent": options.max_concurrent or None, "canary": options.canary or None}
        return replace(report, **limits, idle_until=_time(options.idle_until))

    def _one_of(self, roll: str) -> Run | None:
        """A retry may have dropped a limit, so a run that has yet to start is asked first."""
        runs = self._rolls.runs.get(roll, {})
        found = (self._cache.run(name) for state in ("queued", "running") for name in runs.get(state, ()))
        return next((run for run in found if run and options_of(run) is run.roll), None)

    def _end(self, report: Roll, progress: Progress, places: list[Place], reasons: Counter[Code]) -> datetime | None:
        if report.stopped or not (report.queued or report.running) or any(reasons[code] for code in _NO_END_IN_SIGHT):
            return None
        now, running = shared_clock.now(), self._rolls.runs[report.batch or RULES]["running"]
        began = [place.since for place in places if place.node in running]
        width = min(self._cache.fleet_state({}).capacity, report.max_concurrent or report.queued + report.running)
        if began and reasons.keys() - ROLL_WAITS:
            width = len(began)  # some limit lets no more start
        busy = reasons[Code.AWAITING_IDLE]
        ends = progress_rules.ends_at(progress, report.queued - busy, began, width, now)
        if ends and busy and report.idle_until:
            ends = progress_rules.ends_at(progress, busy, (), width, max(ends, report.idle_until.timestamp()))
        return _time(ends)

    def _kept_waiting(self) -> dict[str, tuple[Gang, ...]]:
        pods = self._cache.pods
        stuck: dict[Needs, set[GangId]] = defaultdict(set)
        for pod in pods.unscheduled() if self._taints.barred else ():
            if pod.gang and pod.unschedulable and not pod.leaving:
                stuck[pod.needs].add(pod.gang)
        found: dict[str, set[GangId]] = defaultdict(set)
        for name, roll in self._taints.barred.items() if stuck else ():
            if node := self._cache.node(name):
                free = free_on(node, pods.on(name))
                found[roll].update(*(gangs for needs, gangs in stuck.items() if fits(needs, node, free)))
        return {roll: tuple(map(pods.size, sorted(gangs)[:_SHOWN])) for roll, gangs in found.items()}


def _time(moment: float | None) -> datetime | None:
    return datetime.fromtimestamp(int(moment), UTC) if moment else None
