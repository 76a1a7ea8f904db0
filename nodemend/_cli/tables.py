"""The tables that screens are made of, and how runs are fitted into one."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from nodemend import Run, TimelineEntry
from nodemend._cli import display
from nodemend._cli.display import age, safe, state
from nodemend._text import count, printable

_URGENCY = ("failed", "running", "held", "parked", "queued")
_BESIDE_A_NAME = 60  # columns that the rest of a row needs

Fact = tuple[str, str, bool]  # a label, a text, and whether it is alarming


class _Row(NamedTuple):
    name: str
    run: Run  # the first of those that share the row


def tally(runs: Sequence[Run]) -> str:
    numbers = Counter(run.state for run in runs)
    return ", ".join(f"{numbers[name]} {name}" for name in sorted(numbers, key=_urgency)) or "none"


def rows_of(runs: Sequence[Run]) -> list[_Row]:
    """The most urgent first. Queued runs that wait for the same thing share a row."""
    groups: dict[tuple[str, ...], list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: _urgency(run.state)):
        alone = "" if run.state == "queued" else run.id
        groups[run.action, run.state, run.summary, alone].append(run)
    return [_Row(f"{run.node} +{len(others)}" if others else run.node, run) for run, *others in groups.values()]


def fitted(runs: Sequence[Run], other_lines: int | None) -> RenderableType:
    """As many rows as leave room for `other_lines` on the screen; with None, every run."""
    if other_lines is None:
        return runs_table([row for run in sorted(runs, key=lambda run: _urgency(run.state)) for row in rows_of([run])])
    rows, room = rows_of(runs), display.out.height - other_lines
    if len(rows) <= room and height(whole := runs_table(rows)) <= room:
        return whole
    shown = rows[: max((room - 2) // (2 if _cramped(rows) else 1), 1)]
    hidden = f"{count(len(rows) - len(shown), 'more row')}. " if shown != rows else ""
    return Group(runs_table(shown, brief=True), Text(f"{hidden}`status NODE` and `status --all` show the rest.", "dim"))


def runs_table(rows: Sequence[_Row], *, brief: bool = False) -> RenderableType:
    """A node's name is never cut, since it is copied from here. Where names are long, the reason goes below."""
    if _cramped(rows):
        return Group(*(part for row in rows for part in _stacked(row, brief)))
    made = table("NODE", "ACTION", "STATE", "AGE", "WHY")
    for name, run in rows:
        made.add_row(name, safe(run.action), state(run.state), age(run.created), _cause(run, brief))
    return made


def _stacked(row: _Row, brief: bool) -> tuple[RenderableType, RenderableType]:
    name, run = row
    heading = Text(name, "bold", overflow="fold") + safe(f"  {run.action}  ") + state(run.state)
    return heading + f"  {age(run.created)}", Padding(_cause(run, brief), (0, 0, 0, 2), expand=False)


def _cause(run: Run, brief: bool) -> RenderableType:
    if not brief:
        return sentence(run)
    line = run.details[0] if run.details else run.summary
    return Text(printable(line), no_wrap=True, overflow="ellipsis")


def _cramped(rows: Sequence[_Row]) -> bool:
    return any(display.out.width - len(name) < _BESIDE_A_NAME for name, *_ in rows)


def height(shown: RenderableType) -> int:
    return len(display.out.render_lines(shown, pad=False))


def _urgency(name: str) -> int:
    return _URGENCY.index(name) if name in _URGENCY else len(_URGENCY)


def sentence(said: Run | TimelineEntry) -> str:
    return safe("\n- ".join([said.summary, *said.details]))


def fact_table() -> Table:
    return table("", "", header=False)


def add_facts(made: Table, facts: Iterable[Fact]) -> None:
    for label, text, alarming in facts:
        made.add_row(label, Text(safe(text), "yellow" if alarming else ""))


def table(*columns: str, header: bool = True) -> Table:
    """The last column takes the room that is left, and wraps."""
    made = Table(box=None, pad_edge=False, header_style="bold", show_header=header)
    for column in columns[:-1]:
        made.add_column(column, no_wrap=True)
    made.add_column(columns[-1], overflow="fold")
    return made
