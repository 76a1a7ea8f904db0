"""The engine's real processes repair real kubelets. The far ends' own records are the witnesses."""

import pytest

from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.harness.waiting import until
from tests.lab import bmcs
from tests.lab.images import BUSYBOX

JOB_NAMESPACE = "nodemend-jobs"
PATIENCE = 120


class ClusterWithoutJobs(Cluster):
    """The checker takes each of the engine's writes to a pod for an eviction. Those of `node` are checked here."""

    def audit(self, user="nodemend"):
        return [entry for entry in super().audit(user) if entry.get("objectRef", {}).get("namespace") != JOB_NAMESPACE]

    def created_pods(self):
        creations = [entry for entry in super().audit() if entry["verb"] == "create"]
        return [entry["requestObject"] for entry in creations if entry["requestObject"].get("kind") == "Pod"]


@pytest.fixture(autouse=True)
def cluster(lab):
    """First of all, so that its audit log has the Nodes' registration."""
    return ClusterWithoutJobs(lab)


@pytest.fixture
def engine(lab, cluster, machines):
    """The test starts it."""
    engine = Engine(lab)
    try:
        yield engine
        print(log := engine.log.read_text())
        engine.assert_promises(cluster)
        assert "Traceback" not in log
        assert bmcs.PASSWORD not in log + lab.audit_log.read_text()
    finally:
        engine.stop()
        engine.far_end.close()


@pytest.fixture
def redfish(lab, machines, stack):
    return bmcs.Redfish(lab, stack, machines)


def redfish_provider(bmc):
    """Both machines are Systems of one BMC."""
    inventory = bmc.log.with_name("machines.csv")
    rows = [f"{machine.name},{bmc.address},{machine.uuid}" for machine in bmc.machines.values()]
    inventory.write_text("\n".join(["node,address,system", *rows]))
    login = {"username": bmcs.USERNAME, "password_file": str(bmc.password_file), "ca_file": str(bmc.ca_file)}
    return {"type": "redfish", "inventory": str(inventory), **login}


def ipmi_provider(*several):
    inventory = several[0].password_file.with_name("machines.csv")
    rows = [f"{bmc.machine.name},{bmc.host}:{bmc.port}" for bmc in several]
    inventory.write_text("\n".join(["node,address", *rows]))
    login = {"username": bmcs.USERNAME, "password_file": str(several[0].password_file)}
    options = {"lanplus": "1", "cipher": "3"}
    return {"type": "fence_agent", "agent": "fence_ipmilan", "inventory": str(inventory), "options": options, **login}


class Host:
    """The provider `node`, with no privilege. Its command asks the lab to restart this machine, and is recorded."""

    def __init__(self, lab, machine):
        self.machine, self.calls = machine, []
        self.provider = {"type": "node", "image": BUSYBOX, "privileged": False, "boot_id_file": "/run/boot_id"}
        self.provider["command"] = ["wget", "-qO-", "--post-data", "restart", lab.switches.add(self._restart)]
        if not lab.objects.get(f"/api/v1/namespaces/{JOB_NAMESPACE}"):
            lab.objects.add_namespace(JOB_NAMESPACE)
        until(lambda: lab.objects.get(f"/api/v1/namespaces/{JOB_NAMESPACE}/serviceaccounts/default"))

    def _restart(self, call):
        self.calls.append(call)
        self.machine.restart()


def boots(machines):
    return [len(machine.boots) for machine in machines]


def assert_back_in_service(lab, machine):
    node = lab.node(machine)
    assert (node["status"]["nodeInfo"]["bootID"], node["spec"].get("unschedulable")) == (machine.boots[-1], None)


def test_a_reboot_through_redfish(lab, machines, engine, redfish):
    engine.start({"providers": {"bmc": redfish_provider(redfish)}, "remediate": {"provider": "bmc"}})

    run = engine.submit(machines[0]).wait(PATIENCE)

    assert run.state == "succeeded", run.message
    assert (redfish.calls, boots(machines)) == ([("n1", "ForceOff"), ("n1", "On")], [2, 1])
    assert_back_in_service(lab, machines[0])


