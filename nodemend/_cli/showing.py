"""`status`, `history` and `doctor`."""

import os
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

import msgspec
from typer import Argument, Exit, Option, Typer

from nodemend import Client
from nodemend import _arguments as arguments
from nodemend._advice import next_step_for_node
from nodemend._cli import display, following, options, reports, rolls, screens
from nodemend._cli.options import Config, Context, Format, Limit, Output, Pools, RedisUrl, Server, Set, Since, Until
from nodemend._errors import InvalidInputError, UnavailableError

app = Typer()

_PANEL = "Show"


@app.command(rich_help_panel=_PANEL)
def status(
    node: Annotated[str | None, Argument(help="Show this node in full.")] = None,
    batch: Annotated[str | None, Option(metavar="ID", help="Show how far this batch has come.")] = None,
    watch: Annotated[bool, Option("--watch", "-w", help="Keep showing changes.")] = False,
    everything: Annotated[bool, Option("--all", help="List every run, even if that takes more than a screen.")] = False,
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """What nodemend is doing, and why."""
    node = None if node is None else options.node_name(node)
    if node and batch is not None:
        raise InvalidInputError("give either a node or --batch")
    client = options.client(redis_url, config, context, server)
    engine = client.engine()
    if problem := display.absent(engine):
        display.warn(problem)
    if batch is not None:
        _show_batch(client, batch.strip(), output, watch=watch, everything=everything)
    elif watch:
        following.watch(client, node, output)
    elif output is Format.text and node:
        display.out.print(screens.node(node, client.status(node), client.faults(node), client.fleet()))
    elif output is Format.text:
        display.out.print(screens.fleet(engine, client.fleet(), client.runs(), everything=everything))
    elif node:
        run, faults, fleet = client.status(node), client.faults(node), client.fleet()
        shown = {"node": node, "run": run and run.to_dict(), "faults": msgspec.to_builtins(faults)}
        lemon = bool(fleet and fleet.lemon(node))
        display.print_json(shown | {"next_step": next_step_for_node(run, faults, fleet), "lemon": lemon})
    else:
        fleet, runs = client.fleet(), [run.to_dict() for run in client.runs()]
        display.print_json({"engine": asdict(engine), "fleet": fleet and fleet.to_dict(), "runs": runs})


def _show_batch(client: Client, batch: str, output: Format, *, watch: bool, everything: bool) -> None:
    roll = client.roll(batch)
    runs = following.runs_of(client, batch) if roll else list(client.batch(batch).runs)
    if watch:
        following.watch_batch(client, batch, output)
    elif output is Format.text:
        display.out.print(rolls.screen(batch, roll, runs, everything=everything))
    else:
        display.print_json({"batch": batch, "roll": roll and roll.to_dict(), "runs": [run.to_dict() for run in runs]})


@app.command(rich_help_panel=_PANEL)
def history(
    node: Annotated[str | None, Argument(help="Only this node's.")] = None,
    since: Since = None,
    until: Until = None,
    outcome: Annotated[list[str] | None, Option(metavar="STATE", help="Such as failed. Repeatable.")] = None,
    pool: Pools = None,
    limit: Limit = 50,
    events: Annotated[bool, Option("--events", help="The node's health events, instead of its runs.")] = False,
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """What nodemend did, newest first, and who or what asked."""
    node = None if node is None else options.node_name(node)
    outcomes = arguments.outcomes(options.words(outcome))
    start, end = arguments.when("--since", since), arguments.when("--until", until)
    if events and (node is None or outcomes or pool):
        raise InvalidInputError("--events needs a node, and takes no --outcome or --pool")
    client = options.client(redis_url, config, context, server)
    if events and node:
        found = [one for one in client.events(node) if (start or one.at) <= one.at <= (end or one.at)][:limit]
        if output is Format.json:
            display.print_json(msgspec.to_builtins(found))
        else:
            display.out.print(screens.events(found))
        return
    runs = client.history(node, since=start, until=end, outcomes=outcomes, pools=options.words(pool), limit=limit + 1)
    if output is Format.json:
        display.print_json([run.to_dict() for run in runs[:limit]])
    else:
        display.out.print(screens.history(runs[:limit]))
    reports.warn_of_unknown(client, set(options.words(pool)) - {run.pool for run in runs})
    if len(runs) > limit:
        display.aside(f"Only the newest {limit} are shown; --limit shows more.")
    with suppress(UnavailableError):  # with no API, Redis alone has answered
        reports.warn_of(client.gaps(since=runs[-1].changed if len(runs) > limit else start, until=end))


@app.command(rich_help_panel=_PANEL)
def doctor(
    assignments: Set = None,
    output: Output = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Check Redis, permissions, the engine, the history, each provider's machines, finalizers and PDBs."""
    settings = options.settings(config, redis_url, assignments)
    if os.environ.get("NODEMEND_SERVER") and not settings.redis_url:
        display.aside("`doctor` does not use the API: it needs Redis, and the engine's rights in the cluster.")
    from rich.progress import MofNCompleteColumn, Progress

    from nodemend.workers.doctor import Doctor

    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=display.err, transient=True, disable=not display.err.is_terminal) as bar:
        asking = bar.add_task("Asking the providers", visible=False)

        def show(done: int, total: int) -> None:
            bar.update(asking, completed=done, total=total, visible=True)

        findings = list(Doctor(settings, context, show).examine())
    if output is Format.json:
        display.print_json([asdict(finding) for finding in findings])
    else:
        display.out.print(screens.findings((f.level, f.check, f.message, f.fix) for f in findings))
    raise Exit(int(any(finding.level == "error" for finding in findings)))
