"""The commands that steer runs, and the engine as a whole."""

from typing import Annotated, Any, NoReturn

from typer import Argument, Exit, Option, Typer

from nodemend import Client, Run
from nodemend import _arguments as arguments
from nodemend._cli import display, options, outcome, overrides
from nodemend._cli.options import Config, Context, Format, Nodes, Output, Reason, RedisUrl, Selector, Server, Wait
from nodemend._cli.overrides import Param, Policy
from nodemend._errors import InvalidInputError, RefusedError
from nodemend._text import count
from nodemend._values.actions import UNDER_WAY

app = Typer()

_PANEL = "Steer"
_RESTING = ("held", "failed", "parked")
# The states in which a selector picks a node. A node that is named gets an answer in any.
_FITS = {"cancel": UNDER_WAY, "retry": ("failed",), "park": ("held", "failed"), "release": _RESTING, "verify": _RESTING}


@app.command(rich_help_panel=_PANEL)
def cancel(
    nodes: Nodes = None,
    selector: Selector = None,
    batch: Annotated[str | None, Option(metavar="ID", help="Cancel what is still queued of this batch.")] = None,
    reason: Reason = "",
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Undo queued or running runs. After the signal, the node is held instead."""
    if batch is None:
        _steer("cancel", nodes, selector, (redis_url, config, context, server), output, reason=reason)
    if nodes or selector:
        raise InvalidInputError("give either --batch, or nodes and --selector")
    before = options.client(redis_url, config, context, server).batch(batch)
    after = before.cancel(reason=reason)
    if output is Format.json:
        display.print_json([run.to_dict() for run in after.runs])
        return
    cancelled = after.counts.get("cancelled", 0) - before.counts.get("cancelled", 0)
    going = sum(run.state == "running" for run in after.runs)
    display.say(f"cancelled {count(cancelled, 'queued run')} of batch {after.id}; {going} under way will finish")
    queued = {run.node for run in before.runs if run.state == "queued"}
    if left := [run for run in after.runs if run.node in queued and run.state in ("queued", *_RESTING)]:
        display.say("These runs are not the batch's alone, and stay:")
        for run in left:
            other = f", in batch {run.batch}" if run.batch not in (None, after.id) else ""
            display.say(f"  {run.node}: {run.action}, {run.state}{other}")


@app.command(rich_help_panel=_PANEL)
def retry(
    nodes: Nodes = None,
    selector: Selector = None,
    wait: Wait = False,
    reason: Reason = "",
    policy: Policy = None,
    param: Param = None,
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Start held, failed or parked nodes again, from the drain. A selector picks the failed ones."""
    names, amendments = options.node_names(nodes, selector), overrides.parse(policy, param)
    client = options.client(redis_url, config, context, server)
    chosen = _chosen(client, "retry", names, selector)
    runs, refused = _each(client, "retry", chosen, reason=reason, policy=amendments)
    outcome.conclude(client, runs, wait, output)
    raise Exit(int(refused))


@app.command(rich_help_panel=_PANEL)
def verify(
    nodes: Nodes = None,
    selector: Selector = None,
    wait: Wait = False,
    force: Annotated[bool, Option("--force", help="Also with an open fault that no Job would test.")] = False,
    reason: Reason = "",
    policy: Policy = None,
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Test held, failed or parked nodes after their repair, with no reboot, and return those that pass."""
    names, reason, amendments = (
        options.node_names(nodes, selector),
        arguments.reason(reason),
        overrides.parse(policy, None),
    )
    client = options.client(redis_url, config, context, server)
    chosen = _chosen(client, "verify", names, selector)
    runs, refused = _each(client, "verify", chosen, reason=reason, force=force, policy=amendments)
    outcome.conclude(client, runs, wait, output)
    raise Exit(int(refused))


@app.command(rich_help_panel=_PANEL)
def extend(
    node: Annotated[str, Argument(help="Its name.")],
    duration: Annotated[str, Argument(help="How much later the stage may end, such as 90m or 6h.")],
    reason: Reason = "",
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Move the deadline of a running run's current stage."""
    name, longer = options.node_name(node), arguments.duration(duration)
    client = options.client(redis_url, config, context, server)
    outcome.print_runs([client.extend(name, longer, reason=reason)], output)


@app.command(rich_help_panel=_PANEL)
def park(
    nodes: Nodes = None,
    selector: Selector = None,
    reason: Reason = "",
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Leave nodes cordoned, outside the budget, while they await repair."""
    _steer("park", nodes, selector, (redis_url, config, context, server), output, reason=reason)


@app.command(rich_help_panel=_PANEL)
def release(
    nodes: Nodes = None,
    selector: Selector = None,
    force: Annotated[bool, Option("--force", help="Even with an open fault, or a platform at work.")] = False,
    reason: Reason = "",
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Undo nodemend's changes to held, failed or parked nodes."""
    _steer("release", nodes, selector, (redis_url, config, context, server), output, reason=reason, force=force)


@app.command(rich_help_panel=_PANEL)
def pause(
    reason: Reason = "",
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Cordon and drain nothing new until `resume`. Runs that have started finish."""
    options.client(redis_url, config, context, server).pause(reason=reason)
    _say_paused(True, "paused: nothing new starts until `nodemend resume`; runs that have started finish", output)


@app.command(rich_help_panel=_PANEL)
def resume(
    reason: Reason = "",
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Let queued runs start again."""
    options.client(redis_url, config, context, server).resume(reason=reason)
    _say_paused(False, "resumed", output)


def _say_paused(paused: bool, text: str, output: Format) -> None:
    if output is Format.json:
        display.print_json({"paused": paused})
    else:
        display.say(text)


def _steer(
    verb: str,
    nodes: list[str] | None,
    selector: str | None,
    where: options.Where,
    output: Format,
    *,
    reason: str = "",
    force: bool = False,
) -> NoReturn:
    names, reason = options.node_names(nodes, selector), arguments.reason(reason)
    client = options.client(*where)
    runs, refused = _each(client, verb, _chosen(client, verb, names, selector), reason=reason, force=force)
    outcome.print_runs(runs, output)
    outcome.warn_if_unfit(runs)
    raise Exit(int(refused))


def _chosen(client: Client, verb: str, names: list[str], selector: str | None) -> list[str]:
    if selector is None:
        return names
    matching = set(client.select(selector))
    fitting = [run.node for run in client.runs() if run.node in matching and run.state in _FITS[verb]]
    if not fitting:
        display.warn(f"none of the {count(len(matching), 'matching node')} is {' or '.join(_FITS[verb])}")
    return list(dict.fromkeys([*names, *fitting]))


def _each(client: Client, verb: str, names: list[str], **keywords: Any) -> tuple[list[Run], bool]:
    """One node's refusal does not stop the others."""
    results = client.steer(verb, names, **keywords)
    for result in results:
        if isinstance(result, RefusedError):
            display.warn(str(result))
    runs = [result for result in results if isinstance(result, Run)]
    return runs, len(runs) < len(names)
