"""The commands that start the engine's processes."""

import os
from pathlib import Path
from socket import gethostname
from typing import Annotated
from urllib.parse import urlsplit

from typer import Context as Invocation
from typer import Exit, Option, Typer

from nodemend import _arguments as arguments
from nodemend._cli import display, options
from nodemend._cli.options import Config, Context, Format, Logs, RedisUrl, Set
from nodemend._errors import InvalidInputError

app = Typer()

_PANEL = "Run the engine"
_MONITORS_SOCKET = Path("/var/run/nvsentinel.sock")


@app.command(rich_help_panel=_PANEL)
def up(
    assignments: Set = None,
    output: Logs = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Controller, worker, API with console, and Flower together. Without a Redis URL, also a Redis."""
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
    options.log_warnings(settings)
    process.run(settings, context)


@app.command(rich_help_panel=_PANEL)
def worker(
    name: Annotated[str, Option(help="Tells apart workers on one host.", show_default="the host name")] = "",
    threads: Annotated[int, Option(min=1, max=64, help="How many tasks it runs at once, slow ones aside.")] = 8,
    check: Annotated[bool, Option("--check", help="Start nothing; exit 0 if this worker is consuming.")] = False,
    heartbeat_file: Annotated[
        Path | None, Option(metavar="FILE", help="Keep in it the Unix time until which --check would pass.")
    ] = None,
    assignments: Set = None,
    output: Logs = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Run the tasks of the stages. Start as many as you like."""
    name = name or gethostname()
    if check:
        if assignments and (url := options.settings(config, redis_url, assignments).redis_url):
            redis_url = url.get_secret_value()
        os.environ.pop("NODEMEND_SERVER", None)  # a worker's health must not depend on the API's
        consuming = name in options.client(redis_url, config, context).engine().workers
        if output is Format.json:
            display.print_json({"worker": name, "consuming": consuming})
        else:
            display.say(f"worker {name} is {'consuming' if consuming else 'not consuming'}")
        raise Exit(int(not consuming))
    settings = options.checked_settings(config, redis_url, assignments)
    from nodemend.workers import logs, worker

    logs.configure(json=output is Format.json)
    worker.run(settings, context, name, threads, heartbeat_file)


@app.command(rich_help_panel=_PANEL)
def api(
    sign_in_link: Annotated[
        bool, Option("--sign-in-link", help="Print a link that signs in as this kubeconfig's user, once, on loopback.")
    ] = False,
    assignments: Set = None,
    output: Logs = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Serve the console and the HTTP API under Kubernetes RBAC, and keep the history."""
    settings = options.settings(config, redis_url, assignments)
    from nodemend.workers import logs
    from nodemend.workers.api import process

    logs.configure(json=output is Format.json)
    process.run(settings, context, sign_in_link=sign_in_link)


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


def _check_relay(invocation: Invocation, asked: bool) -> None:
    """As a callback it runs after the eager --socket is read, and before --node and --controller are missed."""
    if asked:
        from nodemend.workers.intake.relay_check import require_relay

        require_relay(socket := Path(invocation.params["socket"]))
        display.say(f"a relay serves {socket}")
        raise Exit


@app.command(rich_help_panel=_PANEL)
def relay(
    node: Annotated[str, Option(envvar="NODE_NAME", help="The node on which it runs.")],
    controller: Annotated[str, Option(metavar="URL", help="Such as https://nodemend.example:8470.")],
    socket: Annotated[Path, Option(is_eager=True, help="The socket that the monitors dial.")] = _MONITORS_SOCKET,
    socket_mode: Annotated[str, Option(help="Its permissions. Whoever can write to it can reboot this node.")] = "660",
    ca_file: Annotated[Path | None, Option(exists=True, help="The CA of the controller's certificate.")] = None,
    token_file: Annotated[
        Path | None,
        Option(exists=True, dir_okay=False, help="Its pod's token for the audience nodemend, in place of http.token."),
    ] = None,
    any_node: Annotated[
        bool, Option("--any-node", help="Forward events for other nodes too. The socket can then reboot any node.")
    ] = False,
    _: Annotated[
        bool, Option("--check", callback=_check_relay, help="Start nothing; exit 0 if a relay serves the socket.")
    ] = False,
    output: Logs = Format.text,
    config: Config = None,
) -> None:
    """Forward one node's gRPC health events to the controller."""
    node, token = arguments.node(node), options.settings(config).http.token
    url = arguments.checked("--controller", controller, _http_url)
    if ca_file and urlsplit(url).scheme != "https":
        raise InvalidInputError("--ca-file needs an https:// URL in --controller; with http:// nothing is encrypted")
    if token_file and any_node:
        raise InvalidInputError(
            "--any-node needs http.token, since the token in --token-file is good for one node only"
        )
    if len(socket_mode) > 4 or not socket_mode or socket_mode.strip("01234567"):
        raise InvalidInputError(f"--socket-mode: {socket_mode!r} is not an octal mode, such as 660")
    from nodemend.workers import logs, signals
    from nodemend.workers.relay import Relay

    logs.configure(json=output is Format.json)
    relay = Relay(node, url, token_file or (token.get_secret_value() if token else None), ca_file, any_node=any_node)
    relay.run(socket, int(socket_mode, 8), signals.stop_event())


def _http_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.username:
        raise ValueError("not a URL; write http://host:port or https://host:port")
    return text
