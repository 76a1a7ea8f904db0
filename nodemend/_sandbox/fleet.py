"""The sandbox's nodes: their pools and racks, and the training jobs on them."""

import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from nodemend._sandbox.objects import Json
from nodemend._sandbox.rack import Rack
from nodemend._sandbox.sandbox import Sandbox

SMALLEST = 6  # these have the shop's workloads, and no trouble
_GANGS = {"pretrain": 16, "finetune": 8, "distil": 8, "evaluate": 4}  # and their nodes
_JOBSET = "jobset.sigs.k8s.io/jobset-name"


class Member(NamedTuple):
    name: str
    pool: str
    uid: str
    system_uuid: str


def labels_for(number: int, size: int) -> dict[str, str]:
    """Of the node with this number, from 0. Half of the racks are h100, a third a100 and the rest l40s."""
    if size == SMALLEST:
        return {"pool": "h100", "topology.kubernetes.io/zone": "abc"[number % 3]}
    per_rack = 8 if size <= 500 else 40
    rack, racks = number // per_rack, -(-size // per_rack)
    pool = "l40s"
    if rack < racks / 2:
        pool = "h100"
    elif rack < racks * 5 / 6:
        pool = "a100"
    name = f"r{rack + 1:0{max(len(str(racks)), 2)}}"
    return {"pool": pool, "rack": name, "topology.kubernetes.io/zone": "abc"[rack % 3]}


def add_nodes(sandbox: Sandbox, rack: Rack, size: int) -> list[Member]:
    """Each has a BMC, and takes a few seconds over a reboot."""

    def add(number: int) -> Member:
        name, labels = f"gpu-{number + 1}", labels_for(number, size)
        sandbox.machines.set(name, pods_stop_in=1, volumes_detach_in=2, platform_acts_in=3, acknowledges=True)
        sandbox.machines.set(name, jobs_end_in=1)
        system = rack.bmcs.add(name, str(uuid.uuid4()))
        node = sandbox.objects.add_node(name, labels, system.uuid)
        return Member(name, labels["pool"], node["metadata"]["uid"], system.uuid)

    threads = ThreadPoolExecutor(8)
    try:
        return list(threads.map(add, range(size)))
    finally:
        threads.shutdown(cancel_futures=True)  # Ctrl-C must not wait for thousands


def add_gangs(sandbox: Sandbox, members: Sequence[Member]) -> None:
    """As many as fit on the h100 racks after the first. Their pods are recreated one by one, unlike a real job's."""
    room = sum(member.pool == "h100" for member in members) - 8
    elsewhere = {"key": "rack", "operator": "NotIn", "values": [labels_for(0, len(members)).get("rack", "")]}
    container = {"name": "main", "image": "none", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    spec: Json = {"containers": [container], "nodeSelector": {"pool": "h100"}, "affinity": only_on(elsewhere)}
    sandbox.objects.add_namespace("training")
    for name, size in _GANGS.items():
        if size <= room:
            sandbox.objects.add_workload("Deployment", "training", name, size, {_JOBSET: name}, **spec)
            room -= size


def only_on(expression: Json) -> Json:
    """A pod's affinity."""
    terms = {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
