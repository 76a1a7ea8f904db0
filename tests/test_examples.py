"""Each file in examples/, unchanged, in a real engine."""

import pytest

from nodemend.config.contract import Contract
from tests.harness.engine import xid
from tests.harness.paths import ROOT
from tests.harness.publishers import ALERTS, EVENTS, alert, post, webhook
from tests.harness.waiting import until

EXAMPLES = ROOT / "examples"


@pytest.fixture
def start(stopped):
    def start(name, site=None):
        stopped.configure({})
        stopped.config.write_bytes((EXAMPLES / f"{name}.yaml").read_bytes())
        env = {
            "NODEMEND_HTTP__PORT": str(stopped.port),
            "NODEMEND_DRAIN__SETTLE": "0s",
            "NODEMEND_BUDGET__MAX_CONCURRENT": "1000",
            "NODEMEND_BUDGET__MAX_UNHEALTHY": "100%",
            **(site or {}),
        }
        stopped.worker, stopped.controller = stopped.spawn("worker", env=env), stopped.spawn("controller", env=env)
        stopped.await_ready()
        return stopped

    yield start
    assert "Traceback" not in stopped.log.read_text()


def send(engine, path, content):
    assert post(engine.port, path, content).status == 202
    engine.await_intake()


def test_nvsentinel(start, cluster):
    engine = start("nvsentinel")
    platform = Contract(reboot={"key": "nke.nvidia.com/reboot"}, terminate={"key": "nke.nvidia.com/terminate"})
    sick, dead = cluster.node(contract=platform), cluster.node(contract=platform, platform_acts_in=None)
    puzzling, fine = cluster.node(), cluster.node()

    events = [xid(sick.name), xid(dead.name, recommendedAction="REPLACE_VM")]
    events += [xid(puzzling.name, recommendedAction="CONTACT_SUPPORT"), xid(fine.name, isFatal=False)]
    send(engine, EVENTS, events)

    engine.reaches(sick, code="LabelNotRemoved")
    assert sick.labels["nke.nvidia.com/reboot"] == "requested-by-nvsentinel"
    sick.label({"nke.nvidia.com/reboot": None})
    assert "not yet cleared" in engine.reaches(sick, code="NodeUnhealthy").message
    send(engine, EVENTS, xid(sick.name, isFatal=False, isHealthy=True, errorCode=[], entitiesImpacted=[]))
    engine.reaches(sick, state="succeeded")
    assert not sick.cordoned

    engine.reaches(dead, code="AwaitingPlatform")
    assert dead.labels["nke.nvidia.com/terminate"] == "requested-by-nvsentinel"
    dead.behave(platform_acts_in=0)
    engine.reaches(dead, state="succeeded")

    engine.reaches(puzzling, action="drain", state="held")
    assert engine.client.status(fine.name) is None


def test_soperator(start, cluster):
    engine, key = start("soperator"), "slurm.nebius.ai/nodeset"
    worker, ignored = cluster.node({key: "worker"}, platform_acts_in=None), cluster.node({key: "nfs"})
    pod = worker.pod("worker-0")
    causes = ["HardwareIssuesSuspected", "NebiusMaintenanceScheduled", "MaintenanceScheduled"]

    worker.patch_status(conditions=[{"type": kind, "status": "True"} for kind in causes])
    engine.catch_up(cluster)
    assert (engine.client.status(worker.name), pod.untouched) == (None, True), "Slurm's jobs still run"

    for node in (worker, ignored):
        node.condition("SoperatorChecksNodeMaintenance", "True", reason="NodeDraining")

    engine.reaches(worker, action="terminate", state="succeeded")
    until(lambda: worker.get() is None)
    assert cluster.writes("nodes", worker.name, verb="delete")
    assert cluster.evicted() == [pod.name]
    engine.reaches(ignored, code="Ignored")
    assert cluster.writes("nodes", ignored.name) == []


def test_node_problem_detector(start, cluster):
    engine = start("node-problem-detector")
    deadlocked, readonly = cluster.node(), cluster.node()
    deadlocked.guarded_pod()
    deadlocked.condition("KernelDeadlock", "True", reason="DockerHung")
    readonly.condition("ReadonlyFilesystem", "True", reason="FilesystemIsReadOnly")
    run = engine.reaches(deadlocked, code="DrainBlocked")
    engine.reaches(readonly, action="drain", state="held")

    deadlocked.condition("KernelDeadlock", "False")  # the detector has restarted
    readonly.condition("ReadonlyFilesystem", "False")
    engine.catch_up(cluster)
    cluster.open_budget()

    assert (run.wait(45).state, len(deadlocked.signals())) == ("succeeded", 1)
    assert (engine.client.status(readonly.name).state, readonly.cordoned) == ("held", True)


def test_alertmanager_dcgm(start, cluster):
    engine = start("alertmanager-dcgm")
    lost, hot, warm = cluster.node(), cluster.node(), cluster.node()
    lost.guarded_pod()

    def notify(status):
        alerts = [alert("GpuFellOffTheBus", status, Hostname=lost.name, gpu="3")]
        alerts += [alert("GpuTooHot", status, Hostname=hot.name, severity="critical")]
        alerts += [alert("GpuTooHot", status, Hostname=warm.name, severity="warning")]
        send(engine, ALERTS, webhook(*alerts))

    notify("firing")
    run = engine.reaches(lost, code="DrainBlocked")
    engine.reaches(hot, action="cordon", state="held")
    assert engine.client.status(warm.name) is None

    notify("resolved")
    until(lambda: not hot.cordoned)
    cluster.open_budget()
    assert (run.wait(45).state, len(lost.signals())) == ("succeeded", 1)


def test_dead_nodes(start, cluster, rack, tmp_path):
    (ca_file := tmp_path / "ca.pem").write_bytes(cluster.sandbox.control_plane.certificate.read_bytes())
    ours = {key: rack.provider[key] for key in ("address", "password_file")} | {"ca_file": str(ca_file)}
    engine = start("dead-nodes", {f"NODEMEND_PROVIDERS__BMC__{key.upper()}": value for key, value in ours.items()})
    dead, not_ready = rack.node(cluster), rack.node(cluster)
    pod = dead.pod_with_volume()
    cluster.machines.report(not_ready.name, "False")

    dead.die()

    engine.reaches(dead, state="succeeded")
    assert (rack.calls(dead), pod.get(), len(dead.events("Fenced"))) == (["ForceOff", "On"], None, 1)
    assert engine.client.status(not_ready.name) is None
