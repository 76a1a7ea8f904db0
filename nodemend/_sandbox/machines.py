"""What a control plane lacks: kubelets, a volume attacher, and a platform that keeps the label contract."""

import json
import random
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from nodemend._kube.api import Api, ApiError
from nodemend._kube.cluster import ATTACHMENTS, NODES, PODS
from nodemend._kube.watch import Watch
from nodemend._records.keys import JOB_LABEL
from nodemend._records.objects import Attachment, Node, Object, Pod
from nodemend._sandbox.objects import Json, ready_condition
from nodemend.config.contract import Contract

FAILS = "sandbox.nodemend.io/fails-"  # before a Job's name
NEXT_KERNEL = "sandbox.nodemend.io/next-kernel"  # on a Node: what its machine runs after its next boot
_ATTACHER = "sandbox.nodemend.io/attacher"


@dataclass
class Machine:
    """How one node behaves. The delays are in seconds, and None means never."""

    pods_start: bool = True
    pods_stop_in: float | None = 0
    pods_stop_spread: float = 0  # each takes up to this much longer
    volumes_detach_in: float | None = 0
    platform_acts_in: float | None = 0
    loses_devices: bool = True  # at a boot
    devices_return_in: float | None = 0
    acknowledges: bool = False
    jobs_end_in: float | None = 0
    contract: Contract = field(default_factory=Contract)


def _offering(devices: Json) -> Json:
    """A kubelet counts a device that no plugin has registered in neither of these."""
    return {"capacity": devices, "allocatable": devices}


