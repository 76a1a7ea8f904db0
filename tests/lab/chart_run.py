"""Run by `make lab-chart`: the chart and the Dockerfile's image, on real kubelets, against their own nodes."""

import json
import time
from contextlib import ExitStack

import pytest

from tests.harness.waiting import until
from tests.lab import bmcs, image_builder, network
from tests.lab.images import BUSYBOX
from tests.lab.lab import Lab
from tests.packaging.chart import COMPONENT, ENFORCE, Helm

pytestmark = pytest.mark.timeout(1800)

PATH = "/api/v1/namespaces/nodemend"
PATIENCE = 420
BUSY = {
    "name": "main",
    "image": BUSYBOX,
    "command": ["sh", "-c", "for _ in 1 2 3 4; do while :; do :; done & done; trap exit TERM; wait"],
    "resources": {"requests": {"cpu": "1"}},  # ten times a worker's share
}


class Installation:
    """Its only controller, its only worker and its Redis all start on n1. n1 has IPMI, and n2 has Redfish."""

    def __init__(self, stack):
        self.lab = lab = Lab(stack, services=True, archives=image_builder.ARCHIVES, grace=40)
        self.n1, self.n2 = lab.add_machines("n1", "n2")
        self.ipmi = bmcs.Ipmi(lab, stack, self.n1, network.ADDRESS)
        self.redfish = bmcs.Redfish(lab, stack, [self.n2], network.ADDRESS)
        self.helm = Helm(lab.folder, lab.control_plane.kubeconfig("admin"))
        lab.objects.create("/api/v1/namespaces", {"metadata": {"name": "nodemend", "labels": {ENFORCE: "restricted"}}})
        login = {"password": bmcs.PASSWORD, "version": "first"}
        lab.objects.create(f"{PATH}/secrets", {"metadata": {"name": "login"}, "stringData": login})
        files = {
            "machines.csv": f"node,address\nn2,{self.redfish.address}\n",
            "ca.pem": self.redfish.ca_file.read_text(),
        }
        lab.objects.create(f"{PATH}/configmaps", {"metadata": {"name": "files"}, "data": files})

    def install(self, **values):
        login = {"username": bmcs.USERNAME, "password_file": "/etc/nodemend/bmc/password"}
        ipmi = {"agent": "fence_ipmilan", "inventory": "/etc/nodemend/ipmi/machines.csv"}
        ipmi |= {"options": {"lanplus": 1, "cipher": 3}}
        redfish = {"inventory": "/etc/nodemend/bmc/machines.csv", "ca_file": "/etc/nodemend/bmc/ca.pem"}
        inventory = {"machines.csv": f"node,address\nn1,{self.ipmi.host}:{self.ipmi.port}\n"}
        self.lab.objects.create(f"{PATH}/configmaps", {"metadata": {"name": "ipmi"}, "data": inventory})
        pool = {"name": "n2", "nodes": "kubernetes.io/hostname=n2", "policy": {"remediate": {"provider": "bmc"}}}
        values |= {
            "image": {"repository": image_builder.REPOSITORY},
            "controller": {"replicas": 1},
            "worker": {"replicas": 1},
            "providerFiles": {"bmc": {"secret": "login", "configMap": "files"}, "ipmi": {"configMap": "ipmi"}},
            "settings": {
                "providers": {
                    "ipmi": {"type": "fence_agent", **ipmi, **login},
                    "bmc": {"type": "redfish", **redfish, **login},
                },
                "remediate": {"provider": "ipmi"},
                "pools": [pool],
                "budget": {"max_unhealthy": "100%"},
                "verify": {"stable_for": "1s"},
            },
        }
        self.lab.kubectl("cordon", "n2")
        done = self.helm.run("install", "-n", "nodemend", "nodemend", "--wait", "--timeout=8m", values=values)
        assert done.returncode == 0, done.stderr
        self.lab.kubectl("uncordon", "n2")

    def pods(self):
        return self.lab.objects.items(f"{PATH}/pods")

    def components_on(self, machine):
        on_it = [pod for pod in self.pods() if pod["spec"].get("nodeName") == machine.name]
        return sorted(pod["metadata"]["labels"][COMPONENT] for pod in on_it)

    def warnings(self):
        events = self.lab.objects.items(f"{PATH}/events", fieldSelector="type=Warning")
        return [(event["involvedObject"]["name"], event["message"]) for event in events]

    def execute(self, component, *command):
        return self.lab.kubectl("-n", "nodemend", "exec", f"deploy/nodemend-{component}", "--", *command)

    def request_reboot(self, machine):
        """The run may evict the command's own pod before the command has ended."""
        try:
            self.execute("controller", "nodemend", "reboot", machine.name)
        except AssertionError:
            if not self.cordoned(machine):
                raise

    def await_ready(self):
        for workload in ("statefulset/nodemend-redis", "deploy/nodemend-controller", "deploy/nodemend-worker"):
            self.lab.kubectl("-n", "nodemend", "rollout", "status", workload, f"--timeout={PATIENCE}s")

    def state_of(self, machine):
        shown = self.execute("controller", "nodemend", "status", machine.name, "-o", "json")
        return json.loads(shown)["run"]["state"]

    def cordoned(self, machine):
        return self.lab.node(machine)["spec"].get("unschedulable", False)

    def describe(self):
        return self.lab.kubectl("get", "pods,nodes,events", "-A", "-o", "wide")


