"""A control plane, Redis and machines. It stands in for the sandbox, so the tests' Engine and Cluster work on it."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from nodemend._kube.cluster import NODES
from nodemend._programs import installer
from nodemend._programs.child import Child
from nodemend._sandbox.objects import Objects
from nodemend._sandbox.sandbox import Sandbox
from tests.harness.redis_servers import Server
from tests.harness.waiting import until
from tests.lab import host, images, network, packages
from tests.lab.control_plane import NODE_NAMES, LabControlPlane
from tests.lab.machine import Machine
from tests.lab.switches import Switches

KUBERNETES_DEFAULTS = {"grace": 50, "lease": 40}
_AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitManagedFields": True,
    "rules": [
        {
            "level": "RequestResponse",
            "verbs": ["create", "update", "patch", "delete"],
            "resources": [{"resources": ["nodes", "nodes/*", "pods", "pods/*"]}],
        },
        {"level": "None", "users": ["system", "system:apiserver", "admin"]},
        {"level": "None", "userGroups": ["system:nodes"]},
        {"level": "Request"},
    ],
}
_COREFILE = """
cluster.local {{
  bind {address}
  kubernetes {{
    kubeconfig {kubeconfig} sandbox
  }}
}}
"""


class Lab:
    """One at a time, since each makes the bridge.

    With `services`, CoreDNS and kube-proxy run too. `archives` are images for every machine, as `docker save` writes
    them. A node is Unknown after `grace` seconds of silence, and a kubelet's Lease lasts `lease` seconds.
    """

    environment = Sandbox.environment

    def __init__(self, stack, *, services=False, archives=(), grace=15, lease=8):
        self._stack, self._services, self._lease, self.machines = stack, services, lease, {}
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=host.folder())))
        self.shared = self.folder / "shared"
        self.programs = installer.install(installer.CONTROL_PLANE)
        network.add_bridge(stack)
        self._write_images(archives)
        self.redis = stack.enter_context(Server(self.programs, self.folder, ['save ""']))
        self.redis_url = self.redis.url
        self.audit_log, policy = self.folder / "audit.log", self.folder / "audit.json"
        policy.write_text(json.dumps(_AUDIT))
        flags = {
            "kube-apiserver": [f"--audit-policy-file={policy}", f"--audit-log-path={self.audit_log}"],
            "kube-controller-manager": [f"--node-monitor-grace-period={grace}s"],
        }
        self.control_plane = LabControlPlane(self.folder, self.programs, stack, flags, {"GOGC": "400"})
        self.objects = Objects(self.control_plane.api)
        if services:
            self._start_coredns()
        stack.callback(self._power_off)
        self.switches = Switches(stack)

    def add_machines(self, *names):
        """Their names are n1 to n9. Returns them once their nodes take pods."""
        for name in names:
            self.machines[name] = Machine(
                name,
                NODE_NAMES[name],
                self.folder,
                programs=self.programs,
                images=self.folder / "images",
                kubeconfig=self.control_plane.kubeconfig(name).read_text(),
                proxy_kubeconfig=self.control_plane.kubeconfig("system").read_text() if self._services else None,
                lease=self._lease,
            )
            self.machines[name].power_on()
        for name in names:
            self.await_ready(self.machines[name])
        return [self.machines[name] for name in names]

    def remove_machine(self, machine):
        """With its disk and its Node."""
        self.machines.pop(machine.name).power_off()
        shutil.rmtree(machine.disk)
        while self.node(machine):
            self.objects.patch(f"{NODES}/{machine.name}", {"metadata": {"finalizers": None}})
            self.kubectl("delete", "node", machine.name, "--ignore-not-found", "--wait=false")

    def node(self, machine):
        return self.objects.get(f"{NODES}/{machine.name}")

    def await_ready(self, machine):
        """Until its Node is Ready in its latest boot, and Kubernetes has taken its taints for that off."""

        def ready():
            node = self.node(machine)
            if not node or node["status"]["nodeInfo"]["bootID"] != machine.boots[-1]:
                return False
            taints = {taint["key"] for taint in node["spec"].get("taints", [])}
            unready = taints & {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}
            return ready_condition(node)["status"] == "True" and not unready

        until(ready, machine.logs, 120)

    def in_service(self, machine):
        """Whether its Node is Ready in its latest boot, with no cordon and no taint."""
        node = self.node(machine)
        booted = node["status"]["nodeInfo"]["bootID"] == machine.boots[-1]
        barred = node["spec"].get("unschedulable") or node["spec"].get("taints")
        return booted and ready_condition(node)["status"] == "True" and not barred

    def kubectl(self, *arguments):
        command = [self.programs / "kubectl", "--kubeconfig", self.control_plane.kubeconfig("admin")]
        command += ["--cache-dir", self.folder / "kubectl", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def _write_images(self, archives):
        (self.folder / "images").mkdir()
        images.write_busybox(self.folder / "images/busybox.tar")
        for number, archive in enumerate(archives):
            shutil.copyfile(archive, self.folder / f"images/{number}.tar")

    def _start_coredns(self):
        """It has no forwarder, so only the cluster's names resolve."""
        corefile = self.folder / "Corefile"
        corefile.write_text(
            _COREFILE.format(address=network.ADDRESS, kubeconfig=self.control_plane.kubeconfig("system"))
        )
        command = [installer.install(packages.COREDNS) / "coredns", "-conf", corefile]
        self._stack.enter_context(Child("coredns", command, env={}, log=self.folder / "coredns.log", grace=0))

    def _power_off(self):
        for machine in self.machines.values():
            machine.power_off()


def ready_condition(node):
    return next(condition for condition in node["status"]["conditions"] if condition["type"] == "Ready")
