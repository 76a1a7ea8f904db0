"""How soon runs move again after Redis has failed over."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks.figures import Figure
from benchmarks.rig import Rig
from nodemend import Client
from nodemend._records.objects import Node
from nodemend._store import connection
from tests.harness.redis_servers import SERVICE, Server, Servers, sentinel_url

_NODES, _PODS = 20, 2

# Each returns the URL, and a function that starts the failover.
Setup = Callable[[Servers, Server, Server], tuple[str, Callable[[], Any]]]


def failover(stack: ExitStack) -> Iterator[Figure]:
    """From the replica's promotion, in the middle of 20 reboots. How soon Sentinels promote it is their setting."""
    rig = Rig(stack)
    setups: dict[str, Setup] = {
        f"{way}, old primary {fate}": partial(setup, fate)
        for way, setup in (("Sentinel", _by_sentinel), ("one address", _by_address))
        for fate in ("demoted", "killed", "frozen")
    }
    times = {name: _time_failover(rig, setup) for name, setup in setups.items()}
    case = "From a Redis failover until"
    yield Figure(f"{case} runs move again: a new reboot is over", "s", {n: [new] for n, (new, _) in times.items()})
    yield Figure(f"{case} all that it interrupted are over", "s", {n: [last] for n, (_, last) in times.items()})


def _by_sentinel(fate: str, servers: Servers, old: Server, new: Server) -> tuple[str, Callable[[], Any]]:
    sentinels = servers.sentinels(old)
    causes: dict[str, Callable[[], Any]] = {
        "demoted": partial(sentinels[0].client.sentinel_failover, SERVICE),
        "killed": old.kill,
        "frozen": partial(old.process.send_signal, signal.SIGSTOP),
    }
    return sentinel_url(sentinels), causes[fate]


def _by_address(fate: str, servers: Servers, old: Server, new: Server) -> tuple[str, Callable[[], Any]]:
    address = servers.address(old)
    fates: dict[str, Callable[[], Any]] = {
        "demoted": partial(old.follow, new),
        "killed": old.kill,
        "frozen": partial(old.process.send_signal, signal.SIGSTOP),
    }

    def fail_over() -> None:
        new.promote()
        fates[fate]()
        address.target = new

    return address.url, fail_over


def _time_failover(rig: Rig, setup: Setup) -> tuple[float, float]:
    """The new request goes straight to the new primary, so that it is the engine that is timed."""
    with ExitStack() as stack:
        servers = Servers(rig.sandbox.programs, stack)
        old, new = servers.pair()
        url, fail_over = setup(servers, old, new)
        rig.sandbox.redis_url, rig.client, rig.redis = url, Client(url), connection.connect(url)
        later, *names = rig.add_nodes(1 + _NODES, _PODS)
        stack.callback(rig.remove_nodes, [later, *names])
        stack.enter_context(rig.engine())
        rig.client.submit_batch(names, "reboot")
        rig.await_nodes(names, lambda node: "nodemend.io/memory" in node.annotations or node.cordoned)
        fail_over()
        new.wait_until(lambda: new.client.role()[0] == "master")
        began = time.monotonic()
        Client(new.url).submit(later, "reboot")
        rig.await_nodes([later], _rebooted)
        moving = time.monotonic() - began
        rig.await_nodes(names, _rebooted)
        return moving, time.monotonic() - began


def _rebooted(node: Node) -> bool:
    return "nodemend.io/memory" in node.annotations and "nodemend.io/state" not in node.labels
