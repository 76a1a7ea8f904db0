"""`nodemend demo` and `nodemend sandbox`."""

import shlex
import signal
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from nodemend import Client, Run
from nodemend._cli import display
from nodemend._cli.options import Format, Output

if TYPE_CHECKING:
    from nodemend._sandbox.demo_cluster import Engine
    from nodemend._sandbox.rack import Rack
    from nodemend._sandbox.sandbox import Sandbox

app = Typer()

_PANEL = "Try it without a cluster"
_FLEET = 96
_LOOK_SECONDS = 0.5
_TO_TRY = """\
  nodemend reboot gpu-2 --wait
  nodemend report --server {up.api}   # through the API, as the kubeconfig's user
  nodemend reboot gpu-3 --wait --policy remediate.provider=bmc   # by its simulated BMC

A burn-in that fails parks its node, and its ticket is printed here:

  {kubectl} annotate node gpu-5 sandbox.nodemend.io/fails-burn-in='GPU 3: Fail'
  nodemend reboot gpu-5 --wait --policy verify.jobs=burn-in --policy on_failure=park
  {kubectl} annotate node gpu-5 sandbox.nodemend.io/fails-burn-in-   # the repair
  nodemend verify gpu-5 --wait

To see the console under a role, sign out, and paste the token that one of these prints:

{roles}

Health events go to {up.intake}
The API is at {up.api}
Flower is at {up.flower}
The console is at {up.console} (this link signs you in as admin, once)"""


@app.command(rich_help_panel=_PANEL)
def demo(
    keep: Annotated[bool, Option("--keep", help="Stay up afterwards, to look at the console and Flower.")] = False,
    output: Output = Format.text,
) -> None:
    """A guided run on a real local control plane with simulated nodes."""
    from nodemend._sandbox.demo import Demo
    from nodemend._sandbox.fleet import SMALLEST

    lines = display.Lines()

    def tell(text: str, style: str = "dim") -> None:
        console = display.out if output is Format.text else display.err
        console.print(display.safe(text), style=style, soft_wrap=True)

    def show(run: Run) -> None:
        if output is Format.text:
            lines.show([run])
        else:
            display.print_json(run.to_dict(), indent=None)

    tell("Starting etcd, kube-apiserver, the controller manager, the scheduler, Redis and nodemend on loopback.")
    tickets: list[dict[str, Any]] = []
    with _open_sandbox(SMALLEST, tickets.append) as (box, rack, up):
        assert up is not None
        tell(f"Watch it in the console, at {up.console}\nFlower is at {up.flower}", "")
        Demo(box, rack, Client(box.redis_url), lambda text: tell(f"\n{text}", "bold"), tell, show, tickets).play()
        if keep:
            tell(f"\nFlower stays at {up.flower} until Ctrl-C.\nThe console is at {up.console}", "")
            _stay_up(up)
    tell(f"\nEverything is stopped, and so is the console at {up.api}/", "")
    tell("To look around in it, run `nodemend demo --keep` or `nodemend sandbox`. Each ends with a link to it.", "")


@app.command(rich_help_panel=_PANEL)
def sandbox(
    engine: Annotated[bool, Option(help="Also run `nodemend up`, or leave that to you.")] = True,
    nodes: Annotated[
        int | None,
        Option(
            min=6,
            max=5000,
            show_default=f"{_FLEET}, or 6 with --no-engine",
            help="With more than 6 it has pools, racks, gangs, nodes in trouble and a month of simulated history.",
        ),
    ] = None,
    output: Output = Format.text,
) -> None:
    """A real local control plane with simulated nodes, until Ctrl-C."""
    from nodemend._sandbox.demo_cluster import write_bmc_settings
    from nodemend._sandbox.fleet import SMALLEST
    from nodemend._sandbox.roles import ROLES
    from nodemend._sandbox.tickets import as_printed

    is_up = False

    def print_ticket(ticket: dict[str, Any]) -> None:
        if is_up:
            display.aside(f"\n{as_printed(ticket)}")

    size = nodes or (_FLEET if engine else SMALLEST)
    if output is Format.text:
        display.aside(f"Starting a control plane with {size:,} simulated nodes on loopback.")
    with _open_sandbox(size, print_ticket if engine else None) as (box, rack, up):
        bmc_settings, kubectl = write_bmc_settings(box, rack), shlex.quote(str(box.programs / "kubectl"))
        variables = {"KUBECONFIG": str(box.control_plane.kubeconfig("admin")), "NODEMEND_REDIS_URL": box.redis_url}
        tokens = {role: f"{kubectl} create token {role} --audience nodemend" for role in ROLES}
        if output is Format.json:
            where: dict[str, Any] = {"env": variables, "bin": str(box.programs), "roles": tokens}
            where |= {name: up and getattr(up, name) for name in ("flower", "intake", "api", "console")}
            display.print_json(where | {"bmc_settings": str(bmc_settings)}, indent=None)
        else:
            exports = "".join(f"  export {name}={shlex.quote(value)}\n" for name, value in variables.items())
            display.say(f"The sandbox is up, until Ctrl-C. In another terminal:\n\n{exports}", "")
            display.say(f"  {kubectl} get nodes")
            if up:
                roles = "\n".join(f"  {command}   # {ROLES[role].about}" for role, command in tokens.items())
                display.say(_TO_TRY.format(kubectl=kubectl, up=up, roles=roles))
            else:
                display.say(f"  nodemend up   # or, to reboot by the simulated BMCs: --config {bmc_settings}\n")
                display.say("The engine is yours to start.")
        is_up = True
        _stay_up(up)


def _stay_up(up: "Engine | None") -> None:
    """Until a signal ends the process. The engine's log is a file, so each new sign-in link is printed here."""
    last = up and up.console
    while True:
        time.sleep(_LOOK_SECONDS)
        with suppress(StopIteration, FileNotFoundError):  # the API is restarting
            if up and (link := up.console) != last:
                display.aside(f"The next link to the console is {(last := link)}")


def _open_sandbox(
    size: int, on_ticket: Callable[[dict[str, Any]], None] | None
) -> AbstractContextManager[tuple["Sandbox", "Rack", "Engine | None"]]:
    from nodemend._sandbox import demo_cluster

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit())
    return demo_cluster.running(size, on_ticket)
