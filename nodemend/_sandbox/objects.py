"""Makes nodes and workloads in the sandbox, and reads them back as plain JSON."""

import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from nodemend._kube.api import Api
from nodemend._sandbox.waiting import until
from nodemend._text import rfc3339

Json = dict[str, Any]

_DRIVER = "sandbox.nodemend.io"


def ready_condition(status: str) -> Json:
    now = rfc3339(time.time())
    return {"type": "Ready", "status": status, "reason": "Sandbox", "lastTransitionTime": now, "lastHeartbeatTime": now}


def pod_spec(claims: Sequence[str] = (), **extra: Any) -> Json:
    volumes = [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]
    mounts = [{"name": claim, "mountPath": f"/{claim}"} for claim in claims]
    return {"containers": [{"name": "main", "image": "none", "volumeMounts": mounts}], "volumes": volumes, **extra}


class Objects:
    def __init__(self, api: Api) -> None:
        self.api = api

    def get(self, path: str) -> Json | None:
        return self.api.find(path, Json)

    def items(self, path: str, **query: str) -> list[Json]:
        return list(self.api.get(path, Json, **query)["items"])

    def create(self, path: str, body: Json) -> Json:
        return self.api.write("POST", path, body, Json)

    def patch(self, path: str, body: Json) -> Json:
        return self.api.write("PATCH", path, body, Json)

    def add_namespace(self, name: str) -> None:
        self.create("/api/v1/namespaces", {"metadata": {"name": name}})

    def add_node(self, name: str, labels: Mapping[str, str] | None = None, system_uuid: str = "", **spec: Any) -> Json:
        resources = {"cpu": "64", "memory": "512Gi", "pods": "250", "nvidia.com/gpu": "8"}
        metadata = {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, **(labels or {})},
            "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
        }
        status = {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [ready_condition("True")],
            "nodeInfo": {"bootID": str(uuid.uuid4()), "kernelVersion": "6.5.0-sandbox", "systemUUID": system_uuid},
        }
        return self.create("/api/v1/nodes", {"metadata": metadata, "spec": spec, "status": status})

    def add_workload(
        self, kind: str, namespace: str, name: str, replicas: int = 1, labels: Json | None = None, **spec: Any
    ) -> None:
        """A Deployment, StatefulSet or DaemonSet whose pods have the label app=`name`."""
        template = {"metadata": {"labels": {"app": name, **(labels or {})}}, "spec": pod_spec(**spec)}
        body: Json = {"selector": {"matchLabels": {"app": name}}, "template": template}
        if kind != "DaemonSet":
            body["replicas"] = replicas
        self.create(f"/apis/apps/v1/namespaces/{namespace}/{kind.lower()}s", {"metadata": {"name": name}, "spec": body})

    def add_budget(self, namespace: str, name: str, app: str, min_available: int) -> None:
        spec = {"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}}
        path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
        self.create(path, {"metadata": {"name": name}, "spec": spec})

    def add_volume(self, namespace: str, claim: str) -> str:
        """A CSI volume and its claim. The real attach-detach controller attaches it where a pod uses it.

        Returns once they are bound: the scheduler can miss that for a pod that already waits (see SCHEDULER_RETRIES).
        """
        name, size = f"{namespace}-{claim}", {"storage": "1Gi"}
        shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
        volume = {"capacity": size, "csi": {"driver": _DRIVER, "volumeHandle": name}}
        volume |= {"claimRef": {"namespace": namespace, "name": claim}}
        self.create("/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": shared | volume})
        wanted = shared | {"resources": {"requests": size}, "volumeName": name}
        claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
        self.create(claims, {"metadata": {"name": claim}, "spec": wanted})
        until(f"the claim {claim}", lambda: self.api.get(f"{claims}/{claim}", Json)["status"]["phase"] == "Bound")
        return name

    def events(self, node_uid: str) -> list[Json]:
        """nodemend's Events about the node, oldest first."""
        path = "/apis/events.k8s.io/v1/namespaces/default/events"
        found = self.items(path, fieldSelector=f"regarding.uid={node_uid},reportingController=nodemend")
        return sorted(found, key=lambda event: event["eventTime"])
