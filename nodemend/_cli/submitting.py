"""`reboot`, `terminate`, `drain` and `cordon`."""

import re
from typing import Annotated, Any, NoReturn

from typer import Exit, Option, Typer

from nodemend import Client
from nodemend import _arguments as arguments
from nodemend._cli import display, options, outcome, overrides, previews
from nodemend._cli.options import Config, Context, Format, Nodes, Output, Reason, RedisUrl, Selector, Server, Wait, Yes
from nodemend._cli.overrides import Param, Policy
from nodemend._errors import InvalidInputError
from nodemend._text import count, some

app = Typer()

_SUBMITS = {
    "reboot": "Drain nodes, have the platform reboot them, and return them to service.",
    "terminate": "Drain nodes and have the platform terminate them.",
    "drain": "Drain nodes and hold them until `release`.",
    "cordon": "Cordon nodes and hold them until `release`.",
}

RequestId = Annotated[
    str | None, Option(metavar="ID", help="Makes it safe to send again: with the same id, nothing more is queued.")
]
_ROLL = "Batch"
MaxConcurrent = Annotated[
    str | None, Option(metavar="N", help="At most N nodes at a time, or N% of the batch.", rich_help_panel=_ROLL)
]
Canary = Annotated[
    str | None, Option(metavar="N", help="The rest start once the first N have succeeded.", rich_help_panel=_ROLL)
]
WhenIdle = Annotated[
    str | None,
    Option(metavar="LIMIT", help="Wait up to LIMIT, such as 3d, for a node's jobs to end.", rich_help_panel=_ROLL),
]


def _add_submit(action: str, summary: str) -> None:
    @app.command(action, help=summary, rich_help_panel="Submit")
    def submit(
        nodes: Nodes = None,
        selector: Selector = None,
        reason: Reason = "",
        wait: Wait = False,
        dry_run: Annotated[bool, Option("--dry-run", help="Change nothing, and say what would happen.")] = False,
        force: Annotated[bool, Option("--force", help="Also on nodes that ignore_labels matches.")] = False,
        in_window: Annotated[bool, Option("--in-window", help="Start only in one of the `windows`.")] = False,
        max_concurrent: MaxConcurrent = None,
        canary: Canary = None,
        when_idle: WhenIdle = None,
        yes: Yes = False,
        policy: Policy = None,
        param: Param = None,
        request_id: RequestId = None,
        output: Output = Format.text,
        server: Server = None,
        redis_url: RedisUrl = None,
        config: Config = None,
        context: Context = None,
    ) -> None:
        names = options.node_names(nodes, selector)
        asked: dict[str, Any] = {"reason": arguments.reason(reason), "force": force, "in_window": in_window}
        asked["policy"] = overrides.parse(policy, param)
        key = None if request_id is None else arguments.request_id(request_id)
        roll: dict[str, Any] = {"max_concurrent": max_concurrent, "canary": canary, "when_idle": when_idle}
        arguments.roll(None if selector else len(names), **roll)
        kernel = (asked["policy"] or {}).get("verify", {}).get("kernel", "")
        if version := re.fullmatch(r"(\d+(?:\.\d+)?)(?:\.x)?", kernel):
            display.warn(f"warning: verify.kernel must match the whole version; did you mean {version[1]}.*?")
        client = options.client(redis_url, config, context, server)
        if selector is not None:
            names = _with_selected(client, names, selector)
            if len(names) == 1 and kernel:
                roll["max_concurrent"] = 1  # which makes it a batch, and so skips a node that has the kernel
        is_batch = bool(arguments.roll(len(names), **roll)) or len(names) > 1
        if dry_run:
            _preview(client, names, action, asked | roll, output)
        if selector is not None:
            options.confirm(f"{action.capitalize()} {count(len(names), 'node')} ({some(names, 4)})?", yes)
        if not is_batch:
            outcome.conclude(client, [client.submit(names[0], action, request_id=key, **asked)], wait, output)
        else:
            batch = client.submit_batch(names, action, request_id=key, **asked, **roll)
            outcome.conclude(client, list(batch.runs), wait, output, batch.id)


for _action, _summary in _SUBMITS.items():
    _add_submit(_action, _summary)


def _with_selected(client: Client, names: list[str], selector: str) -> list[str]:
    """A roll must not put a node that awaits repair back into service."""
    states = {run.node: run.state for run in client.runs() if not run.under_way}
    matching = [name for name in client.select(selector) if name not in names]
    if parked := [name for name in matching if states.get(name) == "parked"]:
        display.aside(f"Left out, unless named: {count(len(parked), 'parked node')} ({some(parked, 4)})")
    if resting := [name for name in matching if states.get(name) in ("held", "failed")]:
        display.aside(
            f"Held or failed now; they restart only for a rerun of their roll, or a stronger action: {some(resting, 8)}"
        )
    if not (names := [*names, *(name for name in matching if states.get(name) != "parked")]):
        raise InvalidInputError(f"selector: every node that matches {selector} is parked")
    return names


def _preview(client: Client, names: list[str], action: str, asked: dict[str, Any], output: Format) -> NoReturn:
    found = client.preview(names, action, **asked)
    if output is Format.json:
        display.print_json([preview.to_dict() for preview in found])
    else:
        display.out.print(previews.screen(found))
    raise Exit
