"""`nodemend demo` and `nodemend sandbox`."""

import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
_BURN_IN = """A burn-in that fails parks its node, and its ticket is printed here:

  {kubectl} annotate node gpu-5 sandbox.nodemend.io/fails-burn-in='GPU 3: Fail'
  nodemend reboot gpu-5 --wait --policy verify.jobs=burn-in --policy on_failure=park
  {kubectl} annotate node gpu-5 sandbox.nodemend.io/fails-burn-in-   # the repair
  nodemend verify gpu-5 --wait
"""


@app.command(rich_help_panel=_PANEL)
def demo(
    keep: Annotated[bool, Option("--keep", help="Stay up afterwards, to look at Flower.")] = False,
    output: Output = Format.text,
) -> None:
    """A guided run on a real local control plane with simulated nodes."""
    from nodemend._sandbox.demo import Demo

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
    with _open_sandbox(tickets.append, engine=True) as (box, rack, up):
        assert up is not None
        tell(f"Flower is at {up.flower}", "")
        Demo(box, rack, Client(box.redis_url), lambda text: tell(f"\n{text}", "bold"), tell, show, tickets).play()
        if keep:
            tell(f"\nFlower stays at {up.flower} until Ctrl-C.", "")
            signal.pause()
    tell("\nEverything is stopped. `nodemend sandbox` leaves such a cluster up to play with.", "")


@app.command(rich_help_panel=_PANEL)
def sandbox(
    engine: Annotated[bool, Option(help="Also run `nodemend up`, or leave that to you.")] = True,
    output: Output = Format.text,
) -> None:
    """A real local control plane with simulated nodes, until Ctrl-C."""
    from nodemend._sandbox.demo_cluster import write_bmc_settings
    from nodemend._sandbox.tickets import as_printed

    def print_ticket(ticket: dict[str, Any]) -> None:
        display.aside(f"\n{as_printed(ticket)}")

    with _open_sandbox(print_ticket, engine=engine) as (box, rack, up):
        bmc_settings = write_bmc_settings(box, rack)
        variables = {"KUBECONFIG": str(box.control_plane.kubeconfig("admin")), "NODEMEND_REDIS_URL": box.redis_url}
        if output is Format.json:
            where: dict[str, Any] = {"env": variables, "bin": str(box.programs)}
            where |= {name: up and getattr(up, name) for name in ("flower", "intake", "api")}
            display.print_json(where | {"bmc_settings": str(bmc_settings)}, indent=None)
        else:
            exports = "".join(f"  export {name}={shlex.quote(value)}\n" for name, value in variables.items())
            display.say(f"The sandbox is up, until Ctrl-C. In another terminal:\n\n{exports}", "")
            kubectl = shlex.quote(str(box.programs / "kubectl"))
            display.say(f"  {kubectl} get nodes")
            if up:
                display.say("  nodemend reboot gpu-2 --wait")
                display.say(f"  nodemend report --server {up.api}   # through the API, as the kubeconfig's user")
                display.say("  nodemend reboot gpu-3 --wait --policy remediate.provider=bmc   # by its simulated BMC\n")
                display.say(_BURN_IN.format(kubectl=kubectl))
            else:
                display.say(f"  nodemend up   # or, to reboot by the simulated BMCs: --config {bmc_settings}\n")
            addresses = up and f"Health events go to {up.intake}\nThe API is at {up.api}\nFlower is at {up.flower}"
            display.say(addresses or "The engine is yours to start.")
        signal.pause()


@contextmanager
def _open_sandbox(
    on_ticket: Callable[[dict[str, Any]], None], *, engine: bool
) -> Iterator[tuple["Sandbox", "Rack", "Engine | None"]]:
    from nodemend._sandbox import demo_cluster, sandbox, tickets
    from nodemend._sandbox.rack import Rack

    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit())
    with ExitStack() as stack:
        box = stack.enter_context(sandbox.running())
        rack = Rack(box, powers_off_in=1, powers_on_in=2, restarts_in=3)
        stack.enter_context(rack.bmcs)
        up = None
        if engine:
            up = stack.enter_context(demo_cluster.engine(box, rack, stack.enter_context(tickets.serving(on_ticket))))
        demo_cluster.populate(box, rack)
        if up:
            demo_cluster.await_engine(up, Client(box.redis_url))
        yield box, rack, up
