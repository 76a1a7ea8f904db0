"""The commands that start the engine's processes."""

import socket
from typing import Annotated

from typer import Exit, Option, Typer

from nodemend._cli import display, options
from nodemend._cli.options import Config, Context, Format, Logs, RedisUrl, Set

app = Typer()

_PANEL = "Run the engine"


@app.command(rich_help_panel=_PANEL)
def up(
    assignments: Set = None,
    output: Logs = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Controller, worker and Flower together. Without a Redis URL, also a Redis."""
    settings = options.checked_settings(config, redis_url, assignments)
    from nodemend.workers import logs, signals, up

    logs.configure(json=output is Format.json)
    flags = [f"--set={assignment}" for assignment in assignments or ()]
    flags += [f"--{name}={value}" for name, value in (("config", config), ("context", context)) if value]
    up.run(settings, context, [*flags, f"--output={output}"], signals.stop_event())


@app.command(rich_help_panel=_PANEL)
def controller(
    assignments: Set = None,
    output: Logs = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Admit and wake runs. Of several controllers, one leads."""
    settings = options.checked_settings(config, redis_url, assignments)
    from nodemend.workers import logs
    from nodemend.workers.controller import process

    logs.configure(json=output is Format.json)
    process.run(settings, context)


@app.command(rich_help_panel=_PANEL)
def worker(
    name: Annotated[str, Option(help="Tells apart workers on one host.", show_default="the host name")] = "",
    threads: Annotated[int, Option(min=1, max=64, help="How many steps it takes at once.")] = 8,
    check: Annotated[bool, Option("--check", help="Start nothing; exit 0 if this worker is consuming.")] = False,
    assignments: Set = None,
    output: Logs = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Take the steps of runs. Start as many as you like."""
    name = name or socket.gethostname()
    if check:
        consuming = name in options.client(redis_url, config, context).engine().workers
        if output is Format.json:
            display.print_json({"worker": name, "consuming": consuming})
        else:
            display.say(f"worker {name} is {'consuming' if consuming else 'not consuming'}")
        raise Exit(int(not consuming))
    settings = options.checked_settings(config, redis_url, assignments)
    from nodemend.workers import logs, worker

    logs.configure(json=output is Format.json)
    worker.run(settings, context, name, threads)


@app.command(rich_help_panel=_PANEL)
def flower(
    assignments: Set = None,
    output: Logs = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Show each stage of each run in a browser."""
    settings = options.settings(config, redis_url, assignments)
    from nodemend.workers import flower, logs, startup

    logs.configure(json=output is Format.json)
    flower.run(settings, startup.redis_url(settings, startup.cluster_of(context)))
