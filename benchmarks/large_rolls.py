"""A roll of a whole large fleet: its plan, a fault while its Nodes are being tainted, and the controller's memory."""

import hashlib
import itertools
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from benchmarks.figures import Figure
from benchmarks.rig import OPEN_BUDGET, Rig
from benchmarks.rolls import time_fault
from nodemend._kube.api import ApiError
from nodemend._kube.cluster import NODES
from nodemend._records.keys import PENDING
from nodemend._sandbox.objects import ready_condition
from nodemend._sandbox.waiting import until
from tests.harness.gangs import JOBSET

_FLEETS = (500, 5000)
_PODS, _GANG, _REPLICAS = 10, 8, 5
_IDLE_EVERY = 200  # of the nodes, the first eight have no gang
_ROLLED, _FAULTS, _PLANS = 200, 15, 3
_REPORT_SECONDS = 300  # a kubelet posts its status this often if nothing changes
_SELECTOR = "pool=h100"
_FEATURES = {f"feature.node.kubernetes.io/cpu-cpuid.FEATURE{number:03}": "true" for number in range(110)}
_DIGESTS = [hashlib.sha256(bytes([number])).hexdigest() for number in range(50)]
_IMAGES = [
    {
        "names": [f"example.com/team/image-{one[:8]}@sha256:{one}", f"example.com/team/image-{one[:8]}:v1"],
        "sizeBytes": 1,
    }
    for one in _DIGESTS
]
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")


def large_roll(stack: ExitStack) -> Iterator[Figure]:
    rig, names = Rig(stack, node_lifecycle=False), list[str]()
    for size in _FLEETS:
        names += rig.pool.map(partial(_add_node, rig), range(len(names), size))
        where = f"{size:,} nodes with {size * _PODS:,} pods"
        spares = rig.add_nodes(_FAULTS, 0)
        with rig.engine(budget=OPEN_BUDGET), ExitStack() as reporting:
            _keep_reporting(rig, names, reporting)
            rig.client.preview(names[:2], "reboot")  # it waits until the controller has listed the pods
            memory = {"at rest": rig.megabytes()[:1]}
            yield Figure(f"The plan for {where}", "s", {"reboot --dry-run": [_time_plan(rig) for _ in range(_PLANS)]})
            yield Figure(f"The controller's memory with {where}", "MB", memory | {"after": rig.megabytes()[:1]})
            if size == _FLEETS[-1]:
                yield from _roll(rig, names, spares, where)


def _roll(rig: Rig, names: list[str], spares: list[str], where: str) -> Iterator[Figure]:
    began, batch = time.monotonic(), rig.client.submit_batch(names, "reboot", max_concurrent=4)
    cordons = [time_fault(rig, name)[0] for name in spares]
    if any(taint.key == PENDING for taint in rig.nodes[names[-1]].spec.taints):
        raise RuntimeError("the last fault came after the last taint")
    rig.await_nodes(names[-1:], lambda node: any(taint.key == PENDING for taint in node.spec.taints))
    yield Figure(f"Tainting {where}", "s", {"the last has its taint": [time.monotonic() - began]})
    yield Figure("A fault meanwhile", "ms", {"it is cordoned": cordons})
    until("the roll", lambda: (roll := rig.client.roll(batch.id)) and roll.done >= _ROLLED, seconds=1800)
    yield Figure(f"The controller's memory over the first {_ROLLED} of those", "MB", {"peak": rig.megabytes()[:1]})


def _add_node(rig: Rig, index: int) -> str:
    """As large as a real GPU node's, with its feature labels and the 50 images that a kubelet lists: about 25 kB."""
    name = f"gpu-{index:04}"
    rig.sandbox.machines.set(name, loses_devices=False, pods_start=False)
    rig.objects.add_node(name, _FEATURES | {"pool": "h100"})
    rig.api.request("PATCH", f"{NODES}/{name}/status", {"status": {"images": _IMAGES, "conditions": _conditions()}})
    for number in range(_PODS):
        app = f"web-{number}-{index // _REPLICAS}"
        labels, resources = {"app": app, "pod-template-hash": "7d4b9c6f58"}, {"requests": {"cpu": "1", "memory": "4Gi"}}
        if number == 0 and index % _IDLE_EVERY >= _GANG:
            labels, resources = {JOBSET: f"train-{index // _GANG}"}, {"limits": {"nvidia.com/gpu": "8"}}
        containers = [{"name": "main", "image": "none", "resources": resources}]
        rig.sandbox.add_pod("default", f"{name}-{number}", name, {"labels": labels}, containers=containers)
    return name


def _conditions() -> list[dict[str, Any]]:
    return [ready_condition("True"), *(ready_condition("False") | {"type": kind} for kind in _PRESSURES)]


def _keep_reporting(rig: Rig, names: list[str], stack: ExitStack) -> None:
    stop = threading.Event()

    def report() -> None:
        due = time.monotonic()
        for name in itertools.cycle(names):
            due += _REPORT_SECONDS / len(names)
            if stop.wait(max(due - time.monotonic(), 0)):
                return
            with suppress(ApiError):
                rig.api.request("PATCH", f"{NODES}/{name}/status", {"status": {"conditions": _conditions()}})

    threading.Thread(target=report, daemon=True).start()
    stack.callback(stop.set)


def _time_plan(rig: Rig) -> float:
    """The whole command, with its start and its printing."""
    command = [sys.executable, "-m", "nodemend", "reboot", "-l", _SELECTOR, "--max-concurrent", "4", "--dry-run"]
    began = time.monotonic()
    shown = subprocess.run(command, env=rig.sandbox.environment(), capture_output=True, text=True, check=True).stdout
    if "It would interrupt" not in shown:
        raise RuntimeError(shown[-1000:])
    return time.monotonic() - began
