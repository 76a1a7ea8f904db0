"""The main job, end to end."""

from tests.harness.cluster import FINALIZERS
from tests.harness.waiting import until


def test_a_node_is_drained_rebooted_and_returned(engine, cluster):
    node = cluster.node()
    pods = [node.pod() for _ in range(3)]
    boot_id = node.get()["status"]["nodeInfo"]["bootID"]

    run = engine.submit(node, reason="XID 79", params={"power": "cycle"}).wait(45)

    assert (run.state, run.message) == ("succeeded", f"{node.name}: rebooted, verified and back in service")
    assert (run.timeline[0].stage, run.timeline[-1].stage) == ("drain", "restore")
    assert not any(pod.get() for pod in pods)
    assert (node.cordoned, node.marks) == (False, [])
    [signal] = node.signals()
    assert signal.pop("deadline").endswith("Z")
    assert signal == {
        "version": 1,
        "runId": run.id,
        "nodeUid": node.uid,
        "action": "reboot",
        "reason": "XID 79",
        "bootId": boot_id,
        "params": {"power": "cycle"},
    }
    expected = ["RemediationStarted", "Drained", "VolumesDetached", "RebootRequested", "RemediationSucceeded"]
    until(lambda: [event["reason"] for event in node.events()] == expected, node.events)
    until(lambda: node.name not in cluster.places())


def test_each_stage_removes_its_own_finalizer(engine, cluster):
    node = cluster.node(pods_stop_in=None, volumes_detach_in=None, platform_acts_in=None)
    node.pod_with_volume()

    def on_the_node():
        return node.finalizers, node.labels["nodemend.io/state"], node.labels["nodemend.io/stage"]

    run = engine.submit(node)
    engine.reaches(node, code="PodsStopping")
    assert on_the_node() == (FINALIZERS, "running", "drain")
    node.behave(pods_stop_in=0)
    engine.reaches(node, code="VolumesAttached")
    assert on_the_node() == (FINALIZERS[1:], "running", "detach_volumes")
    node.behave(volumes_detach_in=0)
    engine.reaches(node, code="AwaitingPlatform")
    assert on_the_node() == (FINALIZERS[2:], "running", "remediate")
    assert node.labels["nodemend.io/reboot"] == "requested"
    node.reboot(ready="False")
    engine.reaches(node, code="NodeUnhealthy")
    assert on_the_node() == ([], "running", "verify")
    assert "nodemend.io/reboot" not in node.labels
    cluster.machines.report(node.name, "True")
    stages = list(dict.fromkeys(entry.stage for entry in run.wait(45).timeline))
    assert stages == ["drain", "detach_volumes", "remediate", "verify", "restore"]


def test_a_node_is_terminated(engine, cluster):
    node = cluster.node()
    pod = node.pod()

    run = engine.submit(node, "terminate").wait(45)

    assert (run.state, node.get(), pod.get()) == ("succeeded", None, None)
    assert [signal["action"] for signal in node.signals()] == ["terminate"]
    assert node.event("RemediationSucceeded")["note"] == f"{node.name}: terminated"