class Machines:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._machines: dict[str, Machine] = defaultdict(Machine)
        self._objects: dict[str, dict[str, Callable[[], None]]] = defaultdict(dict)  # node -> UID -> look again
        self._begun: set[tuple[str, str]] = set()
        self._lock, self._stop = threading.RLock(), threading.Event()
        self._pool = ThreadPoolExecutor(32)  # real machines do not wait for each other
        self._watch(NODES, Node, lambda node: node.name, self._platform)
        self._watch(PODS, Pod, lambda pod: pod.spec.node_name, self._kubelet)
        self._watch(ATTACHMENTS, Attachment, lambda attachment: attachment.spec.node_name, self._attacher)

    def stop(self) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)

    def set(self, node: str, **behaviour: Any) -> None:
        """Change some of a Machine's fields. What it had left undone, it now does."""
        with self._lock:
            self._machines[node] = Machine(**vars(self._machines[node]) | behaviour)
            for look in list(self._objects.get(node, {}).values()):
                look()

    def report(self, node: str, ready: str, boot_id: str | None = None, devices: Json | None = None) -> None:
        """Post the node's status as its kubelet does, leaving others' conditions in place."""
        while True:
            found = self._api.get(f"{NODES}/{node}", Json)
            conditions = {condition["type"]: condition for condition in found["status"].get("conditions", [])}
            old, new = conditions.pop("Ready", {}), ready_condition(ready)
            if old.get("status") == ready:  # also after a quick reboot, in which the node was never seen to be down
                new["lastTransitionTime"] = old.get("lastTransitionTime")
            status: Json = {"conditions": [*conditions.values(), new], **_offering(devices or {})}
            if boot_id is not None:
                status["nodeInfo"] = {"bootID": boot_id}
                if kernel := found["metadata"].get("annotations", {}).get(NEXT_KERNEL):
                    status["nodeInfo"]["kernelVersion"] = kernel
            unchanged = {"resourceVersion": found["metadata"]["resourceVersion"]}
            try:
                self._api.request("PATCH", f"{NODES}/{node}/status", {"metadata": unchanged, "status": status})
                return
            except ApiError as error:
                if error.status != 409:
                    raise

    def reboot(self, node: str, ready: str = "True") -> None:
        """As a real kubelet, it first offers no GPU, until the device plugin has registered again."""
        boot_id, found = str(uuid.uuid4()), self._api.get(f"{NODES}/{node}", Node)
        devices = {name: amount for name, amount in found.status.allocatable.items() if "/" in name}
        if not self._machines[node].loses_devices:
            self.report(node, ready, boot_id)
            return
        self.report(node, ready, boot_id, dict.fromkeys(devices, "0"))
        register = partial(self._api.request, "PATCH", f"{NODES}/{node}/status", {"status": _offering(devices)})
        with self._lock:
            self._objects[node]["device plugin"] = partial(self._device_plugin, node, boot_id, register)
            self._device_plugin(node, boot_id, register)

    def _device_plugin(self, node: str, boot_id: str, register: Callable[[], object]) -> None:
        self._once((boot_id, "devices"), self._machines[node].devices_return_in, register)

    def _watch(self, path: str, kind: Any, node_of: Callable[[Any], str], look: Callable[[Any], None]) -> None:
        def changed(found: Object, gone: bool = False) -> None:
            with self._lock:
                for node in ("", node_of(found)):  # a pod has no node at first
                    self._objects[node].pop(found.uid, None)
                if not gone:
                    self._objects[node_of(found)][found.uid] = partial(look, found)
                    look(found)

        def listed(objects: list[Object], _: int) -> None:
            for found in objects:
                changed(found)

        Watch(self._api, path, kind, listed, changed).start(self._stop)

    def _once(self, key: tuple[str, str], delay: float | None, act: Callable[[], object]) -> None:
        def until_answered() -> None:
            while not self._stop.is_set():
                try:
                    act()
                    return
                except ApiError as error:
                    if 400 <= error.status < 500:  # the object has gone
                        return
                    self._stop.wait(0.2)

        if delay is None or key in self._begun or self._stop.is_set():
            return
        self._begun.add(key)
        if delay:
            timer = threading.Timer(delay, until_answered)
            timer.daemon = True
            timer.start()
        else:
            self._pool.submit(until_answered)

    def _kubelet(self, pod: Pod) -> None:
        path = f"/api/v1/namespaces/{pod.metadata.namespace}/pods/{pod.name}"
        machine = self._machines[pod.spec.node_name]
        if pod.spec.node_name and pod.deleting:
            stopped = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
            delay = machine.pods_stop_in
            if delay is not None:
                delay += random.uniform(0, machine.pods_stop_spread)
            self._once((pod.uid, "stop"), delay, partial(self._api.request, "DELETE", path, stopped))
        elif pod.spec.node_name and pod.status.phase == "Pending" and machine.pods_start:
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            running = {"metadata": {"uid": pod.uid}, "status": status}
            self._once((pod.uid, "run"), 0, partial(self._api.request, "PATCH", f"{path}/status", running))
        elif pod.status.phase == "Running" and JOB_LABEL in pod.labels:
            self._once((pod.uid, "end"), machine.jobs_end_in, partial(self._end_job, pod, path))

    def _end_job(self, pod: Pod, path: str) -> None:
        """Nothing really runs. A Job passes, unless its Node's annotation for it holds the output of a failure."""
        node, job = self._api.get(f"{NODES}/{pod.spec.node_name}", Node), pod.labels[JOB_LABEL]
        failure = node.annotations.get(FAILS + job)
        ended = {"exitCode": 0, "reason": "Completed", "message": f"{job}: done"}
        if failure is not None:
            ended = {"exitCode": 1, "reason": "Error", "message": failure}
        first = self._api.get(path, Json)["spec"]["containers"][0]
        container = {"name": first["name"], "image": first["image"], "state": {"terminated": ended}}
        status = {"phase": "Succeeded" if failure is None else "Failed", "containerStatuses": [container]}
        self._api.request("PATCH", f"{path}/status", {"metadata": {"uid": pod.uid}, "status": status})

    def _attacher(self, attachment: Attachment) -> None:
        path = f"{ATTACHMENTS}/{attachment.name}"

        def attach() -> None:
            self._api.request("PATCH", path, {"metadata": {"finalizers": [_ATTACHER]}})
            self._api.request("PATCH", f"{path}/status", {"status": {"attached": True}})

        if attachment.deleting:
            detach = partial(self._api.request, "PATCH", path, {"metadata": {"finalizers": None}})
            self._once((attachment.uid, "detach"), self._machines[attachment.spec.node_name].volumes_detach_in, detach)
        else:
            self._once((attachment.uid, "attach"), 0, attach)

    def _platform(self, node: Node) -> None:
        machine = self._machines[node.name]
        contract, path = machine.contract, f"{NODES}/{node.name}"
        signal = json.loads(node.annotations.get(contract.annotations.signal, "null"))
        if not signal or getattr(contract, signal["action"]).key not in node.labels:
            return
        if signal["bootId"] != node.boot_id or datetime.fromisoformat(signal["deadline"]).timestamp() + 1 < time.time():
            return

        def act() -> None:
            if signal["action"] == "terminate":
                self._api.request("DELETE", path, {"preconditions": {"uid": node.uid}})
                return
            self.reboot(node.name)

        if machine.acknowledges or (node.deleting and machine.platform_acts_in is not None):
            ack = {"metadata": {"annotations": {contract.annotations.ack: signal["runId"]}}}
            self._once((signal["runId"], "ack"), 0, partial(self._api.request, "PATCH", path, ack))
        self._once((signal["runId"], "act"), machine.platform_acts_in, act)
