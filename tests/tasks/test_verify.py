"""No return on old evidence, end to end. tests/decisions/test_boots.py has the variants."""

import time

import pytest

from nodemend._text import rfc3339
from tests.harness.waiting import until

GPU = "nvidia.com/gpu"
GATE = {"name": "gpu", "nodes": "gated", "conditions": {"type": "Driver"}, "taint": {"key": "example.com/gpu"}}
pytestmark = pytest.mark.settings(gates=[GATE], label={"completion": "label_removed"})


def rebooted(engine, node, **policy):
    run = engine.submit(node, **policy)
    engine.reaches(node, code="LabelNotRemoved")
    node.label({"nodemend.io/reboot": None})
    return run


def test_a_fault_between_the_boot_and_the_labels_removal_survives(engine, cluster):
    node = cluster.node()
    engine.publish(node)
    first = engine.reaches(node, code="LabelNotRemoved")

    engine.publish(node)
    node.label({"nodemend.io/reboot": None})

    assert (first.wait(45).state, first.refresh().code) == ("failed", "FaultAfterReboot")
    until(lambda: len(node.signals()) == 2)


def test_it_waits_for_its_gpus_a_fresh_condition_and_someones_taint_and_says_so(engine, cluster):
    taint = {"key": "node.kubernetes.io/out-of-service", "value": "nodeshutdown", "effect": "NoExecute"}
    node = cluster.node({"gated": ""}, spec={"taints": [taint]}, devices_return_in=None)
    yesterday = rfc3339(time.time() - 86_400)
    node.condition("Driver", "True", lastTransitionTime=yesterday, lastHeartbeatTime=yesterday)
    run = rebooted(engine, node)

    assert engine.reaches(node, code="NodeUnhealthy").details == (
        f"someone's taint {taint['key']} is on it, so no pod can run there",
        f"allocatable {GPU} is 0 and must be 8, as when it was last healthy",
        "gate gpu: Driver is True, but has not been reported since the boot",
    )
    node.behave(devices_return_in=0)
    until(lambda: len(run.refresh().details) == 2)
    node.condition("Driver", "True", lastTransitionTime=yesterday, lastHeartbeatTime=rfc3339(time.time()))
    until(lambda: len(run.refresh().details) == 1)
    node.patch(spec={"taints": []})
    assert run.wait(45).state == "succeeded"


def test_a_release_with_a_gpu_missing_warns_and_a_retry_can_be_told_to_accept_that(engine, cluster):
    released, retried = nodes = [cluster.node(devices_return_in=None) for _ in range(2)]
    for run in [rebooted(engine, node, verify={"timeout": "1s"}) for node in nodes]:
        assert run.wait(45).code == "VerifyTimeout"
    released.patch_status(allocatable={GPU: "7"})
    engine.catch_up(cluster)

    said = engine.cli("release", released.name)
    again = engine.cli("retry", retried.name, "--policy", "verify.same_resources=false", "--param", "method=cold")

    assert (said.returncode, again.returncode, released.cordoned) == (0, 0, False)
    assert f"{GPU} is 7 and must be 8" in said.stderr
    assert (released.event("ReleasedUnfit")["type"], GPU in released.event("ReleasedUnfit")["note"]) == (
        "Warning",
        True,
    )
    engine.reaches(retried, code="LabelNotRemoved")
    retried.label({"nodemend.io/reboot": None})
    engine.reaches(retried, state="succeeded")
    assert retried.signals()[1]["params"] == {"method": "cold"}
