"""The commands that submit, steer and show runs. They talk only to Redis."""

import time
from collections.abc import Callable
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from nodemend._cli import display, following, options
from nodemend._cli.options import Config, Context, Format, Nodes, Output, Reason, RedisUrl, Wait
from nodemend._client import Client, Run, arguments
from nodemend._errors import InvalidInputError, RefusedError

app = Typer()

_FIRST_WORD_SECONDS = 3
_SUBMITS = {
    "reboot": "Drain nodes, have the platform reboot them, and return them to service.",
    "terminate": "Drain nodes and have the platform terminate them.",
    "drain": "Drain nodes and hold them until `release`.",
    "cordon": "Cordon nodes and hold them until `release`.",
}

Policy = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="A setting for these runs alone, such as drain.timeout=5m.")
]
Param = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="Passed to the platform with the signal.")]


def _add_submit(action: str, summary: str) -> None:
    @app.command(action, help=summary, rich_help_panel="Submit")
    def submit(
        nodes: Nodes,
        reason: Reason = "",
        wait: Wait = False,
        force: Annotated[bool, Option("--force", help="Also on nodes that ignore_labels matches.")] = False,
        policy: Policy = None,
        param: Param = None,
        output: Output = Format.text,
        redis_url: RedisUrl = None,
        config: Config = None,
        context: Context = None,
    ) -> None:
        names, reason = _names(nodes), arguments.reason(reason)
        overrides = arguments.policy(_nested(policy), _pairs(param)) or None
        client = options.client(redis_url, config, context)
        runs = [client.submit(name, action, reason=reason, policy=overrides, force=force) for name in names]
        _conclude(client, runs, wait, output)


for _action, _summary in _SUBMITS.items():
    _add_submit(_action, _summary)


@app.command(rich_help_panel="Show")
def status(
    node: Annotated[str | None, Argument(help="Show this node's run in full.")] = None,
    watch: Annotated[bool, Option("--watch", "-w", help="Keep showing changes.")] = False,
    output: Output = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """What nodemend is doing, and why."""
    node = None if node is None else arguments.node(node)
    client = options.client(redis_url, config, context)
    engine = client.engine()
    if problem := display.absent(engine):
        display.warn(problem)
    if watch:
        following.watch(client, node, output)
    elif node is None and output is Format.json:
        alive = {"controller": engine.controller, "workers": engine.workers}
        display.print_json({"engine": alive, "runs": [run.to_dict() for run in client.runs()]})
    elif node is None:
        display.out.print(display.overview(engine, client.runs()))
    elif output is Format.json:
        display.print_json(run.to_dict() if (run := client.status(node)) else None)
    else:
        display.out.print(display.details(run) if (run := client.status(node)) else f"{node}: no run on record")


@app.command(rich_help_panel="Steer")
def cancel(
    nodes: Nodes,
    reason: Reason = "",
    output: Output = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Undo queued or running runs. After the signal, the node is held instead."""
    names, client = _names(nodes), options.client(redis_url, config, context)
    _steer(names, lambda name: client.cancel(name, reason=reason), output)


@app.command(rich_help_panel="Steer")
def retry(
    nodes: Nodes,
    wait: Wait = False,
    output: Output = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Start held, failed or parked nodes again, from the drain."""
    names, client = _names(nodes), options.client(redis_url, config, context)
    runs, refused = _each(names, client.retry)
    _conclude(client, runs, wait, output)
    raise Exit(int(refused))


@app.command(rich_help_panel="Steer")
def park(
    nodes: Nodes,
    reason: Reason = "",
    output: Output = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Leave nodes cordoned, outside the budget, while they await repair."""
    names, client = _names(nodes), options.client(redis_url, config, context)
    _steer(names, lambda name: client.park(name, reason=reason), output)


@app.command(rich_help_panel="Steer")
def release(
    nodes: Nodes,
    force: Annotated[bool, Option("--force", help="Even with an open fault, or a platform at work.")] = False,
    output: Output = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Undo nodemend's changes to held, failed or parked nodes."""
    names, client = _names(nodes), options.client(redis_url, config, context)
    _steer(names, lambda name: client.release(name, force=force), output)


def _names(nodes: list[str]) -> list[str]:
    """All are checked before any is acted on. `node/gpu-7` is what `kubectl get -o name` prints."""
    return list(dict.fromkeys(arguments.node(name.removeprefix("node/")) for name in nodes))


def _nested(assignments: list[str] | None) -> dict[str, object] | None:
    if not assignments:
        return None
    from nodemend.config.loading import nest

    return nest(assignments)


def _pairs(assignments: list[str] | None) -> dict[str, str] | None:
    for assignment in assignments or ():
        if not all(assignment.partition("=")[:2]):
            raise InvalidInputError(f"--param: {assignment!r} is not KEY=VALUE")
    return dict(assignment.split("=", 1) for assignment in assignments) if assignments else None


def _each(names: list[str], command: Callable[[str], Run]) -> tuple[list[Run], bool]:
    """One node's refusal does not stop the others."""
    runs = []
    for name in names:
        try:
            runs.append(command(name))
        except RefusedError as error:
            display.warn(str(error))
    return runs, len(runs) < len(names)


def _steer(names: list[str], command: Callable[[str], Run], output: Format) -> None:
    runs, refused = _each(names, command)
    _print(runs, output)
    raise Exit(int(refused))


def _conclude(client: Client, runs: list[Run], wait: bool, output: Format) -> None:
    engine = client.engine()
    if problem := display.absent(engine):
        display.warn(problem)
    if wait:
        runs = following.wait(client, runs, output)
    elif engine.controller:
        runs = _first_word(runs)
    if output is Format.json or not wait:
        _print(runs, output)
    if any(_fell_short(run) for run in runs):
        raise Exit(1)


def _first_word(runs: list[Run]) -> list[Run]:
    """What the controller made of the requests, if it says so soon: a mistyped node should not look accepted."""
    deadline = time.monotonic() + _FIRST_WORD_SECONDS
    while any(run.code == "Accepted" for run in runs) and time.monotonic() < deadline:
        time.sleep(0.01)
        runs = [run.refresh() if run.code == "Accepted" else run for run in runs]
    return runs


def _fell_short(run: Run) -> bool:
    return not (
        run.under_way or run.state == "succeeded" or (run.state == "held" and not run.code.startswith("Cancelled"))
    )


def _print(runs: list[Run], output: Format) -> None:
    if output is Format.json:
        display.print_json([run.to_dict() for run in runs])
        return
    for run in runs:
        display.say(f"{run.message} ({run.state}, run {run.id})" if "\n" not in run.message else run.message)
