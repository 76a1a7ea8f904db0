"""The chart with its default values on three machines, a database beside it, and the example's rule for dead nodes."""

import json

import yaml

from tests.harness.paths import ROOT
from tests.harness.waiting import until
from tests.lab import image_builder
from tests.lab.database import Database
from tests.lab.lab import KUBERNETES_DEFAULTS, Lab
from tests.lab.machine import SHARED
from tests.lab.workloads import Workloads, is_ready
from tests.packaging.chart import COMPONENT, ENFORCE, Helm

PATIENCE = 420
FILES = "/etc/nodemend/bmc"
_PATH = "/api/v1/namespaces/nodemend"
_LEASE = "/apis/coordination.k8s.io/v1/namespaces/nodemend/leases/nodemend"
_PODS = ["api", "controller", "controller", "redis", "redis-standby", "worker", "worker"]


def example():
    return yaml.safe_load((ROOT / "examples/dead-nodes.yaml").read_text())


class DefaultChart:
    """Kubernetes takes its usual time to find a node dead. Redis's volume is in the shared folder, so it can move."""

    def __init__(self, stack):
        self.lab = lab = Lab(stack, services=True, archives=image_builder.ARCHIVES, **KUBERNETES_DEFAULTS)
        self.machines = lab.add_machines("n1", "n2", "n3")
        self.database = Database(lab, Workloads(lab.objects), self.machines[0])
        lab.objects.create("/api/v1/namespaces", {"metadata": {"name": "nodemend", "labels": {ENFORCE: "restricted"}}})
        (lab.shared / "redis").mkdir()
        (lab.shared / "redis").chmod(0o777)  # fsGroup does not apply to a hostPath
        volume = {"capacity": {"storage": "2Gi"}, "accessModes": ["ReadWriteOnce"]}
        volume["hostPath"] = {"path": f"{SHARED}/redis"}
        lab.objects.create("/api/v1/persistentvolumes", {"metadata": {"name": "redis"}, "spec": volume})

    def install(self, settings, files):
        """The workers get `files`, a text for each name, in the folder FILES."""
        self.lab.objects.create(f"{_PATH}/secrets", {"metadata": {"name": "bmc"}, "stringData": files})
        values = {"image": {"repository": image_builder.REPOSITORY}, "providerFiles": {"bmc": {"secret": "bmc"}}}
        helm = Helm(self.lab.folder, self.lab.control_plane.kubeconfig("admin"))
        arguments = ("install", "-n", "nodemend", "nodemend", "--wait", "--timeout=8m")
        done = helm.run(*arguments, values=values | {"settings": settings})
        assert done.returncode == 0, done.stderr
        self.await_whole()

    def await_whole(self):
        """Until every pod is ready, one of them leads, and the standby is a replica with a current copy."""

        def whole():
            pods = self.pods()
            ready = sorted(map(_component, pods)) == _PODS and all(map(is_ready, pods))
            return ready and self.leader() and "master_link_status:up" in self._replication()

        until(whole, self.describe, PATIENCE)

    def pods(self, component=None):
        return [pod for pod in self.lab.objects.items(f"{_PATH}/pods") if component in (None, _component(pod))]

    def leader(self):
        holder = (self.lab.objects.get(_LEASE) or {}).get("spec", {}).get("holderIdentity") or ""
        return next((pod for pod in self.pods("controller") if holder.startswith(f"{_name(pod)}-")), None)

    def machine_of(self, pod):
        return self.lab.machines[pod["spec"]["nodeName"]]

    def held_by(self, machine):
        """The components on it, with "leader" in place of that controller."""
        leader, here = _name(self.leader()), [pod for pod in self.pods() if self.machine_of(pod) is machine]
        here = [pod for pod in here if _component(pod) != "api"]  # the engine does without it
        return sorted("leader" if _name(pod) == leader else _component(pod) for pod in here)

    def gather_around_redis(self):
        """Moves the lead and a worker to Redis's machine, and returns that."""
        machine = self.machine_of(self.pods("redis")[0])
        others = [name for name in self.lab.machines if name != machine.name]
        for component in ("controller", "worker"):
            if machine not in map(self.machine_of, self.pods(component)):
                self.lab.kubectl("cordon", *others)
                self._replace(self.pods(component)[0])
                self.lab.kubectl("uncordon", *others)
        if self.machine_of(self.leader()) is not machine:
            self._replace(self.leader())
        assert self.held_by(machine) == ["leader", "redis", "worker"], self.describe()
        return machine

    def history(self):
        """Oldest first."""
        return json.loads(self._execute(self.leader(), "nodemend", "history", "-o", "json"))[::-1]

    def describe(self):
        return self.lab.kubectl("get", "pods,nodes,events", "-A", "-o", "wide")

    def logs(self):
        """Of the chart's containers, as far as the kubelets have kept them."""
        found = sorted(self.lab.folder.glob("n?/var/log/pods/nodemend_*/*/*.log"))
        return "\n".join(f"--- {log.relative_to(self.lab.folder)}\n{log.read_text()}" for log in found)

    def _replace(self, pod):
        self.lab.kubectl("-n", "nodemend", "delete", "pod", _name(pod))
        self.await_whole()

    def _replication(self):
        return self._execute(self.pods("redis-standby")[0], "redis-cli", "info", "replication")

    def _execute(self, pod, *command):
        return self.lab.kubectl("-n", "nodemend", "exec", _name(pod), "--", *command)


def _name(pod):
    return pod["metadata"]["name"]


def _component(pod):
    return pod["metadata"]["labels"][COMPONENT]
