"""What is shown of a roll that has begun."""

import time
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.text import Text

from nodemend import Gang, Roll, Run
from nodemend._cli.display import safe, say
from nodemend._cli.tables import Fact, add_facts, fact_table, fitted, height
from nodemend._text import clock, count
from nodemend._values.durations import format_duration

_GANGS_SHOWN = 5


def gang_line(gang: Gang) -> str:
    nodes = count(gang.nodes, "node")
    size = f"{count(gang.gpus, 'GPU')} on {nodes}" if gang.gpus else nodes
    return f"{gang.kind} {gang.name} ({size})"


def screen(batch: str, roll: Roll | None, runs: Sequence[Run], *, everything: bool = False) -> RenderableType:
    """`status --batch`."""
    table = fact_table()
    table.add_row("Batch", safe(batch + "".join(f"; {option}" for option in _options(roll))))
    if roll:
        table.add_row("Progress", ProgressBar(_total(roll) or 1, roll.done, width=24))
        table.add_row("", _tally(roll))
        add_facts(table, [*_canaries(roll), *facts(roll, None if everything else _GANGS_SHOWN)])
    if roll and roll.next:
        table.add_row("Next", ", ".join(roll.next))
    if not runs:
        return table
    return Group(table, Text(), fitted(runs, None if everything else height(table) + 3))


def summary(roll: Roll) -> Iterator[Fact]:
    """For the fleet's `status`."""
    name = f"batch {roll.batch}" if roll.batch else "planned rules"
    ends = f"; ends {_end(roll)}" if roll.ends else ""
    yield "Roll", f"{name}: {_tally(roll)}{ends}", False
    yield from alarms(roll)


def facts(roll: Roll, gangs_shown: int | None = _GANGS_SHOWN) -> Iterator[Fact]:
    yield "Gangs", interrupted(roll, gangs_shown), False
    if roll.ends:
        yield "Ends", _end(roll), False
    elif (roll.queued or roll.running) and not roll.done and not roll.stopped:
        yield "Ends", "not known until a node is done", False
    yield from alarms(roll)


def alarms(roll: Roll) -> Iterator[Fact]:
    if roll.stopped:
        yield "Stopped", roll.stopped, True
    if roll.kept_waiting:
        names = ", ".join(f"{gang.kind} {gang.name}" for gang in roll.kept_waiting)
        way_out = f"`nodemend cancel --batch {roll.batch}`" if roll.batch else "`nodemend cancel NODE`"
        why = "the taint nodemend.io/pending keeps pods off nodes that are still to be taken"
        yield "Waiting", f"{names} cannot run: {why}. {way_out} lifts it", True


class Lines:
    """Prints a roll's progress in a pipe: a line when a node is done or a gang is interrupted, and each alarm once."""

    def __init__(self) -> None:
        self._done, self._gangs = 0, 0
        self._alarms: set[str] = set()

    def show(self, roll: Roll) -> None:
        lines = []
        if (new := roll.gangs_interrupted - self._gangs) > 0:
            lines += [f"interrupted {gang_line(gang)}" for gang in roll.interrupted[-new:]]
        if roll.done != self._done:
            lines.append("; ".join([_tally(roll), _gangs(roll), *([f"ends {_end(roll)}"] if roll.ends else [])]))
        standing = {text for _, text, _ in alarms(roll)}
        for line in (*lines, *sorted(standing - self._alarms)):
            say(f"{datetime.now(UTC):%H:%M:%S} {'batch':<10}{roll.batch}: {line}")
        self._done, self._gangs, self._alarms = roll.done, roll.gangs_interrupted, standing


def _options(roll: Roll | None) -> Iterator[str]:
    if roll and roll.max_concurrent:
        yield f"at most {count(roll.max_concurrent, 'node')} at a time"
    if roll and roll.idle_until:
        yield f"busy nodes wait until {clock(roll.idle_until.timestamp(), time.time())}"


def _canaries(roll: Roll) -> Iterator[Fact]:
    if roll.canaries or roll.canary:
        results = [f"{node} {'under way' if result == 'open' else result}" for node, result in roll.canaries.items()]
        yield "Canary", ", ".join(results) or f"{count(roll.canary or 0, 'node')}, not yet started", False


def _total(roll: Roll) -> int:
    return roll.done + roll.running + roll.queued + roll.failed + roll.left_out


def _tally(roll: Roll) -> str:
    others = {"running": roll.running, "queued": roll.queued, "waiting for a person": roll.failed}
    others["left out"] = roll.left_out
    parts = [f"{number} {state}" for state, number in others.items() if number]
    return ", ".join([f"{roll.done} of {_total(roll)} done", *parts] if roll.batch else parts)


def _gangs(roll: Roll) -> str:
    if not roll.gangs_interrupted:
        return "no gang interrupted"
    gpus = f", with {count(roll.gpus_interrupted, 'GPU')}" if roll.gpus_interrupted else ""
    return f"{count(roll.gangs_interrupted, 'gang')} interrupted{gpus}"


def interrupted(roll: Roll, shown: int | None) -> str:
    latest = roll.interrupted[-shown:] if shown else roll.interrupted
    earlier = roll.gangs_interrupted - len(latest)
    return "\n- ".join([_gangs(roll), *map(gang_line, latest), *[f"and {earlier} earlier"] * bool(earlier)])


def _end(roll: Roll) -> str:
    assert roll.ends is not None
    left = max(int(roll.ends.timestamp() - time.time()), 1)
    rounded = left - left % 60 if left >= 600 else left
    return f"in about {format_duration(rounded)}, at {clock(roll.ends.timestamp(), time.time())}"
