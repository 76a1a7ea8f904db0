"""Adds up a period. docs/reference/reports.md defines each figure."""

import heapq
import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, case, func, select, true

from nodemend._history import gaps, lemons
from nodemend._history.tables import FAULTY, MEMBER, faults, machines, progress, runs, spans
from nodemend._records.history import Cause, Cure, Figures, Machine, Report
from nodemend._records.journal import FAULT, PLANNED
from nodemend._values.actions import UNDER_WAY
from nodemend.config.history import Lemons

_HOUR = 3600
_CAUSES_A_POOL, _WORST = 50, 20


@dataclass
class _Sums:
    """Of a pool, a machine or a cause. Seconds are by the kind of span."""

    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    gpu_seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    faults: int = 0
    episodes: int = 0

    def add(self, kind: str, seconds: float, gpu_seconds: float) -> None:
        self.seconds[kind] += seconds
        self.gpu_seconds[kind] += gpu_seconds

    def lost(self, kind: str) -> dict[str, Any]:
        return {f"{kind}_node_hours": _hours(self.seconds[kind]), f"{kind}_gpu_hours": _hours(self.gpu_seconds[kind])}


@dataclass
class _PoolSums(_Sums):
    machines: set[str] = field(default_factory=set)
    faulty_machines: set[str] = field(default_factory=set)
    repair_seconds: "array[float]" = field(default_factory=lambda: array("d"))
    unattended: int = 0
    runs: Counter[str] = field(default_factory=Counter)


def report(
    connection: Connection, since: float, until: float, pools: Sequence[str] | None, rule: Lemons, now: float
) -> Report:
    """Of these pools, or with None of all."""
    began: float = connection.execute(select(progress.c.began)).scalar_one()
    tally = _Tally(connection, since, min(until, now), began, pools)
    found = [one for one in lemons.find(connection, rule, now) if pools is None or one.lemon.pool in pools]
    causes = list(tally.worst_causes())
    shown = {(cause.pool, cause.cause) for cause in causes}
    cures = sorted(tally.cures.items(), key=lambda pair: (pair[0][0], -pair[1], pair[0]))
    return Report(
        since=datetime.fromtimestamp(since, UTC),
        until=datetime.fromtimestamp(max(min(until, now), since), UTC),
        history_begins=datetime.fromtimestamp(began, UTC),
        total=_figures(None, tally.total),
        pools=tuple(_figures(pool, sums) for pool, sums in sorted(tally.pools.items())),
        causes=tuple(causes),
        cures=tuple(
            Cure(pool=pool, cause=cause, cure=cure, repairs=repairs)
            for (pool, cause, cure), repairs in cures
            if (pool, cause) in shown
        ),
        machines=tuple(tally.worst_machines({one.machine for one in found})),
        lemons=tuple(one.lemon for one in found),
        gaps=tuple(gaps.between(connection, since, until)),
    )


