"""Pods that really run, in a namespace of one test's own."""

import secrets

from tests.harness.waiting import until
from tests.lab.images import BUSYBOX


class Workloads:
    def __init__(self, objects):
        self._objects, self.namespace = objects, f"test-{secrets.token_hex(3)}"
        self.path = f"/api/v1/namespaces/{self.namespace}"
        objects.add_namespace(self.namespace)

    def add(self, kind, name, node, container=None, **spec):
        """A workload with one pod, which only this node can take. Returns the pod once it is ready."""
        containers = [{"name": "main", "image": BUSYBOX, **(container or {})}]
        pinned = {"nodeSelector": {"kubernetes.io/hostname": node}}
        self._objects.add_workload(kind, self.namespace, name, containers=containers, **pinned | spec)
        return self.await_ready(name)

    def pods(self, name):
        return self._objects.items(f"{self.path}/pods", labelSelector=f"app={name}")

    def await_ready(self, name):
        return until(lambda: [pod for pod in self.pods(name) if is_ready(pod)], lambda: self.pods(name))[0]

    def clear(self):
        for kind in ("daemonsets", "deployments", "statefulsets", "replicasets"):
            self._objects.api.request("DELETE", f"/apis/apps/v1/namespaces/{self.namespace}/{kind}")
        self._objects.api.request("DELETE", f"{self.path}/pods", {"gracePeriodSeconds": 0})


def is_ready(pod):
    conditions = {condition["type"]: condition["status"] for condition in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]
