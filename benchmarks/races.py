"""The cases in which the engine has baselines. Each ends when the audit log has the API server's answer."""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import urllib3

from benchmarks import floor
from benchmarks.contenders import by_engine, by_floor, by_kubectl, kubectl
from benchmarks.figures import ENGINE, FLOOR, KUBECTL, Figure
from benchmarks.rig import NAMESPACE, Rig, node_writes
from nodemend._kube.cluster import NODES

Contender = Callable[[Sequence[str]], float]
_KUBECTL_AT_ONCE = (4, 8, 16, 32)
_BUDGETS = f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets"
_KUBECTL_RETRIES_IN = 5  # seconds


def time_reboot(rig: Rig, reboot: Contender, nodes: int, pods: int) -> float:
    names = rig.add_nodes(nodes, pods)
    with rig.audit() as requests:
        began = reboot(names)
    rig.remove_nodes(names)
    return node_writes(requests)[-1] - began


def counting_cpu(rig: Rig, reboot: Contender, used: dict[str, list[float]]) -> Contender:
    """It adds each program's milliseconds for a node to `used`."""

    def counted(names: Sequence[str]) -> float:
        before, began = rig.cpu_seconds(), reboot(names)
        for program, seconds in sorted(rig.cpu_seconds().items()):
            if seconds > before[program]:
                used.setdefault(program, []).append((seconds - before[program]) / len(names) * 1000)
        return began

    return counted


def warm(measure: Callable[[], float], times: int) -> list[float]:
    """After one run that does not count, in which connections open and caches fill."""
    return [measure() for _ in range(times + 1)][1:]


def one_node(stack: ExitStack) -> Iterator[Figure]:
    rig, samples = Rig(stack), {}
    with rig.engine():
        samples[ENGINE] = warm(partial(time_reboot, rig, partial(by_engine, rig), 1, 10), 21)
    samples[KUBECTL] = warm(partial(time_reboot, rig, partial(by_kubectl, rig), 1, 10), 7)
    with floor.process() as process:
        samples[FLOOR] = warm(partial(time_reboot, rig, partial(by_floor, rig, process), 1, 10), 21)
    yield Figure("1 node with 10 pods, from request to back in service", "s", samples)


def storm(_: ExitStack) -> Iterator[Figure]:
    """Each storm has a new sandbox, since an earlier one's history makes etcd's scans slower."""

    def measure(contender: str, at_once: int, used: dict[str, list[float]]) -> float:
        with ExitStack() as stack:
            rig = Rig(stack)
            reboot: Contender = partial(by_kubectl, rig, at_once=at_once)
            if contender == ENGINE:
                stack.enter_context(rig.engine())
                reboot = partial(by_engine, rig)
            elif contender == FLOOR:
                reboot = partial(by_floor, rig, stack.enter_context(floor.process()))
            return time_reboot(rig, counting_cpu(rig, reboot, used), nodes=200, pods=5)

    tried = {at_once: measure(KUBECTL, at_once, {}) for at_once in _KUBECTL_AT_ONCE}
    yield Figure("kubectl's storm, by its parallelism", "s", {f"{n} at once": [took] for n, took in tried.items()})
    best, samples = min(tried, key=tried.__getitem__), dict[str, list[float]]({ENGINE: [], KUBECTL: [], FLOOR: []})
    cpu: dict[str, dict[str, list[float]]] = {contender: {} for contender in samples}
    for contender in [*samples] * 5:
        samples[contender].append(measure(contender, best, cpu[contender]))
    yield Figure("200 nodes with 5 pods each, at once", "s", samples)
    for contender, used in cpu.items():
        yield Figure(f"CPU for each node in the storm by {contender}", "ms", {f"by {p}": v for p, v in used.items()})


def budget_opens(stack: ExitStack) -> Iterator[Figure]:
    rig, moments = Rig(stack), random.Random(0)

    def measure(reboot: Contender) -> float:
        [name] = rig.add_nodes(1, 1)
        rig.objects.add_budget(NAMESPACE, name, name, 1)
        with rig.audit() as requests:
            rebooting = rig.pool.submit(reboot, [name])
            time.sleep(1 + moments.uniform(0, _KUBECTL_RETRIES_IN))  # it opens at any moment between two retries
            opened = time.time()
            rig.objects.patch(f"{_BUDGETS}/{name}", {"spec": {"minAvailable": 0}})
            rebooting.result()
        rig.remove_nodes([name])
        return (node_writes(requests, '/reboot": "requested"')[0] - opened) * 1000

    with rig.engine():
        samples = {ENGINE: warm(partial(measure, partial(by_engine, rig)), 9)}
    samples[KUBECTL] = warm(partial(measure, partial(by_kubectl, rig)), 9)
    yield Figure("A PDB opens, until the label is written", "ms", samples)


def fault(node: str) -> dict[str, Any]:
    """A fatal XID 79, as NVSentinel's monitor reports it."""
    return {
        "nodeName": node,
        "agent": "syslog-health-monitor",
        "componentClass": "GPU",
        "checkName": "SysLogsXIDError",
        "isFatal": True,
        "errorCode": ["79"],
        "recommendedAction": "RESTART_BM",
        "message": "GPU has fallen off the bus",
        "entitiesImpacted": [{"entityType": "PCI", "entityValue": "0000:3b:00"}],
    }


def post_events(rig: Rig, body: bytes | list[dict[str, Any]]) -> int:
    """Returns the HTTP status."""
    sent: dict[str, Any] = {"body" if isinstance(body, bytes) else "json": body}
    return urllib3.request("POST", f"http://127.0.0.1:{rig.port}/v1/health-events", retries=False, **sent).status


def time_cordon(rig: Rig, cordon: Callable[[str], float]) -> float:
    """In milliseconds."""
    [name] = rig.add_nodes(1, 0)
    with rig.audit() as requests:
        began = cordon(name)
        rig.await_nodes([name], lambda node: "nodemend.io/state" not in node.labels and node.cordoned != _ran(node))
    rig.api.request("DELETE", f"{NODES}/{name}")
    return (node_writes([request for request in requests if request.name == name])[0] - began) * 1000


def _ran(node: Any) -> bool:
    return "nodemend.io/memory" in node.annotations


def send_fault(rig: Rig, name: str) -> float:
    began = time.time()
    post_events(rig, [fault(name)])
    return began


def event_to_cordon(stack: ExitStack) -> Iterator[Figure]:
    rig = Rig(stack)
    kubeconfig = rig.sandbox.control_plane.kubeconfig("nodemend")
    with rig.engine():
        samples = {ENGINE: warm(partial(time_cordon, rig, partial(send_fault, rig)), 31)}
    samples[KUBECTL] = warm(partial(time_cordon, rig, partial(kubectl, rig, "cordon")), 31)
    with floor.process() as process:
        patch = partial(time_cordon, rig, lambda name: process.submit(floor.cordon, kubeconfig, name).result())
        samples[FLOOR] = warm(patch, 31)
    yield Figure("A health event is sent by HTTP, until the node is cordoned", "ms", samples)