class _Tally:
    """The database groups the rows, in a few passes. No figure needs a row for each run in memory."""

    def __init__(
        self, connection: Connection, since: float, until: float, began: float, pools: Sequence[str] | None
    ) -> None:
        self._connection, self._only = connection, pools
        self._since, self._until = max(since, began), until
        self.total = _PoolSums()
        self.pools: dict[str, _PoolSums] = defaultdict(_PoolSums)
        self.cures: Counter[tuple[str, str, str]] = Counter()
        self._machines: dict[str, _Sums] = defaultdict(_Sums)
        self._causes: dict[tuple[str, str], _Sums] = defaultdict(_Sums)
        self._count_runs(since)
        if self._since < until:
            self._count_spans()
            self._count_faults()
            self._count_repairs()

    def worst_causes(self) -> Iterator[Cause]:
        numbers: Counter[str] = Counter()
        for (pool, cause), sums in sorted(self._causes.items(), key=_cost):
            numbers[pool] += 1
            if numbers[pool] <= _CAUSES_A_POOL:
                yield Cause(pool=pool, cause=cause, faults=sums.faults, **sums.lost(FAULT))

    def worst_machines(self, lemon_ids: set[str]) -> Iterator[Machine]:
        """Each as it last was in these pools and this period."""
        failed = ((machine, sums) for machine, sums in self._machines.items() if sums.episodes or sums.seconds[FAULT])
        order = lambda pair: (-pair[1].episodes, -pair[1].seconds[FAULT], pair[0])  # noqa: E731
        for machine, sums in heapq.nsmallest(_WORST, failed, key=order):
            query = select(spans, machines.c.system_uuid).outerjoin(machines, machines.c.id == spans.c.machine)
            query = query.where(spans.c.machine == machine, spans.c.began <= self._until, self._in_pools(spans))
            last = self._connection.execute(query.order_by(spans.c.began.desc(), spans.c.id.desc()).limit(1)).one()
            yield Machine(
                **{name: getattr(last, name) for name in ("node", "pool", "gpus")},
                system_uuid=last.system_uuid or None,
                episodes=sums.episodes,
                faults=sums.faults,
                **sums.lost(FAULT),
                lemon=machine in lemon_ids,
            )

    def _count_spans(self) -> None:
        groups = (spans.c.kind, spans.c.pool, spans.c.machine)
        first_parts = func.sum(case(((spans.c.began == spans.c.since) & (spans.c.began >= self._since), 1), else_=0))
        query = select(*groups, *self._lengths(), first_parts).where(self._overlap(MEMBER, FAULT, PLANNED, FAULTY))
        for kind, pool, machine, seconds, gpu_seconds, begun in self._connection.execute(query.group_by(*groups)):
            for sums in (self.total, self.pools[pool]):
                sums.add(kind, seconds, gpu_seconds)
                sums.machines.add(machine)
            if kind == FAULT:
                self._machines[machine].add(kind, seconds, gpu_seconds)
            elif kind == FAULTY:
                self._machines[machine].episodes += begun

    def _count_faults(self) -> None:
        began = faults.c.began.between(self._since, self._until) & (faults.c.ended >= self._since)
        query = select(faults.c.pool, func.count()).where(began, self._in_pools(faults)).group_by(faults.c.pool)
        for pool, number, machine in self._grouped(query, faults.c.machine):
            self._machines[machine].faults += number
            for sums in (self.total, self.pools[pool]):
                sums.faults += number
                sums.faulty_machines.add(machine)
        for pool, number, cause in self._grouped(query, faults.c.cause):
            self._causes[pool, cause].faults = number

    def _count_repairs(self) -> None:
        cure = case((spans.c.ended <= self._until, spans.c.cure), else_="").label("cure")
        parts = select(spans.c.pool, spans.c.cause, cure, spans.c.attended, *self._lengths(summed=False))
        rows = parts.where(self._overlap(FAULT)).subquery()
        groups, (seconds, gpu_seconds) = list(rows.c)[:4], list(rows.c)[4:]
        query = select(*groups, func.count(), func.sum(seconds), func.sum(gpu_seconds)).group_by(*groups)
        for pool, cause, cured_by, attended, number, *lengths in self._connection.execute(query):
            self._causes[pool, cause].add(FAULT, *lengths)
            if cured_by:
                self.cures[pool, cause, cured_by] += number
                for sums in (self.total, self.pools[pool]):
                    sums.unattended += 0 if attended else number
        repaired = (self._overlap(FAULT), spans.c.ended <= self._until, spans.c.cure != "")
        times = select(spans.c.pool, spans.c.ended - spans.c.since).where(*repaired)
        for some in self._connection.execute(times.execution_options(yield_per=5000)).partitions():
            for pool, took in some:
                self.pools[pool].repair_seconds.append(took)
        for sums in self.pools.values():
            self.total.repair_seconds += sums.repair_seconds

    def _count_runs(self, since: float) -> None:
        """Those that were imported from Redis come before the history began, and count."""
        changed = (runs.c.changed.between(since, self._until), self._in_pools(runs))
        query = select(runs.c.pool, func.count()).where(*changed).group_by(runs.c.pool)
        for pool, number, state in self._grouped(query, runs.c.state):
            if state not in UNDER_WAY:
                self.pools[pool].runs[state] = number
                self.total.runs[state] += number

    def _grouped(self, query: Any, also: ColumnElement[str]) -> Iterable[Any]:
        return self._connection.execute(query.add_columns(also).group_by(also))

    def _lengths(self, *, summed: bool = True) -> tuple[ColumnElement[float], ColumnElement[float]]:
        """The seconds and GPU-seconds that fall into the period."""
        end = case((spans.c.ended > self._until, self._until), else_=spans.c.ended)
        seconds = end - case((spans.c.began < self._since, self._since), else_=spans.c.began)
        if summed:
            return func.sum(seconds), func.sum(seconds * spans.c.gpus)
        return seconds.label("seconds"), (seconds * spans.c.gpus).label("gpu_seconds")

    def _overlap(self, *kinds: str) -> ColumnElement[bool]:
        overlaps = (spans.c.ended >= self._since) & (spans.c.began <= self._until)
        return spans.c.kind.in_(kinds) & overlaps & self._in_pools(spans)

    def _in_pools(self, table: Table) -> ColumnElement[bool]:
        return true() if self._only is None else table.c.pool.in_(self._only)


def _figures(pool: str | None, sums: _PoolSums) -> Figures:
    whole, lost, times = sums.seconds[MEMBER], sums.seconds[FAULT] + sums.seconds[PLANNED], sorted(sums.repair_seconds)
    return Figures(
        pool=pool,
        machines=len(sums.machines),
        node_hours=_hours(whole),
        gpu_hours=_hours(sums.gpu_seconds[MEMBER]),
        availability=round(max(1 - lost / whole, 0), 6) if whole else None,
        **sums.lost(FAULT),
        **sums.lost(PLANNED),
        faults=sums.faults,
        faulty_machines=len(sums.faulty_machines),
        open_fault_node_hours=_hours(sums.seconds[FAULTY]),
        repairs=len(times),
        repair_median_hours=_percentile(times, 0.5),
        repair_p90_hours=_percentile(times, 0.9),
        repaired_unattended=round(sums.unattended / len(times), 6) if times else None,
        runs=dict(sorted(sums.runs.items())),
    )


def _percentile(ordered: Sequence[float], share: float) -> float | None:
    """By nearest rank, so it is a time that some repair took."""
    return _hours(ordered[math.ceil(share * len(ordered)) - 1]) if ordered else None


def _cost(pair: tuple[tuple[str, str], _Sums]) -> tuple[object, ...]:
    (pool, cause), sums = pair
    return pool, -sums.gpu_seconds[FAULT], -sums.seconds[FAULT], -sums.faults, cause


def _hours(seconds: float) -> float:
    return round(seconds / _HOUR, 6)
