"""Records a replay as the API would, and holds the report and the lemon rule against the trace."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, select

from benchmarks.year import totals
from benchmarks.year.cases import DRAIN_ONLY
from benchmarks.year.clock import START
from benchmarks.year.replay import record
from benchmarks.year.trace import Fault
from nodemend._history import lemons, machines, report, runs
from nodemend._history.database import Database
from nodemend._history.tables import FAULTY, spans
from nodemend.config.history import Lemons

_DAY = 86_400
_AHEAD = 28 * _DAY  # within which a flagged machine fails again, or does not
_RULES = [(faults, days) for faults in (2, 3, 4, 5) for days in (7, 14, 28, 56)]
_LEAST_FLAGGED = 10


class Score(NamedTuple):
    flagged: int
    failed_again: int

    @property
    def precision(self) -> float:
        return self.failed_again / self.flagged if self.flagged else 0

    def __str__(self) -> str:
        return f"{self.failed_again} of {self.flagged} ({self.precision:.0%})"


def render(trace: Path, faults: Sequence[Fault], nodes: int) -> str:
    """Raises RuntimeError if the report and the file disagree."""
    states, statuses = record(faults, nodes, DRAIN_ONLY)
    end = START + max(fault.end for fault in faults)
    with tempfile.TemporaryDirectory() as folder, closing(Database(f"sqlite:///{folder}/year.db")) as database:
        database.migrate("year", START)
        with database.writing() as connection:
            for state in states:
                machines.apply(connection, state, START)
            runs.store(connection, statuses, lambda _: "default")
        with database.reading() as connection:
            return "\n".join([*_agreement(connection, trace, end), "", *_lemons(connection, nodes, end)])


def _agreement(connection: Connection, trace: Path, end: float) -> Iterator[str]:
    found = report.report(connection, START, end + _DAY, None, Lemons(), end).total
    faults, servers, days = totals.totals(trace)
    reported = found.open_fault_node_hours / 24
    yield "| | Faults | Servers with any | Node-days with one open |\n| --- | --- | --- | --- |"
    yield f"| The report | {found.faults} | {found.faulty_machines} | {reported:,.2f} |"
    yield f"| The file | {faults} | {servers} | {days:,.2f} |"
    yield f"\nAvailability {found.availability:.2%}; {found.fault_gpu_hours:,.0f} GPU-hours lost."
    yield f"{found.repairs} repairs, with a median of {found.repair_median_hours:.1f} hours."
    rounding = faults / _DAY  # the replay has whole seconds
    if (found.faults, found.faulty_machines) != (faults, servers) or abs(reported - days) > rounding:
        raise RuntimeError(f"the report has {found.faults}, {found.faulty_machines} and {reported}, and not the file's")


def _lemons(connection: Connection, nodes: int, end: float) -> Iterator[str]:
    query = select(spans.c.began, spans.c.machine).where(spans.c.kind == FAULTY).order_by(spans.c.began)
    episodes = [(row.began, row.machine) for row in connection.execute(query)]

    def failing(after: float) -> set[str]:
        return {machine for began, machine in episodes if after < began <= after + _AHEAD}

    def score(rule: tuple[int, int], since: float, until: float) -> Score:
        """Each machine counts once, when it is first flagged. All of its 28 days lie within the period."""
        settings, results = Lemons.model_validate({"faults": rule[0], "within": f"{rule[1]}d"}), dict[str, bool]()
        for at, machine in episodes:
            in_time = since <= at <= until - _AHEAD and machine not in results
            if in_time and any(one.machine == machine for one in lemons.find(connection, settings, at)):
                results[machine] = machine in failing(at)
        return Score(len(results), sum(results.values()))

    def base_rate(since: float, until: float) -> str:
        days = range(int(since), int(until - _AHEAD) + 1, _DAY)
        return f"{sum(len(failing(day)) for day in days) / (len(days) * nodes):.1%}" if days else "-"

    middle, default = (START + end) / 2, (Lemons().faults, int(Lemons().within // _DAY))
    periods = ((START, middle), (middle, end), (START, end))
    first = {rule: score(rule, *periods[0]) for rule in _RULES}
    chosen = max(first, key=lambda rule: (first[rule].flagged >= _LEAST_FLAGGED, first[rule].precision))
    yield "| Flagged machines that fail again within 28 days | First half | Second half | Whole year |"
    yield "| --- | --- | --- | --- |"
    for what, rule in (("Chosen on the first half", chosen), ("The default", default), ("Any fault", (1, 1))):
        name = what if rule == (1, 1) else f"{what}: {rule[0]} in {rule[1]} days"
        yield f"| {name} | {' | '.join(str(score(rule, *period)) for period in periods)} |"
    yield f"| The base rate: any machine, from any day | {' | '.join(base_rate(*period) for period in periods)} |"