def repair_hung_machine(lab, workloads, engine, providers, first_step, calls):
    """A fatal event comes for n1, which then ignores its restart. `calls` returns the power calls so far."""
    n1, calls_when_stopped = lab.machines["n1"], []
    say_stopped = lab.switches.add(lambda _: calls_when_stopped.append(calls()))
    work = f"trap 'wget -qO- --post-data stopped {say_stopped}; exit' TERM; sleep 1d & wait"
    trainer = workloads.add("Deployment", "trainer", "n1", {"command": ["sh", "-c", work]})
    workloads.add("DaemonSet", "agent", "n1")
    bystander = workloads.add("Deployment", "bystander", "n2")
    steps = [{"method": "restart", **first_step}, {"provider": "bmc", "method": "power_cycle"}]
    engine.start({"providers": providers, "remediate": {"steps": steps}})
    n1.hung = True

    engine.publish(n1)
    run = until(lambda: engine.client.status("n1")).wait(PATIENCE)

    assert (run.state, [step.result for step in run.steps]) == ("succeeded", ["timed_out", "succeeded"]), run.message
    assert calls_when_stopped == [[]]
    assert_back_in_service(lab, n1)
    assert workloads.await_ready("trainer")["metadata"]["uid"] != trainer["metadata"]["uid"]
    until(lambda: workloads.await_ready("agent")["status"]["containerStatuses"][0]["restartCount"] == 1)
    assert workloads.pods("bystander") == [bystander]


def test_a_faulty_machine_whose_restart_hangs_is_power_cycled_through_redfish(
    lab, machines, workloads, engine, redfish
):
    first_step = {"provider": "bmc", "timeout": "13s"}  # for up to 11 s of a restart, sushy-tools says Off

    repair_hung_machine(lab, workloads, engine, {"bmc": redfish_provider(redfish)}, first_step, lambda: redfish.calls)

    assert redfish.calls == [("n1", "GracefulRestart"), ("n1", "ForceOff"), ("n1", "On")]
    assert boots(machines) == [2, 1]


def test_a_faulty_machine_whose_restart_hangs_is_power_cycled_through_ipmi(
    lab, machines, workloads, engine, cluster, stack
):
    host, (bmc, other_bmc) = Host(lab, machines[0]), [bmcs.Ipmi(lab, stack, machine) for machine in machines]
    providers = {"host": host.provider, "bmc": ipmi_provider(other_bmc, bmc)}
    first_step = {"provider": "host", "timeout": "10s"}

    repair_hung_machine(lab, workloads, engine, providers, first_step, lambda: host.calls + bmc.calls)

    assert (host.calls, bmc.calls, other_bmc.calls) == (["restart"], ["set power 0", "set power 1"], [])
    assert [pod["spec"]["nodeName"] for pod in cluster.created_pods()] == ["n1"]
    assert boots(machines) == [2, 1]


def test_the_node_providers_pod_reboots_its_host_once_even_if_it_is_started_again(lab, machines, engine, cluster):
    host, pods = Host(lab, machines[0]), f"/api/v1/namespaces/{JOB_NAMESPACE}/pods"
    engine.start({"providers": {"host": host.provider}, "remediate": {"provider": "host"}})

    run = engine.submit(machines[0]).wait(PATIENCE)

    assert (run.state, host.calls, boots(machines)) == ("succeeded", ["restart"], [2, 1]), run.message
    assert_back_in_service(lab, machines[0])
    [created] = cluster.created_pods()
    assert created["spec"]["nodeName"] == "n1"
    until(lambda: not lab.objects.items(pods))

    # Whether a kubelet starts it again depends on what it had reported before the boot. This makes sure of it.
    lab.objects.create(pods, {"metadata": {"name": "again"}, "spec": created["spec"]})
    until(lambda: lab.objects.get(f"{pods}/again")["status"]["phase"] in ("Succeeded", "Failed"))
    said = lab.kubectl("logs", "--namespace", JOB_NAMESPACE, "again")
    lab.objects.api.request("DELETE", f"{pods}/again")
    assert said.startswith("Nothing to do")
    assert (host.calls, boots(machines)) == (["restart"], [2, 1])


def test_a_termination_through_redfish_leaves_the_machine_off_and_its_node_gone(lab, machines, engine, redfish):
    n1, n2 = machines
    engine.start({"providers": {"bmc": redfish_provider(redfish)}, "remediate": {"provider": "bmc"}})

    run = engine.submit(n1, "terminate").wait(PATIENCE)

    assert run.state == "succeeded", run.message
    assert (n1.is_on, lab.node(n1), n2.is_on) == (False, None, True)
    assert (redfish.calls, boots(machines)) == ([("n1", "ForceOff")], [1, 1])
