"""What `status`, `history`, `doctor` and `--wait` show on a terminal, laid out for 80 columns."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.text import Text

from nodemend import Engine, Fault, Fence, Fleet, HeardEvent, Job, Pool, Roll, Run
from nodemend._advice import next_step_for_node
from nodemend._cli import display, reports, rolls
from nodemend._cli.display import age, safe, state
from nodemend._cli.tables import add_facts, fact_table, fitted, height, rows_of, runs_table, sentence, table, tally
from nodemend._text import clock, colon, count, some
from nodemend._values.codes import Code
from nodemend._values.durations import format_duration
from nodemend._wording import job_line, step_line

_FAULTS_SHOWN = 8
_ROLLS_SHOWN = 5
_SET_ASIDE_SHOWN = 5


def fleet(engine: Engine, limits: Fleet | None, runs: Sequence[Run], *, everything: bool = False) -> RenderableType:
    facts = fact_table()
    controller = f"controller {engine.controller}" if engine.controller else "NO CONTROLLER"
    workers = count(len(engine.workers), "worker") if engine.workers else "NO WORKER"
    facts.add_row("Engine", Text(safe(f"{controller}, {workers}"), "red" if display.absent(engine) else ""))
    if limits:
        add_facts(facts, _limits(limits))
        add_facts(facts, (fact for roll in limits.rolls[:_ROLLS_SHOWN] for fact in rolls.summary(roll)))
    if off := [run.node for run in runs if run.fence and not run.fence.powered_on]:
        facts.add_row("Power", Text(f"OFF, and fenced: {some(off, 5)}", "yellow"))
    facts.add_row("Runs", tally(runs))
    if not runs:
        return facts
    other_lines = None if everything else height(facts) + 3
    return Group(facts, Text(), fitted(runs, other_lines))


def progress(runs: Sequence[Run], roll: Roll | None = None) -> RenderableType:
    """A bar, and the runs that are in flight or need someone."""
    if len(runs) == 1:
        return runs_table(rows_of(runs))
    done = sum(not run.under_way for run in runs)
    bar = fact_table()
    bar.add_row(ProgressBar(len(runs), done, width=24), f"{done}/{len(runs)}: {tally(runs)}")
    open_runs = [run for run in runs if run.under_way or run.state == "failed"]
    if done == len(runs):
        return bar
    facts = fact_table()
    add_facts(facts, rolls.facts(roll) if roll else ())
    return Group(bar, facts, Text(), fitted(open_runs, 5 + height(facts)))


def node(name: str, run: Run | None, faults: Sequence[Fault], limits: Fleet | None = None) -> RenderableType:
    facts = fact_table()
    facts.add_row("Node", name)
    if run:
        for label, value in _run_facts(run):
            facts.add_row(label, value if isinstance(value, Text) else safe(value))
    else:
        facts.add_row("Run", "none on record under this name")
    if run and run.state == "queued" and limits:
        add_facts(facts, (fact for roll in limits.rolls if roll.batch == run.batch for fact in rolls.alarms(roll)))
    lines = list(map(_fault_line, faults))
    if len(lines) > _FAULTS_SHOWN:
        lines[_FAULTS_SHOWN:] = [f"and {len(lines) - _FAULTS_SHOWN} more; -o json has them all"]
    facts.add_row("Faults", safe("\n".join(lines)) or "none open")
    if limits and (lemon := limits.lemon(name)):
        facts.add_row(
            "Lemon",
            Text(f"{reports.lemon_line(lemon)}. A `drain`, a repair and a `verify` start the count afresh", "yellow"),
        )
    if step := next_step_for_node(run, faults, limits):
        facts.add_row("Next", Text(step, "bold"))
    if not (run and run.timeline):
        return facts
    timeline = table("UTC", "STAGE", "WHAT")
    for entry in run.timeline:
        timeline.add_row(f"{entry.at:%H:%M:%S}", entry.stage or entry.state, sentence(entry))
    return Group(facts, Text(), timeline)


def _fault_line(fault: Fault) -> str:
    notes = [fault.action, f"for {age(fault.since)}"]
    if fault.dismissed:
        notes.append("dismissed")
    return f"{fault.what} ({', '.join(notes)})"


def history(runs: Sequence[Run]) -> RenderableType:
    """Two lines a run, so that neither who asked nor what happened is squeezed into a narrow column."""
    made = table("UTC", "WHAT")
    for run in runs:
        took = format_duration(max(int((run.changed - run.created).total_seconds()), 0))
        heading = Text(run.node, "bold") + safe(f" {run.action} ") + state(run.state)
        if run.state != "skipped":
            heading += f" after {took}"
        asked = colon(f"asked by {run.requested_by}", run.reason)
        plain = run.code == Code.REMEDIATION_SUCCEEDED and all(entry.stage != "fence" for entry in run.timeline)
        outcome = "" if plain else f"\n{sentence(run)}"
        if len(run.steps) > 1 and run.state == "succeeded":
            outcome += "".join(f"\n{safe(step_line(step))}" for step in run.steps if step.result != "not_reached")
        made.add_row(f"{run.changed:%m-%d %H:%M}", heading + Text(safe(f", {asked}")) + Text(outcome, "dim"))
    return made if runs else "no runs"


def events(found: Sequence[HeardEvent]) -> RenderableType:
    made = table("UTC", "EFFECT", "WHAT")
    for one in found:
        made.add_row(f"{one.at:%m-%d %H:%M:%S}", one.effect, safe(colon(one.agent, one.what)))
    return made if found else "no events"


def findings(found: Iterable[tuple[str, str, str, str | None]]) -> RenderableType:
    made = table("RESULT", "CHECK", "WHAT")
    for level, check, message, fix in found:
        what = Text(safe(message))
        if fix:
            what.append(f"\nFix: {fix}", "bold")
        made.add_row(state(level), check, what)
    return made


def answers(found: Iterable[tuple[str, bool, str]]) -> RenderableType:
    made = table("RESULT", "RECEIVER", "ANSWER")
    for receiver, taken, text in found:
        made.add_row(state("ok" if taken else "error"), receiver, safe(text))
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
    taken = len(limits.places) + limits.other_places
    used = f"{taken} of {count(limits.max_concurrent, 'place')} in use"
    if not limits.max_concurrent:
        used += ": a budget of 0 admits nothing"
    if gone := [name for name, how in limits.places.items() if how == "terminated"]:
        used += f" ({some(gone)} terminated, not yet replaced)"
    if lost := [name for name, how in limits.places.items() if how == "lost"]:
        used += f" ({some(lost)} lost: never back in service; `nodemend release NODE` frees a place)"
    if limits.quarantined:
        used += f"; {limits.quarantined} of {limits.max_quarantined} quarantined"
    if limits.problem:
        yield "Problem", limits.problem, True
    yield "Budget", used, bool(lost) or taken >= limits.max_concurrent
    unhealthy = f"{limits.unhealthy} of {count(limits.managed, 'node')} unhealthy, {limits.max_unhealthy} allowed"
    breaker = "OPEN" if limits.breaker_open else "closed"
    yield "Breaker", f"{breaker}: {unhealthy}", limits.breaker_open
    yield from _parked_and_pools(limits)
    yield "Pause", limits.paused or "not paused", bool(limits.paused)
    if limits.set_aside:
        yield "Set aside", _set_aside(limits), True
    if limits.window_opens and not limits.pools:
        yield "Window", f"closed until {limits.window_opens.astimezone(UTC):%a %Y-%m-%d %H:%M} UTC", False


def _parked_and_pools(limits: Fleet) -> Iterator[tuple[str, str, bool]]:
    if limits.parked:
        full = limits.parked >= limits.max_parked
        then = "; further failed nodes keep their places" if full else ""
        yield "Parked", f"{limits.parked} by the engine, {limits.max_parked} allowed{then}", full
    if limits.lemons:
        yield "Lemons", f"{some((lemon.node for lemon in limits.lemons), 5)}; `nodemend report` has their faults", True
    for pool in limits.pools:
        yield "Pool", _pool(pool), pool.breaker_open


def _pool(pool: Pool) -> str:
    parts = [count(pool.managed, "node"), f"{count(pool.places, 'place')} in use", f"{pool.unhealthy} unhealthy"]
    if pool.max_concurrent is not None:
        parts[1] = f"{pool.places} of {count(pool.max_concurrent, 'place')} in use"
    if pool.max_unhealthy is not None:
        parts[2] += f" ({pool.max_unhealthy} allowed)"
    if pool.breaker_open:
        parts.append("breaker OPEN")
    if pool.window_opens:
        parts.append(f"window closed until {pool.window_opens:%a %H:%M} UTC")
    return f"{pool.name}: {', '.join(parts)}"


def _set_aside(limits: Fleet) -> str:
    lines = [f"{what}: {why}" for what, why in limits.set_aside.items()]
    if len(lines) > _SET_ASIDE_SHOWN:
        lines[_SET_ASIDE_SHOWN:] = [f"and {len(lines) - _SET_ASIDE_SHOWN} more; `nodemend doctor` has them all"]
    return "\n".join(lines)


def _power(fence: Fence) -> str:
    since = clock(fence.off_since.timestamp(), datetime.now(UTC).timestamp())
    who = f"turned off by nodemend through {fence.provider}, for {fence.by}"
    if fence.provider is None:
        who = f"as {fence.by} has confirmed"
    power = f"on again; it was off from {since}" if fence.powered_on else f"OFF since {since}"
    taint = "The out-of-service taint stays until it has booted. " if fence.tainted else ""
    return f"{power}, {who}. {taint}It waits for {fence.waits_for}."


def _job(job: Job, *, in_full: bool) -> Text:
    """Of an earlier test, -o json has the output."""
    text = Text(safe(job_line(job)))
    if in_full:
        text.append("".join(f"\n  {safe(line)}" for line in job.output.splitlines()), "dim")
    if in_full and job.logs:
        text.append(f"\n{safe(job.logs)}")
    return text


def _run_facts(run: Run) -> Iterator[tuple[str, str | Text]]:
    batch = f", in batch {run.batch}" if run.batch else ""
    yield "Run", f"{run.id}: {run.action}{batch}"
    if run.pool != "default":
        yield "Pool", run.pool
    yield "Trigger", colon(f"{run.requested_by}, {age(run.created)} ago", run.reason)
    standing = state(run.state)
    if run.stage and run.state in ("running", "failed"):
        standing += f" in {run.stage}"
    since = next((entry.at for entry in run.timeline if (entry.state, entry.stage) == (run.state, run.stage)), None)
    if since and not run.ended:
        standing += f" for {age(since)}"
    yield "State", standing
    if run.fence:
        yield "Power", Text(safe(_power(run.fence)), "bold yellow")
    yield "Why", f"{run.code}: {sentence(run)}"
    for number, step in enumerate(run.steps, 1):
        yield f"Step {number}", step_line(step)
    for job in run.jobs:
        yield "Job", _job(job, in_full=job is run.jobs[-1] or job.stage == "before_jobs")
    if run.deadline:
        now = datetime.now(UTC).timestamp()
        left = format_duration(int(run.deadline.timestamp() - now))
        yield "Deadline", f"{clock(run.deadline.timestamp(), now)}, in {left}"
