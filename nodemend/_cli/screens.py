"""What `status`, `history`, `doctor` and `--wait` show on a terminal, laid out for 80 columns."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.text import Text

from nodemend import Engine, Fault, Fleet, HeardEvent, Run
from nodemend._cli import display
from nodemend._cli.display import age, safe, state
from nodemend._cli.next_steps import next_step
from nodemend._cli.tables import fact_table, fitted, height, rows_of, runs_table, sentence, table, tally
from nodemend._text import clock, count, some
from nodemend._values.codes import Code
from nodemend._values.durations import format_duration

_FAULTS_SHOWN = 8


def fleet(engine: Engine, limits: Fleet | None, runs: Sequence[Run], *, everything: bool = False) -> RenderableType:
    facts = fact_table()
    controller = f"controller {engine.controller}" if engine.controller else "NO CONTROLLER"
    workers = count(len(engine.workers), "worker") if engine.workers else "NO WORKER"
    facts.add_row("Engine", Text(safe(f"{controller}, {workers}"), "red" if display.absent(engine) else ""))
    for name, text, alarming in _limits(limits) if limits else ():
        facts.add_row(name, Text(safe(text), "yellow" if alarming else ""))
    facts.add_row("Runs", tally(runs))
    return Group(facts, Text(), fitted(runs, None if everything else height(facts) + 3)) if runs else facts


def progress(runs: Sequence[Run]) -> RenderableType:
    """A bar, and the runs that are in flight or need someone."""
    if len(runs) == 1:
        return runs_table(rows_of(runs))
    done = sum(not run.under_way for run in runs)
    bar = fact_table()
    bar.add_row(ProgressBar(len(runs), done, width=24), f"{done}/{len(runs)}: {tally(runs)}")
    open_runs = [run for run in runs if run.under_way or run.state == "failed"]
    return Group(bar, Text(), fitted(open_runs, 5)) if done < len(runs) else bar


def node(name: str, run: Run | None, faults: Sequence[Fault]) -> RenderableType:
    facts = fact_table()
    facts.add_row("Node", name)
    for label, value in _run_facts(run) if run else [("Run", "none on record under this name")]:
        facts.add_row(label, value if isinstance(value, Text) else safe(value))
    lines = [
        f"{fault.what} ({fault.action}, for {age(fault.since)}{', dismissed' * fault.dismissed})" for fault in faults
    ]
    if len(lines) > _FAULTS_SHOWN:
        lines[_FAULTS_SHOWN:] = [f"and {len(lines) - _FAULTS_SHOWN} more; -o json has them all"]
    facts.add_row("Faults", safe("\n".join(lines)) or "none open")
    if run and (step := next_step(run)):
        facts.add_row("Next", Text(step, "bold"))
    timeline = table("UTC", "STAGE", "WHAT")
    for entry in run.timeline if run else ():
        timeline.add_row(f"{entry.at:%H:%M:%S}", entry.stage or entry.state, sentence(entry))
    return Group(facts, Text(), timeline) if timeline.rows else facts


def history(runs: Sequence[Run]) -> RenderableType:
    """Two lines a run, so that neither who asked nor what happened is squeezed into a narrow column."""
    made = table("UTC", "WHAT")
    for run in runs:
        took = format_duration(max(int((run.changed - run.created).total_seconds()), 0))
        heading = Text(run.node, "bold") + safe(f" {run.action} ") + state(run.state)
        heading += f" after {took}" if run.state != "skipped" else ""
        asked = f"asked by {run.requested_by}" + (f": {run.reason}" if run.reason else "")
        outcome = "" if run.code == Code.REMEDIATION_SUCCEEDED else f"\n{sentence(run)}"
        made.add_row(f"{run.changed:%m-%d %H:%M}", heading + Text(safe(f", {asked}")) + Text(outcome, "dim"))
    return made if runs else "no runs"


def events(heard: Sequence[HeardEvent]) -> RenderableType:
    made = table("UTC", "EFFECT", "WHAT")
    for one in heard:
        made.add_row(
            f"{one.at:%m-%d %H:%M:%S}", one.effect, safe(f"{one.agent}: {one.what}" if one.agent else one.what)
        )
    return made if heard else "no events"


def findings(found: Iterable[tuple[str, str, str, str | None]]) -> RenderableType:
    made = table("RESULT", "CHECK", "WHAT")
    for level, check, message, fix in found:
        made.add_row(state(level), check, Text(safe(message)) + Text(f"\nFix: {fix}" if fix else "", "bold"))
    return made


def _limits(limits: Fleet) -> Iterator[tuple[str, str, bool]]:
    if limits.dry_run:
        yield (
            "Dry run",
            "on: nothing is changed and earlier runs stand still; `nodemend history` shows what would be done",
            True,
        )
    if not limits.managed:
        yield "Nodes", "none is managed; check node_selector and ignore_labels", True
    used = f"{len(limits.places)} of {count(limits.max_concurrent, 'place')} in use"
    used += ": a budget of 0 admits nothing" if not limits.max_concurrent else ""
    if gone := [name for name, how in limits.places.items() if how == "terminated"]:
        used += f" ({some(gone)} terminated, not yet replaced)"
    used += f"; {limits.quarantined} of {limits.max_quarantined} quarantined" if limits.quarantined else ""
    yield "Budget", limits.problem or used, bool(limits.problem) or len(limits.places) >= limits.max_concurrent
    unhealthy = f"{limits.unhealthy} of {count(limits.managed, 'node')} unhealthy, {limits.max_unhealthy} allowed"
    yield "Breaker", f"{'OPEN' if limits.breaker_open else 'closed'}: {unhealthy}", limits.breaker_open
    yield "Pause", limits.paused or "not paused", bool(limits.paused)
    if limits.window_opens:
        yield "Window", f"closed until {limits.window_opens.astimezone(UTC):%a %Y-%m-%d %H:%M} UTC", False


def _run_facts(run: Run) -> Iterator[tuple[str, str | Text]]:
    yield "Run", f"{run.id}: {run.action}" + (f", in batch {run.batch}" if run.batch else "")
    yield "Trigger", f"{run.requested_by}, {age(run.created)} ago" + (f": {run.reason}" if run.reason else "")
    since = next((entry.at for entry in run.timeline if (entry.state, entry.stage) == (run.state, run.stage)), None)
    stage = f" in {run.stage}" if run.stage and run.state in ("running", "failed") else ""
    yield "State", state(run.state) + stage + (f" for {age(since)}" if since and not run.ended else "")
    yield "Why", f"{run.code}: {sentence(run)}"
    if run.deadline:
        now = datetime.now(UTC).timestamp()
        left = format_duration(int(run.deadline.timestamp() - now))
        yield "Deadline", f"{clock(run.deadline.timestamp(), now)}, in {left}"
