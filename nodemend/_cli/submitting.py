"""`reboot`, `terminate`, `drain` and `cordon`."""

from typing import Annotated, Any

from typer import Exit, Option, Typer

from nodemend import Client
from nodemend import _arguments as arguments
from nodemend._cli import display, options, outcome, overrides, previews
from nodemend._cli.options import Config, Context, Format, Nodes, Output, Reason, RedisUrl, Selector, Wait, Yes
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
        yes: Yes = False,
        policy: Policy = None,
        param: Param = None,
        request_id: RequestId = None,
        output: Output = Format.text,
        redis_url: RedisUrl = None,
        config: Config = None,
        context: Context = None,
    ) -> None:
        names = options.node_names(nodes, selector)
        asked: dict[str, Any] = {"reason": arguments.reason(reason), "force": force, "in_window": in_window}
        asked["policy"] = overrides.parse(policy, param)
        key = None if request_id is None else arguments.request_id(request_id)
        client = options.client(redis_url, config, context)
        if selector is not None:
            names = _with_selected(client, names, selector)
        if dry_run:
            _preview(client, names, action, asked, output)
        if selector is not None:
            options.confirm(f"{action.capitalize()} {count(len(names), 'node')} ({some(names, 4)})?", yes)
        if len(names) == 1:
            outcome.conclude(client, [client.submit(names[0], action, request_id=key, **asked)], wait, output)
        else:
            batch = client.submit_batch(names, action, request_id=key, **asked)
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
        display.aside(f"Held or failed now, and restarted by a stronger action: {some(resting, 8)}")
    if not (names := [*names, *(name for name in matching if states.get(name) != "parked")]):
        raise InvalidInputError(f"selector: every node that matches {selector} is parked")
    return names


def _preview(client: Client, names: list[str], action: str, asked: dict[str, Any], output: Format) -> None:
    found = client.preview(names, action, **asked)
    if output is Format.json:
        display.print_json([preview.to_dict() for preview in found])
    else:
        display.out.print(previews.screen(found))
    raise Exit
