"""What each command shows on a terminal, laid out for 80 columns."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from nodemend._cli import display
from nodemend._cli.display import age, safe, state
from nodemend._client import Engine, Fault, HeardEvent, Run
from nodemend._reports import Fleet, PodPreview, Preview
from nodemend._text import clock, count, some
from nodemend.config.durations import format_duration

_URGENCY = ("failed", "running", "held", "parked", "queued")
_FAULTS_SHOWN = 8
_NEXT_STEPS = {
    "Accepted": "Nothing, if a controller is running; `nodemend doctor` checks.",
    "BudgetFull": "Wait, or retry, park or release a failed or held node that has a place.",
    "GroupFull": "Wait, or retry, park or release a failed or held node that has a place.",
    "ControlPlaneBusy": "Wait for the other control-plane node.",
    "Paused": "`nodemend resume`",
    "BreakerOpen": "Check the detector. If this node is really sick, `nodemend {action} {node}` passes the breaker.",
    "OutsideWindow": "Wait, or start now with `nodemend {action} {node}`.",
    "DrainBlocked": "Let those pods go (add a replica, relax the budget, end the job), or `nodemend cancel {node}`.",
    "VolumesAttached": "If this lasts, look at the CSI driver: `kubectl get volumeattachments`.",
    "AwaitingPlatform": "If this lasts, check that the platform watches the label.",
    "NodeUnhealthy": "Wait, or mend what is listed; the run goes on by itself.",
    "StageRetrying": "Mend the error; `nodemend doctor` checks permissions. The run goes on by itself.",
    "NodeUpdateFailing": "Mend what refuses the write, a webhook or a role. The run goes on by itself.",
    "LedgerUnavailable": "`nodemend doctor`",
    "CorruptRecord": "`nodemend release --force {node}`, then uncordon it when it is fit.",
    "NewerRecord": "Upgrade nodemend.",
    "Ignored": "Nothing. To act anyway, `nodemend {action} --force {node}`.",
    "queued": "Wait.",
    "running": "Nothing; the run goes on by itself.",
    "failed": "Mend the cause and `nodemend retry {node}`; or `park` it for repair, or `release` it as it is.",
    "held": "`nodemend release {node}` returns it to service.",
    "parked": "After the repair, `nodemend retry {node}` or `nodemend release {node}`.",
}


def next_step(run: Run) -> str | None:
    step = _NEXT_STEPS.get(run.code) if not run.ended or run.state == "skipped" else None
    step = step or (None if run.ended else _NEXT_STEPS.get(run.state))
    return step and step.format(node=run.node, action=run.action)


def tally(runs: Sequence[Run]) -> str:
    numbers = Counter(run.state for run in runs)
    return ", ".join(f"{numbers[name]} {name}" for name in sorted(numbers, key=_urgency)) or "none"


def fleet(engine: Engine, limits: Fleet | None, runs: Sequence[Run], *, everything: bool = False) -> RenderableType:
    facts = _facts()
    controller = f"controller {engine.controller}" if engine.controller else "NO CONTROLLER"
    workers = count(len(engine.workers), "worker") if engine.workers else "NO WORKER"
    facts.add_row("Engine", Text(safe(f"{controller}, {workers}"), "red" if display.absent(engine) else ""))
    for name, text, alarming in _limits(limits) if limits else ():
        facts.add_row(name, Text(safe(text), "yellow" if alarming else ""))
    facts.add_row("Runs", tally(runs))
    return Group(facts, Text(), _fitted(runs, None if everything else _lines(facts) + 3)) if runs else facts


def progress(runs: Sequence[Run]) -> RenderableType:
    """A bar, and the runs that are in flight or need someone."""
    if len(runs) == 1:
        return _runs_table(_rows(runs))
    done = sum(not run.under_way for run in runs)
    bar = _facts()
    bar.add_row(ProgressBar(len(runs), done, width=24), f"{done}/{len(runs)}: {tally(runs)}")
    open_runs = [run for run in runs if run.under_way or run.state == "failed"]
    return Group(bar, Text(), _fitted(open_runs, 5)) if done < len(runs) else bar


def node(name: str, run: Run | None, faults: Sequence[Fault]) -> RenderableType:
    facts = _facts()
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
    timeline = _table("UTC", "STAGE", "WHAT")
    for entry in run.timeline if run else ():
        timeline.add_row(f"{entry.at:%H:%M:%S}", entry.stage or entry.state, _why(name, entry.message))
    return Group(facts, Text(), timeline) if timeline.rows else facts


def history(runs: Sequence[Run]) -> RenderableType:
    """Two lines a run, so that neither who asked nor what happened is squeezed into a narrow column."""
    made = _table("UTC", "WHAT")
    for run in runs:
        took = format_duration(max(int((run.changed - run.created).total_seconds()), 0))
        heading = Text(run.node, "bold") + safe(f" {run.action} ") + state(run.state)
        heading += f" after {took}" if run.state != "skipped" else ""
        asked = f"asked by {run.requested_by}" + (f": {run.reason}" if run.reason else "")
        outcome = "" if run.code == "RemediationSucceeded" else f"\n{_why(run.node, run.message)}"
        made.add_row(f"{run.changed:%m-%d %H:%M}", heading + Text(safe(f", {asked}")) + Text(outcome, "dim"))
    return made if runs else "no runs"


def events(heard: Sequence[HeardEvent]) -> RenderableType:
    made = _table("UTC", "EFFECT", "WHAT")
    for one in heard:
        made.add_row(
            f"{one.at:%m-%d %H:%M:%S}", one.effect, safe(f"{one.agent}: {one.what}" if one.agent else one.what)
        )
    return made if heard else "no events"


def previews(found: Sequence[Preview]) -> RenderableType:
    parts: list[RenderableType] = []
    said = ""
    for preview in found:
        why, said = "likewise" if preview.why == said and preview.verdict == "queued" else preview.why, preview.why
        facts = _facts()
        for label, value in _preview_facts(preview):
            facts.add_row(label, Text(safe(value), "yellow" if label in ("block", "lost", "problem") else ""))
        heading = Text(preview.node, "bold") + f": {preview.action} " + state(preview.verdict) + safe(f": {why}")
        parts += [heading, Padding(facts, (0, 0, 0, 2), expand=False)] if facts.rows else [heading]
    numbers = Counter(preview.verdict for preview in found)
    blocked = sum(any(pod.fate == "block" for pod in preview.pods) for preview in found)
    total = ", ".join(f"{number} {verdict}" for verdict, number in numbers.items())
    total += f"; a PodDisruptionBudget blocks {count(blocked, 'node')}" if blocked else ""
    return Group(*parts, Text(), Text(f"{total}. Nothing was changed."))


def findings(found: Iterable[tuple[str, str, str, str | None]]) -> RenderableType:
    made = _table("RESULT", "CHECK", "WHAT")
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
    yield "Why", f"{run.code}: {_why(run.node, run.message)}"
    if run.deadline:
        now = datetime.now(UTC).timestamp()
        left = format_duration(int(run.deadline.timestamp() - now))
        yield "Deadline", f"{clock(run.deadline.timestamp(), now)}, in {left}"


def _preview_facts(preview: Preview) -> Iterator[tuple[str, str]]:
    def line(pod: PodPreview) -> str:
        return f"{pod.name}: {pod.why}" if pod.why else pod.name

    yield from ((pod.fate, line(pod)) for pod in preview.pods)
    yield from (("lost", f"{pod.name}: no controller will recreate it") for pod in preview.pods if not pod.recreated)
    yield from (("lost", f"{pod.name}: emptyDir {', '.join(pod.empty_dirs)}") for pod in preview.pods if pod.empty_dirs)
    yield from (("detach", volume) for volume in preview.volumes)
    yield from (("keep", f"{volume}: its pod stays") for volume in preview.volumes_kept)
    yield from (("label", f"{key}={value}") for key, value in preview.labels.items())
    if preview.provider and not preview.labels and not preview.problem:
        yield "signal", f"by the provider {preview.provider}"
    if preview.problem:
        yield "problem", preview.problem


_Row = tuple[str, str, str, str, str]


def _rows(runs: Sequence[Run]) -> list[_Row]:
    """The most urgent first. Queued runs that wait for the same thing share a row."""
    groups: dict[tuple[str, ...], list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: _urgency(run.state)):
        why = _why(run.node, run.message)
        groups[run.action, run.state, why, "" if run.state == "queued" else run.id].append(run)
    return [
        (same[0].node + (f" +{len(same) - 1}" if same[1:] else ""), action, name, age(same[0].created), why)
        for (action, name, why, _), same in groups.items()
    ]


def _fitted(runs: Sequence[Run], other_lines: int | None) -> RenderableType:
    """As many rows as leave room for `other_lines` on the screen; with None, every run."""
    if other_lines is None:
        return _runs_table([row for run in sorted(runs, key=lambda run: _urgency(run.state)) for row in _rows([run])])
    rows, room = _rows(runs), display.out.height - other_lines
    if len(rows) <= room and _lines(whole := _runs_table(rows)) <= room:
        return whole
    shown = rows[: max(room - 2, 1)]
    hidden = f"{count(len(rows) - len(shown), 'more row')}. " if shown != rows else ""
    return Group(
        _runs_table(shown, brief=True), Text(f"{hidden}`status NODE` and `status --all` show the rest.", "dim")
    )


def _runs_table(rows: Sequence[_Row], *, brief: bool = False) -> Table:
    made = _table("NODE", "ACTION", "STATE", "AGE", "WHY")
    for name, action, how, since, why in rows:
        cause = Text(why.split("\n")[:2][-1].removeprefix("- "), no_wrap=True, overflow="ellipsis")
        made.add_row(name, safe(action), state(how), since, cause if brief else why)
    return made


def _lines(shown: RenderableType) -> int:
    return len(display.out.render_lines(shown, pad=False))


def _urgency(name: str) -> int:
    return _URGENCY.index(name) if name in _URGENCY else len(_URGENCY)


def _why(name: str, message: str) -> str:
    return safe(message.removeprefix(f"{name}: ").removeprefix("queued: ").replace("\n  ", "\n- "))


def _facts() -> Table:
    return _table("", "", header=False)


def _table(*columns: str, header: bool = True) -> Table:
    """The last column takes the room that is left, and wraps."""
    made = Table(box=None, pad_edge=False, header_style="bold", show_header=header)
    for column in columns[:-1]:
        made.add_column(column, no_wrap=True, max_width=32)
    made.add_column(columns[-1], overflow="fold")
    return made
