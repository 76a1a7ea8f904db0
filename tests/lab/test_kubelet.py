"""What a real kubelet shows. The simulated one, on which the other tests rest, must show the same.

Each story runs on both at once, since most of it is waiting.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from nodemend._kube.cluster import NODES
from tests.harness import audit
from tests.harness.sandboxes import AuditedSandbox
from tests.harness.waiting import await_next_second, until
from tests.lab import device_plugin
from tests.lab.device_plugin import RESOURCE
from tests.lab.lab import ready_condition
from tests.lab.workloads import Workloads

OUT_OF_SERVICE = {"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}


class Kubelet:
    """That of the node n1."""

    def __init__(self, cluster, stack):
        self.cluster, self.path, self.workloads = cluster, f"{NODES}/n1", Workloads(cluster.objects)
        stack.callback(self.workloads.clear)

    @property
    def node(self):
        return self.cluster.objects.get(self.path)

    def reboot(self):
        """Returns each version of the Node since the power went, once one is Ready in the new boot."""
        old, offset = boot_id(self.node), self.cluster.audit_log.stat().st_size
        await_next_second()
        self.power_off_and_on()
        until(lambda: boot_id(node := self.node) != old and ready_condition(node)["status"] == "True")
        written = [entry.get("responseObject", {}) for entry in audit.read(self.cluster.audit_log, offset)]
        versions = [one for one in written if one.get("kind") == "Node" and one["metadata"]["name"] == "n1"]
        return sorted(versions, key=lambda node: int(node["metadata"]["resourceVersion"]))


class Real(Kubelet):
    def __init__(self, lab, stack):
        super().__init__(lab, stack)
        self._machine, self._stack = lab.machines["n1"], stack

    def power_off(self):
        self._machine.power_off()

    def power_off_and_on(self):
        self._machine.reset()

    def register_gpus(self):
        device_plugin.register(self._machine, self._stack)


class Simulated(Kubelet):
    def __init__(self, sandbox, stack):
        super().__init__(sandbox, stack)
        self._machines = sandbox.machines
        self._machines.reset()
        for name in ("n1", "n2"):
            sandbox.objects.add_node(name)
            stack.callback(sandbox.objects.api.request, "DELETE", f"{NODES}/{name}")

    def power_off(self):
        self._machines.kill_kubelet("n1")

    def power_off_and_on(self):
        self._machines.set("n1", devices_return_in=None)
        self._machines.reboot("n1")

    def register_gpus(self):
        self._machines.set("n1", devices_return_in=0)


@pytest.fixture(scope="module")
def simulation():
    with ExitStack() as stack:
        yield AuditedSandbox(stack, audit_objects=True)


@pytest.fixture
def real(lab, machines, stack):
    return Real(lab, stack)


@pytest.fixture
def on_both(real, simulation, stack):
    def run(story):
        with ThreadPoolExecutor() as pool:
            seen = {"real": pool.submit(story, real), "simulated": pool.submit(story, Simulated(simulation, stack))}
        assert seen["simulated"].result() == seen["real"].result()
        return seen["real"].result()

    return run


def boot_id(node):
    return node["status"]["nodeInfo"]["bootID"]


def gpus(node):
    return {kind: node["status"][kind].get(RESOURCE) for kind in ("capacity", "allocatable")}


def taints(node):
    return {(taint["key"], taint["effect"]) for taint in node["spec"].get("taints", [])}


def await_gpus(kubelet):
    kubelet.register_gpus()
    until(lambda: gpus(kubelet.node) == {"capacity": "8", "allocatable": "8"}, lambda: gpus(kubelet.node))


def test_a_quick_reboot_shows_only_in_the_boot_id_the_heartbeat_and_the_gpus(on_both):
    def story(kubelet):
        await_gpus(kubelet)
        before = kubelet.node
        versions = kubelet.reboot()
        first = next(node for node in versions if boot_id(node) != boot_id(before))
        old, new = ready_condition(before), ready_condition(first)
        await_gpus(kubelet)
        return {
            "Ready": {ready_condition(node)["status"] for node in versions},
            "changed in Ready": [key for key in old if old[key] != new[key]],
            "GPUs": gpus(first),
        }

    assert on_both(story) == {
        "Ready": {"True"},
        "changed in Ready": ["lastHeartbeatTime"],
        "GPUs": {"capacity": "0", "allocatable": "0"},
    }


def test_a_dead_machine_keeps_its_pod_until_the_out_of_service_taint_which_survives_the_boot(on_both):
    def story(kubelet):
        objects, workloads = kubelet.cluster.objects, kubelet.workloads
        objects.patch(f"{NODES}/n2", {"spec": {"unschedulable": True}})
        impatient = [{"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute"}]
        impatient[0]["tolerationSeconds"] = 0
        workloads.add("StatefulSet", "db", "n1", nodeSelector={}, tolerations=impatient)
        objects.patch(f"{NODES}/n2", {"spec": {"unschedulable": None}})

        kubelet.power_off()
        until(lambda: "deletionTimestamp" in workloads.pods("db")[0]["metadata"] and len(taints(kubelet.node)) == 2)
        dead, [stuck] = kubelet.node, workloads.pods("db")
        objects.patch(kubelet.path, {"spec": {"taints": [*dead["spec"]["taints"], OUT_OF_SERVICE]}})
        replacement = workloads.await_ready("db")
        kubelet.reboot()
        until(lambda: len(taints(kubelet.node)) < 2)
        return {
            "dead": (ready_condition(dead)["status"], taints(dead)),
            "pod": (stuck["spec"]["nodeName"], stuck["status"]["phase"], replacement["spec"]["nodeName"]),
            "Ready changed at the boot": ready_condition(kubelet.node)["lastTransitionTime"]
            > ready_condition(dead)["lastTransitionTime"],
            "taints after the boot": taints(kubelet.node),
        }

    assert on_both(story) == {
        "dead": ("Unknown", {("node.kubernetes.io/unreachable", effect) for effect in ("NoSchedule", "NoExecute")}),
        "pod": ("n1", "Running", "n2"),
        "Ready changed at the boot": True,
        "taints after the boot": {(OUT_OF_SERVICE["key"], "NoExecute")},
    }


def test_a_gpu_pod_that_is_left_through_a_reboot_fails(real):
    """The simulated kubelet admits every pod. A drain leaves none that asks for a GPU."""
    await_gpus(real)
    name = real.workloads.add("Deployment", "train", "n1", {"resources": {"limits": {RESOURCE: 1}}})["metadata"]["name"]

    real.reboot()

    def status():
        return real.cluster.objects.get(f"{real.workloads.path}/pods/{name}")["status"]

    until(lambda: status()["phase"] == "Failed", status)
    assert status()["reason"] == "UnexpectedAdmissionError"


def test_a_deleted_node_registers_again_only_at_a_boot_and_as_a_new_one(lab, machines):
    """In the sandbox the test itself adds the new Node."""
    n1, path = machines[0], f"{NODES}/n1"
    old = lab.objects.patch(path, {"spec": {"unschedulable": True, "taints": [OUT_OF_SERVICE]}})
    lab.objects.api.request("DELETE", path)
    log, failure = n1.disk / "var/log/kubelet.log", "Unable to update node status"
    earlier = log.read_text().count(failure)
    until(lambda: log.read_text().count(failure) >= earlier + 2, n1.logs)
    assert lab.node(n1) is None

    n1.reset()
    lab.await_ready(n1)

    new = lab.node(n1)
    assert new["metadata"]["uid"] != old["metadata"]["uid"]
    assert (new["spec"], new["status"]["nodeInfo"]["systemUUID"]) == ({}, n1.uuid)
