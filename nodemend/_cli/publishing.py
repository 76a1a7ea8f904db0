"""`nodemend publish`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Typer

from nodemend._cli import display, options
from nodemend._cli.options import Config, Context, Format, Output, RedisUrl, Server
from nodemend._errors import InvalidInputError
from nodemend._intake import documents
from nodemend._intake.events import parse_batch
from nodemend._text import count

app = Typer()


@app.command(rich_help_panel="Submit")
def publish(
    file: Annotated[str, Argument(help="JSON, JSON Lines or YAML; - for standard input.")],
    output: Output = Format.text,
    server: Server = None,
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
    client = options.client(redis_url, config, context, server)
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
