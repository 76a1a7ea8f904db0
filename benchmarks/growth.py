"""How time and memory grow with the work, and with the cluster."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from benchmarks.contenders import by_engine
from benchmarks.figures import Figure
from benchmarks.races import counting_cpu, time_reboot
from benchmarks.rig import OPEN_BUDGET, Rig, node_writes

_CLUSTERS = (500, 5000)
_BYSTANDER_PODS = 10
_ROLLED = 50


def storms(stack: ExitStack) -> Iterator[Figure]:
    rig, took, memory = Rig(stack, node_lifecycle=False), {}, {}
    for nodes in (100, 1000):
        with rig.engine():
            took[f"{nodes:,} nodes"] = [time_reboot(rig, partial(by_engine, rig), nodes, 5) / nodes * 1000]
            for part, megabytes in zip(("controller", "worker"), rig.megabytes(), strict=True):
                memory[f"{part}, {nodes:,} nodes"] = [megabytes]
    yield Figure("Storms with 5 pods a node: time for each node", "ms", took)
    yield Figure("Storms: peak memory", "MB", memory)


def two_workers(stack: ExitStack) -> Iterator[Figure]:
    rig, used = Rig(stack), dict[str, list[float]]()
    with rig.engine(workers=2):
        time_reboot(rig, counting_cpu(rig, partial(by_engine, rig), used), 200, 5)
    yield Figure("CPU time for each node with two workers", "ms", {name: used[name] for name in rig.processes})


def large_clusters(stack: ExitStack) -> Iterator[Figure]:
    rig, bystanders = Rig(stack, node_lifecycle=False), list[str]()
    for size in _CLUSTERS:
        bystanders += rig.add_nodes(size - len(bystanders), _BYSTANDER_PODS, pods_start=False)
        where = f"{size:,} nodes and {size * _BYSTANDER_PODS:,} pods"
        with rig.engine():
            rest, reads = zip(*[_one_reboot(rig) for _ in range(8)][1:], strict=True)
            memory = rig.megabytes()[0]
        yield Figure(f"One reboot among {where}", "s", {"the consistent read": list(reads), "the rest": list(rest)})
        yield Figure(f"The controller's memory with {where}", "MB", {"peak": [memory]})


def _one_reboot(rig: Rig) -> tuple[float, float]:
    names = rig.add_nodes(1, 10)
    with rig.audit() as requests:
        began = by_engine(rig, names)
    rig.remove_nodes(names)
    read = sum(r.ended - r.began for r in requests if r.verb == "list" and "resourceVersion" not in r.uri)
    return node_writes(requests)[-1] - began - read, read


def admission(stack: ExitStack) -> Iterator[Figure]:
    """Runs queue under a pause, and then roll one at a time, so that each needs an admission of its own."""
    for size in _CLUSTERS:
        with ExitStack() as own:
            rig = Rig(own, node_lifecycle=False)
            names = rig.add_nodes(size, 0)
            own.enter_context(rig.engine(budget=OPEN_BUDGET | {"max_concurrent": 1}))
            rig.client.pause()
            rig.client.submit_batch(names, "reboot")
            each = {"to queue each, with its Event": rig.time_until_quiet() / size}
            rig.client.resume()
            each["to resume, for each in the queue"] = _time_until_done(rig, names[:1]) / size
            each["to admit and reboot each"] = _time_until_done(rig, names[1 : _ROLLED + 1]) / _ROLLED
            yield Figure(f"Admission with {size:,} queued runs", "ms", {what: [s * 1000] for what, s in each.items()})
            yield Figure(f"The controller's memory with {size:,} queued runs", "MB", {"peak": rig.megabytes()[:1]})


def _time_until_done(rig: Rig, names: list[str]) -> float:
    began = time.monotonic()
    rig.await_nodes(names, lambda node: "nodemend.io/run" not in node.annotations)
    return time.monotonic() - began
