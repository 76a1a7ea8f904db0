"""What `report` and `audit` show on a terminal, laid out for 80 columns."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from nodemend import AuditEntry, Cause, Client, Figures, Gap, Lemon, Machine, Report, UnavailableError
from nodemend._cli import display
from nodemend._cli.display import safe
from nodemend._cli.tables import table
from nodemend._text import colon, count, printable, suggestion

_CAUSES_SHOWN, _CURES_SHOWN, _MACHINES_SHOWN, _GAPS_SHOWN = 5, 10, 10, 3
_LABEL_COLUMNS, _POOL_COLUMNS = 28, 12
_LOST = ("NODE-HOURS", "GPU-HOURS")
_COLOURS = {"accepted": "green", "done": "green", "skipped": "yellow"}


def report(found: Report) -> RenderableType:
    parts: list[RenderableType] = [Text(f"From {_time(found.since)} to {_time(found.until)} UTC", "bold")]
    if found.history_begins > found.since:
        parts.append(f"The history begins at {_time(found.history_begins)}, and no earlier hour is counted.")
    parts += [Text(line, "yellow") for line in _gap_lines(found.gaps)]
    if not found.pools:
        return Group(*parts, "The history has nothing of this period.")
    columns = [*found.pools, found.total] if len(found.pools) > 1 else list(found.pools)
    widest = max(_POOL_COLUMNS, *(len(one.pool or "") + 2 for one in columns))
    across = max((display.out.width - _LABEL_COLUMNS) // widest, 1)
    for first in range(0, len(columns), across):
        parts += ["", _figures(columns[first : first + across])]
    for title, made in _details(found):
        parts += ["", Text(title, "bold"), made] if made.row_count else []
    return Group(*parts)


def audit(entries: Sequence[AuditEntry]) -> RenderableType:
    made = table("UTC", "WHAT")
    for entry in entries:
        who = Text(printable(entry.user) or "nobody known", "bold")
        if entry.user and not entry.verified:
            who.append(" (unverified)", "yellow")
        where = f"{entry.node} in {entry.pool}" if entry.node else ""
        asked = " ".join(filter(None, [entry.action, where, *(_option(*pair) for pair in entry.options.items())]))
        answer = Text(f"\n{printable(entry.answer)}", _COLOURS.get(entry.answer, "red"))
        rest = colon(f", run {entry.run}" if entry.run else "", entry.detail)
        answer.append(safe(rest if entry.run or not rest else f": {rest}"), "dim")
        made.add_row(f"{entry.at:%m-%d %H:%M:%S}", who + safe(f"\n{colon(asked, entry.reason)}") + answer)
    return made if entries else "no entries"


def warn_of(gaps: Sequence[Gap]) -> None:
    for line in _gap_lines(gaps):
        display.aside(line)


def warn_of_unknown(client: Client, pools: Collection[str]) -> None:
    """Of those that were asked for and had nothing. A pool that is no longer in the settings may have a past."""
    with suppress(UnavailableError):
        fleet = client.fleet() if pools else None
        known = [pool.name for pool in fleet.pools] or ["default"] if fleet else []
        for name in sorted(set(pools) - set(known)) if known else ():
            display.warn(f"no pool is named {name}; {suggestion(name, known)}")


def lemon_line(lemon: Lemon) -> str:
    return f"it has had {count(lemon.episodes, 'episode')} lately; a lemon since {_time(lemon.since)} UTC"


def _option(name: str, value: object) -> str:
    return name if value is True else f"{name}={value if isinstance(value, str) else json.dumps(value)}"


def _gap_lines(gaps: Sequence[Gap]) -> Iterator[str]:
    for gap in gaps[:_GAPS_SHOWN]:
        until = f"to {gap.until:%Y-%m-%d %H:%M:%S} UTC" if gap.until else "UTC until now"
        yield safe(f"A gap in the history, from {gap.since:%Y-%m-%d %H:%M:%S} {until}: {gap.why}.")
    if len(gaps) > _GAPS_SHOWN:
        yield f"And {count(len(gaps) - _GAPS_SHOWN, 'earlier gap')}; `nodemend report -o json` has them."


def _figures(columns: Sequence[Figures]) -> Table:
    rows: dict[str, Callable[[Figures], str]] = {
        "Machines": lambda one: f"{one.machines:,}",
        "Availability": lambda one: _share(one.availability, 3),
        "Node-hours": lambda one: _hours(one.node_hours),
        "  out for faults": lambda one: _hours(one.fault_node_hours),
        "  out for planned work": lambda one: _hours(one.planned_node_hours),
        "GPU-hours": lambda one: _hours(one.gpu_hours),
        "  lost to faults": lambda one: _hours(one.fault_gpu_hours),
        "  lost to planned work": lambda one: _hours(one.planned_gpu_hours),
        "Faults": lambda one: f"{one.faults:,}",
        "  machines with any": lambda one: f"{one.faulty_machines:,}",
        "  node-days with one open": lambda one: _hours(one.open_fault_node_hours / 24),
        "Repairs": lambda one: f"{one.repairs:,}",
        "  median time": lambda one: _span(one.repair_median_hours),
        "  90th percentile": lambda one: _span(one.repair_p90_hours),
        "  needing no person": lambda one: _share(one.repaired_unattended, 0),
        "Runs": lambda one: f"{sum(one.runs.values()):,}",
    }
    made = _table([""], [printable(one.pool or "all") for one in columns])
    for label, value in rows.items():
        made.add_row(label, *map(value, columns))
    for state in sorted({state for one in columns for state in one.runs}):
        made.add_row(f"  {printable(state)}", *(f"{one.runs.get(state, 0):,}" for one in columns))
    return made


def _details(found: Report) -> Iterator[tuple[str, Table]]:
    causes, numbers = _table(["POOL", "CAUSE"], ["FAULTS", *_LOST]), Counter[str]()
    for cause in found.causes:
        numbers[cause.pool] += 1
        if numbers[cause.pool] <= _CAUSES_SHOWN:
            causes.add_row(safe(cause.pool), safe(cause.cause), f"{cause.faults:,}", *_lost(cause))
    yield "The costliest causes, with the hours lost", causes
    cures = _table(["POOL", "CAUSE", "CURED BY"], ["REPAIRS"])
    for cure in sorted(found.cures, key=lambda one: -one.repairs)[:_CURES_SHOWN]:
        cures.add_row(safe(cure.pool), safe(cure.cause), safe(cure.cure), f"{cure.repairs:,}")
    yield "The commonest cures", cures
    machines = _table(["NODE", "POOL"], ["EPISODES", "FAULTS", *_LOST, ""])
    for one in found.machines[:_MACHINES_SHOWN]:
        lemon = Text("lemon" * one.lemon, "yellow")
        machines.add_row(safe(one.node), safe(one.pool), str(one.episodes), str(one.faults), *_lost(one), lemon)
    yield "The worst machines, with the hours lost; faults that overlap are one episode", machines
    lemons = _table(["NODE", "POOL", "SINCE"], ["EPISODES"])
    for lemon_found in found.lemons:
        lemons.add_row(
            safe(lemon_found.node), safe(lemon_found.pool), _time(lemon_found.since), str(lemon_found.episodes)
        )
    yield "Lemons now", lemons


def _lost(one: Cause | Machine) -> tuple[str, str]:
    return _hours(one.fault_node_hours), _hours(one.fault_gpu_hours)


def _table(texts: Sequence[str], numbers: Sequence[str]) -> Table:
    made = Table(box=None, pad_edge=False, header_style="bold")
    for name in texts:
        made.add_column(name, overflow="fold")
    for name in numbers:
        made.add_column(name, justify="right", no_wrap=True)
    return made


def _hours(value: float) -> str:
    if 0 < value < 0.005:
        return "<0.01"
    return f"{value:,.0f}" if value >= 100 or not value else f"{value:.2f}"


def _span(hours: float | None) -> str:
    if hours is None:
        return "-"
    for unit, size, up_to in (("s", 1 / 3600, 120), ("min", 1 / 60, 120), ("h", 1, 72)):
        if hours / size < up_to:
            return f"{hours / size:.3g} {unit}"
    return f"{hours / 24:.1f} d"


def _share(value: float | None, decimals: int) -> str:
    return "-" if value is None else f"{value:.{decimals}%}"


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M}"
