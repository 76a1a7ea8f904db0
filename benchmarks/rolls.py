"""What a roll costs the jobs on a pool, in nodemend's order and in the order of the requests."""

import random
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from statistics import mean

from benchmarks.figures import BY_REQUEST, ENGINE, Figure
from benchmarks.races import fault
from benchmarks.rig import NAMESPACE, OPEN_BUDGET, Rig, node_writes
from nodemend._sandbox.waiting import until
from tests.harness.gangs import Job, JobController

_NODES, _AT_ONCE, _SEEDS = 64, 4, (1, 2, 3)
_SIZES = (2, 4, 8, 16)
_LONE = 6  # replicas without a GPU; with room to spare, as many again have one, and a node each
_POOLS = {"With room to spare": 46, "On a full pool": 64}  # the nodes that gangs fill
_MACHINES = {"pods_stop_in": 0.5, "platform_acts_in": 2}
_MEASURES = {
    "interruptions of a gang, on average": "",
    "interruptions of a gang, at most": "",
    "moves of a lone replica, on average": "",
    "GPU-time for which jobs stood still": "GPU-min",
    "the roll's length": "s",
}
_FAULTS = 15


def roll(stack: ExitStack) -> Iterator[Figure]:
    rig = Rig(stack)
    for pool, in_gangs in _POOLS.items():
        samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for seed in _SEEDS:
            for contender in (ENGINE, BY_REQUEST):
                for measure, value in zip(_MEASURES, _roll_once(rig, contender, in_gangs, seed), strict=True):
                    samples[measure][contender].append(value)
        yield from (Figure(f"{pool}: {measure}", unit, samples[measure]) for measure, unit in _MEASURES.items())


def _roll_once(rig: Rig, contender: str, in_gangs: int, seed: int) -> tuple[float, ...]:
    """Requests for single nodes are no batch, so they go as the first release took a batch: in order, and untainted."""
    names = rig.add_nodes(_NODES, 0, **_MACHINES)
    budget = OPEN_BUDGET | ({"max_concurrent": _AT_ONCE} if contender == BY_REQUEST else {})
    with closing(JobController(rig.objects, NAMESPACE)) as controller, rig.engine(budget=budget):
        gangs, lone = _fill(controller, names, in_gangs, random.Random(seed))
        until("the jobs", lambda: all(job.running for job in controller.jobs.values()))
        began = time.monotonic()
        if contender == ENGINE:
            runs = list(rig.client.submit_batch(names, "reboot", max_concurrent=_AT_ONCE).runs)
        else:
            runs = [rig.client.submit(name, "reboot") for name in names]
        rig.await_nodes(
            names, lambda node: "nodemend.io/memory" in node.annotations and "nodemend.io/state" not in node.labels
        )
        length = time.monotonic() - began
        if failed := [run for run in runs if run.wait(60).state != "succeeded"]:
            raise RuntimeError(failed[0].refresh().message)
        until("the jobs", lambda: all(job.running for job in controller.jobs.values()), seconds=120)
    rig.api.request("DELETE", f"/api/v1/namespaces/{NAMESPACE}/pods", {"gracePeriodSeconds": 0})
    rig.remove_nodes(names)
    restarts, lost = [job.restarts for job in gangs], sum(job.gpu_seconds_lost for job in (*gangs, *lone))
    return mean(restarts), max(restarts), mean(job.restarts for job in lone), lost / 60, length


def _fill(
    controller: JobController, names: list[str], in_gangs: int, dice: random.Random
) -> tuple[list[Job], list[Job]]:
    """There is a gang of each size, and then more of any."""
    free, sizes = dice.sample(names, len(names)), list(_SIZES)
    while left := in_gangs - sum(sizes):
        sizes.append(dice.choice([size for size in _SIZES if size <= left]))
    gangs = [controller.start(f"train-{n}", [free.pop() for _ in range(size)]) for n, size in enumerate(sizes)]
    lone = [controller.start(f"serve-{n}", [name], 1, gang=False) for n, name in enumerate(free[:_LONE])]
    hosts = dice.sample([name for name in names if name not in free[_LONE:]], _LONE)
    lone += [controller.start(f"web-{n}", [name], 0, gang=False) for n, name in enumerate(hosts)]
    return gangs, lone


def fault_in_a_roll(stack: ExitStack) -> Iterator[Figure]:
    """Every place is taken by a drain that waits for a job's end."""
    rig, cordoned, started = Rig(stack), [], []
    busy, idle = rig.add_nodes(_NODES, 1), rig.add_nodes(_FAULTS + 1, 0)
    with rig.engine(budget=OPEN_BUDGET | {"max_concurrent": _AT_ONCE}):
        rig.client.submit_batch(busy, "reboot", policy={"drain": {"wait_for": [{"namespace": NAMESPACE}]}})
        for name in idle:
            until("the drains", lambda: sum(run.code == "DrainBlocked" for run in rig.client.runs()) == _AT_ONCE)
            cordon, start = time_fault(rig, name)
            cordoned.append(cordon)
            started.append(start)
    samples = {"it is cordoned": cordoned[1:], "it has its place": started[1:]}
    yield Figure("A fault, in a roll whose drains all wait for jobs", "ms", samples)


def time_fault(rig: Rig, name: str) -> tuple[float, float]:
    """The milliseconds until its node is cordoned, and until its run starts. Returns once it has been rebooted."""
    boot = rig.nodes[name].boot_id
    with rig.audit() as requests:
        began = time.time()
        rig.client.publish(fault(name))
        rig.await_nodes([name], lambda node: node.boot_id != boot and not node.cordoned)
    own = [request for request in requests if request.name == name]
    cordon, start = (node_writes(own, text)[0] for text in ('"unschedulable": true', '"nodemend.io/state": "running"'))
    return (cordon - began) * 1000, (start - began) * 1000
