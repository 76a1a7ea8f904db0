"""A stand-in for a job controller such as JobSet's: when a job loses a pod, it starts all of them anew.

The real scheduler places every pod but a job's first ones.
"""

import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from nodemend._kube.api import ConflictError, NotFoundError
from nodemend._kube.watch import Watch
from nodemend._records.objects import Pod
from nodemend._sandbox.objects import Objects

JOBSET = "jobset.sigs.k8s.io/jobset-name"
_JOB = "example.com/job"


@dataclass
class Job:
    name: str
    size: int
    gpus: int  # of each pod
    metadata: dict[str, Any]
    spec: dict[str, Any]
    restarts: int = 0
    stood_still: list[list[float]] = field(default_factory=list)  # from when, until when
    pods: dict[str, Pod] = field(default_factory=dict)
    stopping: bool = False
    ended: bool = False

    @property
    def running(self) -> bool:
        return not self.stopping and sum(pod.status.phase == "Running" for pod in list(self.pods.values())) == self.size

    @property
    def nodes(self) -> list[str]:
        return sorted(pod.spec.node_name for pod in list(self.pods.values()) if pod.spec.node_name)

    @property
    def gpu_seconds_lost(self) -> float:
        return self.size * self.gpus * sum(min(until, time.time()) - since for since, until in self.stood_still)


class JobController:
    def __init__(self, objects: Objects, namespace: str) -> None:
        self.jobs: dict[str, Job] = {}
        self._objects, self._path = objects, f"/api/v1/namespaces/{namespace}/pods"
        self._stop, self._pool, listed = threading.Event(), ThreadPoolExecutor(8), threading.Event()
        Watch(objects.api, self._path, Pod, lambda *_: listed.set(), self._changed).start(self._stop)
        listed.wait()

    def close(self) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    def start(self, name: str, nodes: list[str], gpus: int = 8, *, gang: bool = True, **metadata: Any) -> Job:
        """One pod on each of the nodes. Without `gang` they have no mark. The keyword `spec` adds to their spec."""
        resources = {"limits": {"nvidia.com/gpu": gpus}} if gpus else {}
        spec = {"containers": [{"name": "main", "image": "none", "resources": resources}]} | metadata.pop("spec", {})
        metadata["labels"] = metadata.get("labels", {}) | {_JOB: name} | ({JOBSET: name} if gang else {})
        job = self.jobs[name] = Job(name, len(nodes), gpus, metadata, spec)
        list(self._pool.map(self._create, [job] * job.size, range(job.size), nodes))
        return job

    def finish(self, job: Job) -> None:
        job.ended = True
        for name in list(job.pods):
            self._objects.patch(f"{self._path}/{name}/status", {"status": {"phase": "Succeeded"}})

    def _create(self, job: Job, index: int, node: str = "") -> None:
        metadata = job.metadata | {"name": f"{job.name}-{job.restarts}-{index}"}
        self._objects.create(self._path, {"metadata": metadata, "spec": job.spec | {"nodeName": node}})

    def _delete(self, name: str) -> None:
        with suppress(NotFoundError, ConflictError):
            self._objects.api.request("DELETE", f"{self._path}/{name}")

    def _changed(self, pod: Pod, gone: bool) -> None:
        job = self.jobs.get(pod.labels.get(_JOB, ""))
        if job is None or job.ended or self._stop.is_set():
            return
        job.pods[pod.name] = pod
        if gone:
            del job.pods[pod.name]
        still = job.stood_still and job.stood_still[-1][1] == math.inf
        if (gone or pod.deleting) and not job.stopping:
            job.stopping, job.restarts = True, job.restarts + 1
            job.stood_still += [] if still else [[time.time(), math.inf]]
            for name in job.pods:
                self._pool.submit(self._delete, name)
        elif job.stopping and not (gone or pod.deleting):  # it was being created as another was lost
            self._pool.submit(self._delete, pod.name)
        if job.stopping and not job.pods:
            job.stopping = False
            for index in range(job.size):
                self._create(job, index)
        elif still and job.running:
            job.stood_still[-1][1] = time.time()