@pytest.fixture
def chart():
    with ExitStack() as stack:
        chart = Installation(stack)
        yield chart
        for log in sorted(chart.lab.folder.glob("n?/var/log/pods/nodemend_*/*/*.log")):
            assert bmcs.PASSWORD not in log.read_text()


def test_under_load_it_power_cycles_the_node_that_holds_it(chart, monkeypatch):
    lab, left_at_power_off = chart.lab, {}
    chart.install(redis={"persistence": {"enabled": False}})
    chart.execute("controller", "nodemend", "doctor")
    chart.execute("worker", "python", "-c", "import boto3")
    assert chart.execute("controller", "ls", "/etc/nodemend").split() == ["settings.yaml"]

    lab.objects.add_workload("DaemonSet", "default", "busy", containers=[BUSY])
    lab.kubectl("rollout", "status", "daemonset/busy", "--timeout=120s")
    lab.objects.patch(f"{PATH}/secrets/login", {"stringData": {"version": "second"}})
    until(lambda: chart.execute("worker", "cat", "/etc/nodemend/bmc/version") == "second", seconds=PATIENCE)
    print_probe_times(chart)

    for machine in (chart.n1, chart.n2):

        def power_off(machine=machine, really=machine.power_off):
            left_at_power_off.setdefault(machine.name, chart.components_on(machine))
            really()

        assert chart.components_on(machine) == ["api", "controller", "redis", "redis-standby", "worker"]
        with monkeypatch.context() as patch:
            patch.setattr(machine, "power_off", power_off)
            began = time.monotonic()
            chart.request_reboot(machine)
            until(lambda machine=machine: machine.boots[1:] and not chart.cordoned(machine), chart.describe, PATIENCE)
        print(f"{machine.name} was back in service after {time.monotonic() - began:.0f}s")
        until(lambda machine=machine: chart.state_of(machine) == "succeeded", chart.describe, PATIENCE)

    assert left_at_power_off == {"n1": [], "n2": []}
    assert chart.ipmi.calls == ["set power 0", "set power 1"]
    assert chart.redfish.calls == [("n2", "ForceOff"), ("n2", "On")]
    assert [len(machine.boots) for machine in (chart.n1, chart.n2)] == [2, 2]
    assert not [said for pod, said in chart.warnings() if "worker" in pod and "probe" in said and "timed out" in said]
    assert {status["restartCount"] for pod in chart.pods() for status in pod["status"]["containerStatuses"]} == {0}

    lab.kubectl("delete", "daemonset/busy")
    done = chart.helm.run("uninstall", "-n", "nodemend", "nodemend")
    assert done.returncode == 0, done.stderr
    assert lab.objects.get(f"{PATH}/configmaps/nodemend-ledger") is None


def print_probe_times(chart):
    [worker] = [pod for pod in chart.pods() if pod["metadata"]["labels"][COMPONENT] == "worker"]
    probe = worker["spec"]["containers"][0]["readinessProbe"]["exec"]["command"]
    for name, command in (("the worker's probe", probe), ("worker --check", ["nodemend", "worker", "--check"])):
        began = time.monotonic()
        chart.execute("worker", *command)
        print(f"\nUnder load, {name} took {time.monotonic() - began:.1f}s by kubectl exec")


def test_without_a_standby_a_redis_volume_that_is_tied_to_the_node_stops_the_run_with_the_power_on(chart):
    lab, n1 = chart.lab, chart.n1
    (n1.disk / "var/lib/redis").mkdir()
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]}]}
    volume = {"capacity": {"storage": "2Gi"}, "accessModes": ["ReadWriteOnce"], "local": {"path": "/var/lib/redis"}}
    volume |= {"nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}
    lab.objects.create("/api/v1/persistentvolumes", {"metadata": {"name": "local"}, "spec": volume})
    chart.install(redis={"standby": {"enabled": False}})

    chart.request_reboot(n1)

    def stranded():
        said = [said for pod, said in chart.warnings() if pod == "nodemend-redis-0"]
        return chart.components_on(n1) == [] and any("unschedulable" in one for one in said)

    def worker_misses_redis():
        logs = lab.folder.glob("n2/var/log/pods/nodemend_nodemend-worker*/*/*.log")
        return any("Redis" in log.read_text() for log in logs)

    until(lambda: stranded() and worker_misses_redis(), chart.describe, PATIENCE)
    assert (chart.ipmi.calls, n1.is_on, chart.cordoned(n1)) == ([], True, True)

    lab.kubectl("uncordon", "n1")

    chart.await_ready()
    until(lambda: chart.state_of(n1) == "cancelled", chart.describe, PATIENCE)
    assert (chart.ipmi.calls, len(n1.boots)) == ([], 1)
