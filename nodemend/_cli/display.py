"""Runs on a terminal and in a pipe. Nothing is read as markup, and control characters are spelled out."""

import json
import time
from collections.abc import Iterable
from datetime import datetime

from rich.console import Console
from rich.text import Text

from nodemend import Engine, Run
from nodemend._text import printable
from nodemend._values.durations import format_duration

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_COLOURS = {"running": "cyan", "succeeded": "green", "failed": "red", "held": "yellow", "skipped": "yellow"}
_COLOURS |= {"admitted": "green", "ok": "green", "warning": "yellow", "error": "red"}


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
    if not engine.workers:
        return "no worker is running, so runs make no progress (`nodemend worker`)"
    return None


def state(name: str) -> Text:
    return Text(printable(name), style=_COLOURS.get(name, ""))


def age(since: datetime) -> str:
    """In its two largest units."""
    seconds = int(time.time() - since.timestamp())
    if seconds >= 86_400:
        seconds -= seconds % 3600
    elif seconds >= 3600:
        seconds -= seconds % 60
    return format_duration(seconds)


class Lines:
    """Prints each thing that happens to a run once, even if it came and went between two looks."""

    def __init__(self) -> None:
        # By run: its entries, and the last details. Their times do not tell which are new, since a clock may step.
        self._printed: dict[str, tuple[set[tuple[datetime, str]], tuple[str, ...]]] = {}

    def pass_over(self, run: Run) -> None:
        """Of what has happened to it so far, only the latest is printed."""
        self._printed[run.id] = {(entry.at, entry.code) for entry in run.timeline[:-1]}, ()

    def show(self, runs: Iterable[Run]) -> None:
        for run in runs:
            seen, details = self._printed.get(run.id, (set(), ()))
            for entry in run.timeline:
                if (entry.at, entry.code) not in seen:
                    self._line(entry.at, entry.state, entry.message)
                    seen.add((entry.at, entry.code))
                    details = entry.details
            if run.timeline and run.state == "running" and run.details != details:
                self._line(datetime.now(run.created.tzinfo), run.state, run.message)
                details = run.details
            self._printed[run.id] = seen, details

    def _line(self, at: datetime, name: str, message: str) -> None:
        text = safe(message).replace("\n", "\n" + " " * 19)
        out.print(Text(f"{at:%H:%M:%S} ") + state(name) + f"{' ' * (10 - len(name))}{text}", soft_wrap=True)
