"""Power cycles by Redfish, against the sandbox's BMCs with fixed delays."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import urllib3

from benchmarks.figures import ENGINE, FLOOR, Figure
from benchmarks.rig import Rig
from nodemend._kube.cluster import NODES
from nodemend._sandbox.rack import Rack

_POWER_SECONDS = 2  # until a machine is off, and until it is on and has booted
_POLL_SECONDS = 0.5  # as the engine's, for the first five seconds


def _rack(stack: ExitStack, rig: Rig, answers_in: float) -> Rack:
    rack = Rack(rig.sandbox, answers_in=answers_in, powers_off_in=_POWER_SECONDS, powers_on_in=_POWER_SECONDS)
    stack.enter_context(rack.bmcs)
    return rack


def _machines(rig: Rig, rack: Rack, number: int) -> list[str]:
    names = rig.add_nodes(number, 0)
    list(rig.pool.map(partial(rig.sandbox.wire, rack), names))
    return names


def _connect(rack: Rack) -> urllib3.PoolManager:
    login = urllib3.make_headers(basic_auth=f"{rack.bmcs.username}:{rack.bmcs.password}")
    return urllib3.PoolManager(headers=login, retries=False)


def _cycle(http: urllib3.PoolManager, system: str, reset: str) -> None:
    for reset_type, state in (("ForceOff", "Off"), ("On", "On")):
        http.request("POST", reset, json={"ResetType": reset_type})
        while http.request("GET", system).json()["PowerState"] != state:
            time.sleep(_POLL_SECONDS)


def _floor(rig: Rig, rack: Rack, name: str) -> None:
    """From the BMC's address, as the engine. It checks nothing before its cordon, and keeps no record."""
    rig.objects.patch(f"{NODES}/{name}", {"spec": {"unschedulable": True}})
    rig.objects.items("/api/v1/pods", fieldSelector=f"spec.nodeName={name}")
    with _connect(rack) as http:
        systems = http.request("GET", f"{rack.bmcs.address.format(name=name)}/redfish/v1/Systems").json()
        system = rack.bmcs.url + systems["Members"][0]["@odata.id"]
        reset = http.request("GET", system).json()["Actions"]["#ComputerSystem.Reset"]["target"]
        _cycle(http, system, rack.bmcs.url + reset)
    rig.objects.patch(f"{NODES}/{name}", {"spec": {"unschedulable": None}})


def _power_calls(_: Rig, rack: Rack, name: str) -> None:
    """It knows the System's path, and leaves the Node alone."""
    system = f"{rack.bmcs.address.format(name=name)}/redfish/v1/Systems/1"
    with _connect(rack) as http:
        _cycle(http, system, f"{system}/Actions/ComputerSystem.Reset")


def _by_bare_client(rig: Rig, rack: Rack, names: Sequence[str], client: Callable[[Rig, Rack, str], None]) -> float:
    boots, began = {name: rig.nodes[name].boot_id for name in names}, time.monotonic()
    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(partial(client, rig, rack), names))
    rig.await_nodes(names, lambda node: node.boot_id != boots[node.name])
    return time.monotonic() - began


def _by_engine(rig: Rig, names: Sequence[str], provider: str = "bmc") -> float:
    """From the request until each node is back in service."""
    boots, began = {name: rig.nodes[name].boot_id for name in names}, time.monotonic()
    rig.client.submit_batch(names, "reboot", policy={"remediate": {"provider": provider}})
    rig.await_nodes(names, lambda node: node.boot_id != boots[node.name] and not node.cordoned)
    return time.monotonic() - began


def _race(stack: ExitStack, number: int, answers_in: float, rounds: int) -> dict[str, list[float]]:
    """Each round has new machines, so that the engine has to find each System first."""
    rig = Rig(stack)
    rack = _rack(stack, rig, answers_in)
    baselines = {
        label: [_by_bare_client(rig, rack, _machines(rig, rack, number), client) for _ in range(rounds)]
        for label, client in ((FLOOR, _floor), ("the power calls alone", _power_calls))
    }
    with rig.engine(providers={"bmc": rack.provider}):
        return {ENGINE: [_by_engine(rig, _machines(rig, rack, number)) for _ in range(rounds)], **baselines}


def power_cycle(stack: ExitStack) -> Iterator[Figure]:
    yield Figure("One power cycle by Redfish", "s", _race(stack, 1, 0.05, 5))


def power_cycles(stack: ExitStack) -> Iterator[Figure]:
    yield Figure("100 power cycles at once, with BMCs that take a second to answer", "s", _race(stack, 100, 1, 3))


def silent_bmcs(stack: ExitStack) -> Iterator[Figure]:
    rig = Rig(stack)
    sound, silent = _rack(stack, rig, 0.05), _rack(stack, rig, 3600)
    stack.enter_context(rig.engine(providers={"bmc": sound.provider, "silent": silent.provider}))
    alone = [_by_engine(rig, _machines(rig, sound, 1)) for _ in range(5)]
    others, stuck = _machines(rig, sound, 8), _machines(rig, silent, 50)
    rig.client.submit_batch(stuck, "reboot", policy={"remediate": {"provider": "silent"}})
    # The first starts as the 50 do, and the rest outlast the time after which those are tried again.
    beside = [_by_engine(rig, [name]) for name in others]
    yield Figure("A power cycle", "s", {"alone": alone, "beside 50 BMCs that never answer": beside})


def doctor(stack: ExitStack) -> Iterator[Figure]:
    rig, number = Rig(stack, node_lifecycle=False), 1000
    rack = _rack(stack, rig, 1)
    _machines(rig, rack, number)
    stack.enter_context(rig.engine(providers={"bmc": rack.provider}, remediate={"provider": "bmc"}))
    command, began = [sys.executable, "-m", "nodemend", "doctor", "-o", "json"], time.monotonic()
    done = subprocess.run(command, env=rig.sandbox.environment(), capture_output=True, check=True)
    seconds = time.monotonic() - began
    if not any(f"reaches {number} of {number}" in finding["message"] for finding in json.loads(done.stdout)):
        raise RuntimeError(f"doctor did not reach every machine: {done.stdout.decode()}")
    yield Figure(f"doctor on {number:,} BMCs that take a second to answer", "s", {"the first time": [seconds]})
