"""Runs on a terminal and in a pipe. Nothing is read as markup, and control characters are spelled out."""

import json
import time
from collections.abc import Iterable, Sequence
from datetime import datetime

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from nodemend._client import Engine, Run
from nodemend._text import count, printable
from nodemend.config.durations import format_duration

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_COLOURS = {"running": "cyan", "succeeded": "green", "failed": "red", "held": "yellow", "skipped": "yellow"}


def safe(text: str) -> str:
    return "\n".join(printable(line) for line in text.split("\n"))


def say(text: str, style: str = "") -> None:
    out.print(safe(text), style=style, soft_wrap=True)


def aside(text: str) -> None:
    err.print(safe(text), soft_wrap=True)


def warn(text: str) -> None:
    aside(f"nodemend: {text}")


def print_json(value: object, *, indent: int | None = 2) -> None:
    print(json.dumps(value, indent=indent), flush=True)


def absent(engine: Engine) -> str | None:
    if engine.controller is None:
        return "no controller is running, so runs wait until one starts (`nodemend up`)"
    return None if engine.workers else "no worker is running, so runs make no progress (`nodemend worker`)"


def state(name: str) -> Text:
    return Text(printable(name), style=_COLOURS.get(name, ""))


def age(since: datetime) -> str:
    seconds = int(time.time() - since.timestamp())
    return format_duration(seconds if seconds < 3600 else seconds - seconds % 60)


def table(*columns: str, header: bool = True) -> Table:
    """The last column takes the room that is left, and wraps."""
    made = Table(box=None, pad_edge=False, header_style="bold", show_header=header)
    for column in columns:
        made.add_column(column, overflow="fold", no_wrap=column not in (columns[0], columns[-1]))
    return made


def runs_table(runs: Sequence[Run]) -> Table:
    made = table("NODE", "ACTION", "STATE", "AGE", "WHY")
    for run in runs:
        made.add_row(run.node, printable(run.action), state(run.state), age(run.created), _why(run.node, run.message))
    return made


def overview(engine: Engine, runs: Sequence[Run]) -> RenderableType:
    controller = f"controller {printable(engine.controller)}" if engine.controller else "no controller"
    heading = Text(f"{controller}, {count(len(engine.workers), 'worker')}, {count(len(runs), 'run')}")
    return Group(heading, Text(), runs_table(runs)) if runs else heading


def details(run: Run) -> RenderableType:
    facts = table("", " ", header=False)
    facts.add_row("Node", run.node)
    facts.add_row("Run", safe(f"{run.id}: {run.action}, asked by {run.requested_by} {age(run.created)} ago"))
    if run.reason:
        facts.add_row("Reason", safe(run.reason))
    facts.add_row("State", state(run.state) + (f" in {run.stage}" if run.stage and not run.ended else ""))
    facts.add_row("Why", safe(f"{run.code}: {_why(run.node, run.message)}"))
    timeline = table("UTC", "STAGE", "WHAT")
    for entry in run.timeline:
        timeline.add_row(f"{entry.at:%H:%M:%S}", entry.stage or entry.state, _why(run.node, entry.message))
    return Group(facts, Text(), timeline) if run.timeline else facts


def _why(node: str, message: str) -> str:
    return safe(message.removeprefix(f"{node}: "))


class Lines:
    """Prints each thing that happens to a run once, even if it came and went between two looks."""

    def __init__(self) -> None:
        self._printed: dict[str, tuple[datetime | None, str]] = {}

    def show(self, runs: Iterable[Run]) -> None:
        for run in runs:
            last, said = self._printed.get(run.id, (None, ""))
            for entry in run.timeline:
                if last is None or entry.at > last:
                    self._line(entry.at, entry.state, entry.message)
                    last, said = entry.at, entry.message
            if run.timeline and run.message.partition("\n")[2] != said.partition("\n")[2]:  # the cause has changed
                self._line(datetime.now(run.created.tzinfo), run.state, said := run.message)
            self._printed[run.id] = last, said

    def _line(self, at: datetime, name: str, message: str) -> None:
        text = safe(message).replace("\n", "\n" + " " * 19)
        out.print(Text(f"{at:%H:%M:%S} ") + state(name) + f"{' ' * (10 - len(name))}{text}", soft_wrap=True)
