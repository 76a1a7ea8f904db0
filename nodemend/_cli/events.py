"""`nodemend publish` and `nodemend relay`."""

import sys
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from typer import Argument, Option, Typer

from nodemend._cli import display, options
from nodemend._cli.options import Config, Context, Format, Logs, Output, RedisUrl
from nodemend._client import arguments
from nodemend._errors import InvalidInputError
from nodemend._intake import documents
from nodemend._intake.events import parse_batch
from nodemend._text import count

app = Typer()


@app.command(rich_help_panel="Submit")
def publish(
    file: Annotated[str, Argument(help="JSON, JSON Lines or YAML; - for standard input.")],
    output: Output = Format.text,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Send health events. If one is invalid, none is sent."""
    try:
        events = parse_batch(documents.items(_documents(file)))
        if not events:
            raise InvalidInputError("it holds no events")
    except (InvalidInputError, OSError) as error:
        name = "standard input" if file == "-" else file
        raise InvalidInputError(f"{name}: {getattr(error, 'strerror', error)}") from None
    client = options.client(redis_url, config, context)
    accepted = client.publish(events)
    if problem := display.absent(client.engine()):
        display.warn(problem)
    if output is Format.json:
        display.print_json({"accepted": accepted})
    else:
        display.say(f"accepted {count(accepted, 'event')} for {count(len({e.node_name for e in events}), 'node')}")


def _documents(file: str) -> list[Any]:
    with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
        data = stream.read(documents.BODY_BYTES + 1)
    try:
        return documents.parse_json(data)
    except InvalidInputError:
        if Path(file).suffix.lower() in (".json", ".jsonl", ".ndjson"):
            raise
    return documents.parse_yaml(data)


@app.command(rich_help_panel="Run the engine")
def relay(
    node: Annotated[str, Option(envvar="NODE_NAME", help="The node on which it runs; events for others are refused.")],
    controller: Annotated[str, Option(metavar="URL", help="Such as https://nodemend.example:8470.")],
    socket: Annotated[Path, Option(help="The socket that the monitors dial.")] = Path("/var/run/nvsentinel.sock"),
    socket_mode: Annotated[str, Option(help="Its permissions. Whoever can write to it can reboot this node.")] = "660",
    ca_file: Annotated[Path | None, Option(exists=True, help="The CA of the controller's certificate.")] = None,
    output: Logs = Format.text,
    config: Config = None,
) -> None:
    """Forward one node's gRPC health events to the controller, with the token in http.token."""
    node, token = arguments.node(node), options.settings(config).http.token
    url = arguments.checked("--controller", controller, _http_url)
    if ca_file and urlsplit(url).scheme != "https":
        raise InvalidInputError("--ca-file needs an https:// URL in --controller; with http:// nothing is encrypted")
    if len(socket_mode) > 4 or not socket_mode or socket_mode.strip("01234567"):
        raise InvalidInputError(f"--socket-mode: {socket_mode!r} is not an octal mode, such as 660")
    from nodemend.workers import logs, signals
    from nodemend.workers.relay import Relay

    logs.configure(json=output is Format.json)
    relay = Relay(node, url, token.get_secret_value() if token else None, ca_file)
    relay.run(socket, int(socket_mode, 8), signals.stop_event())


def _http_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or parts.username:
        raise ValueError("not a URL; write http://host:port or https://host:port")
    return text
