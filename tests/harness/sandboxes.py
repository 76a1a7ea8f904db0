"""The sandbox with what only tests and benchmarks need of it: an audit log, bare pods, and machines to steer."""

import json
import tempfile
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from nodemend._kube.cluster import NODES
from nodemend._records.objects import Node
from nodemend._sandbox.bmc import System
from nodemend._sandbox.machines import Machine, Machines
from nodemend._sandbox.objects import Json, pod_spec
from nodemend._sandbox.rack import Rack
from nodemend._sandbox.sandbox import Sandbox

_WRITES = ["create", "update", "patch", "delete"]
_AUDIT_REQUESTS: list[Json] = [
    {"level": "None", "users": ["system", "system:apiserver", "admin", "machines"]},
    {"level": "Request", "verbs": _WRITES},
    {"level": "Metadata"},
]
_AUDIT_OBJECTS = {
    "level": "RequestResponse",
    "verbs": _WRITES,
    "resources": [
        {"resources": ["nodes", "nodes/*", "pods", "pods/*", "persistentvolumeclaims"]},
        {"group": "storage.k8s.io", "resources": ["volumeattachments"]},
    ],
}
_AUDIT_RENEWALS = {"level": "RequestResponse", "verbs": _WRITES, "namespaces": ["kube-node-lease"]}


class SteeredMachines(Machines):
    def reset(self) -> None:
        for node in list(self._machines):
            self.set(node, **vars(Machine()))
        self._machines.clear()

    def kill_kubelet(self, node: str) -> None:
        self.set(node, pods_stop_in=None, volumes_detach_in=None)
        self.report(node, "Unknown")

    def reboot_once(self, node: Node) -> None:
        """In the background, as the platform does at a signal."""
        with self._lock:
            self._once((node.uid, "reboot"), 0, partial(self.reboot, node.name))


class AuditedSandbox(Sandbox):
    """With `audit_objects` the audit log also has beginnings, and what any write made of a node, pod or volume."""

    machines: SteeredMachines
    machines_class = SteeredMachines

    def __init__(
        self,
        stack: ExitStack,
        *,
        audit_objects: bool = False,
        node_lifecycle: bool = True,
        env: Mapping[str, str] | None = None,
    ) -> None:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nodemend-audit-")))
        self.audit_log, self.node_lifecycle = folder / "audit.log", node_lifecycle
        policy: Json = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitManagedFields": True}
        if audit_objects:
            policy["rules"] = [_AUDIT_OBJECTS, _AUDIT_RENEWALS, *_AUDIT_REQUESTS]
        else:
            policy |= {"rules": _AUDIT_REQUESTS, "omitStages": ["RequestReceived"]}
        (folder / "policy.json").write_text(json.dumps(policy))
        audit = [f"--audit-policy-file={folder / 'policy.json'}", f"--audit-log-path={self.audit_log}"]
        flags = {"kube-apiserver": [*audit, "--audit-log-maxsize=2000"]}
        if not node_lifecycle:
            flags["kube-controller-manager"] = ["--controllers=-nodelifecycle"]  # the first mention of one counts
        super().__init__(stack, flags, env)
        self.objects.add_namespace("nodemend-jobs")

    def wire(self, rack: Rack, node: str) -> System:
        """Give a Node a BMC, and both the same system UUID."""
        system = rack.bmcs.add(node, str(uuid.uuid4()))
        self.objects.patch(f"{NODES}/{node}/status", {"status": {"nodeInfo": {"systemUUID": system.uuid}}})
        return system

    def add_pod(self, namespace: str, name: str, node: str, metadata: Json | None = None, **spec: Any) -> Json:
        pod = {"metadata": {"name": name, **(metadata or {})}, "spec": pod_spec(nodeName=node, **spec)}
        return self.objects.create(f"/api/v1/namespaces/{namespace}/pods", pod)
