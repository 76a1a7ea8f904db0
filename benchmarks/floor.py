"""The floor: a bare client that makes only the requests that a safe reboot needs.

It runs in a process of its own, so that it does not share an interpreter with the simulated machines.
"""

import multiprocessing
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from benchmarks.rig import BASELINE_LABEL
from nodemend._kube.api import Api
from nodemend._kube.cluster import NODES, PODS, Cluster
from nodemend._kube.watch import Watch
from nodemend._records.objects import Node, Pod

_AT_ONCE = 32


@contextmanager
def process() -> Iterator[Executor]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        executor.submit(_started).result()
        yield executor


def _started() -> None:
    """Once this has run, the process has made its imports."""


def reboot(kubeconfig: Path, names: Sequence[str]) -> float:
    """Returns when it began. Its watches and connections are open by then, as the engine's are."""
    with ThreadPoolExecutor(_AT_ONCE) as nodes, ThreadPoolExecutor(_AT_ONCE) as evictions:
        floor = _Floor(_cluster(kubeconfig), evictions)
        began = time.time()
        list(nodes.map(floor.reboot, names))
        floor.stop.set()
    return began


def cordon(kubeconfig: Path, name: str) -> float:
    api, began = _cluster(kubeconfig).api, time.time()
    api.request("PATCH", f"{NODES}/{name}", {"spec": {"unschedulable": True}})
    return began


@cache
def _cluster(kubeconfig: Path) -> Cluster:
    return Cluster(Api.connect(kubeconfig=kubeconfig))


class _Floor:
    def __init__(self, cluster: Cluster, evictions: Executor) -> None:
        self.stop, self._cluster, self._evictions = threading.Event(), cluster, evictions
        self._seen: dict[str, threading.Event] = defaultdict(threading.Event)  # pods gone and nodes rebooted, by UID
        self._boot_ids: dict[str, str] = {}
        listed = threading.Semaphore(0)
        for watch in (
            Watch(cluster.api, NODES, Node, lambda *_: listed.release(), self._node_changed, changes_only=True),
            Watch(cluster.api, PODS, Pod, lambda *_: listed.release(), self._pod_changed, changes_only=True),
        ):
            watch.start(self.stop)
            listed.acquire()

    def reboot(self, name: str) -> None:
        cluster, path = self._cluster, f"{NODES}/{name}"
        node = cluster.api.write("PATCH", path, {"spec": {"unschedulable": True}}, Node)
        pods = cluster.pods(name, consistent=False)
        *gone, rebooted = (self._seen[one.uid] for one in (*pods, node))
        self._boot_ids[node.uid] = node.boot_id
        list(self._evictions.map(cluster.evict, pods))
        for pod in gone:
            pod.wait()
        if cluster.pods(name, consistent=True):
            raise RuntimeError(f"{name} is not empty")
        cluster.api.request("PATCH", path, {"metadata": {"labels": {BASELINE_LABEL: "requested"}}})
        rebooted.wait()
        cluster.api.request(
            "PATCH", path, {"metadata": {"labels": {BASELINE_LABEL: None}}, "spec": {"unschedulable": None}}
        )

    def _pod_changed(self, pod: Pod, gone: bool) -> None:
        if gone:
            self._seen[pod.uid].set()

    def _node_changed(self, node: Node, _: bool) -> None:
        if node.boot_id != self._boot_ids.get(node.uid, node.boot_id):
            self._seen[node.uid].set()
