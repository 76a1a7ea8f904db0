"""`nodemend fence`."""

import os
from typing import Annotated

from typer import Argument, Option, Typer

from nodemend import _arguments as arguments
from nodemend._cli import display, options, outcome, overrides
from nodemend._cli.options import Config, Context, Format, Output, Reason, RedisUrl, Server, Wait, Yes
from nodemend._cli.overrides import Param, Policy

app = Typer()

_AT_STAKE = (
    "nodemend will not check the power of {node}. It will start that node's pods elsewhere, and take their volumes.\n"
    "If the machine is only cut off and still runs, each volume gets two writers, which can destroy its data.\n"
    "Your word will be recorded under {name}."
)


@app.command(rich_help_panel="Submit")
def fence(
    node: Annotated[str, Argument(help="Its name. Its Ready condition must be Unknown.")],
    confirm_off: Annotated[
        bool,
        Option("--confirm-off", help="You have seen that the machine is off. If it is not, data can be destroyed."),
    ] = False,
    reason: Reason = "",
    wait: Wait = False,
    force: Annotated[bool, Option("--force", help="Also on a node that ignore_labels matches.")] = False,
    yes: Yes = False,
    policy: Policy = None,
    param: Param = None,
    output: Output = Format.text,
    server: Server = None,
    redis_url: RedisUrl = None,
    config: Config = None,
    context: Context = None,
) -> None:
    """Power a dead node off, free its pods and volumes at once, and reboot it."""
    name, reason, amendments = options.node_name(node), arguments.reason(reason), overrides.parse(policy, param)
    client = options.client(redis_url, config, context, server)
    if confirm_off:
        through_the_api = server or (not redis_url and os.environ.get("NODEMEND_SERVER"))
        whose = "your token's name" if through_the_api else f"the name {arguments.caller()}"
        display.aside(_AT_STAKE.format(node=name, name=whose))
        options.confirm(f"Is the machine of {name} powered off?", yes)
    run = client.fence(name, confirm_off=confirm_off, reason=reason, policy=amendments, force=force)
    outcome.conclude(client, [run], wait, output)
