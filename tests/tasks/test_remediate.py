"""The label contract, and verify."""

import pytest

from nodemend import RefusedError
from nodemend.config.contract import Contract
from tests.harness.waiting import until

REBOOT = "nodemend.io/reboot"
OTHER_KEYS = {
    "reboot": {"key": "nke.nvidia.com/reboot", "value": "for-{reason}"},
    "terminate": {"key": "nke.nvidia.com/terminate", "value": "requested-by-nvsentinel"},
    "annotations": {"signal": "example.com/order", "ack": "example.com/ack", "error": "example.com/error"},
    "completion": "label_removed",
}


def signalled(engine, cluster, action="reboot", **policy):
    node = cluster.node(platform_acts_in=None)
    run = engine.submit(node, action, **policy)
    engine.reaches(node, code="AwaitingPlatform")
    return node, run


def test_a_platform_that_never_acts_fails_the_run_and_the_label_is_withdrawn(engine, cluster):
    node = cluster.node(platform_acts_in=None)

    run = engine.submit(node, remediate={"timeout": "1s"}).wait(45)

    assert (run.state, run.code, node.cordoned) == ("failed", "RemediationTimeout", True)
    assert "has not picked up" in node.event("RemediationTimeout")["note"]
    assert node.event("RemediationFailed")["note"] == f"RemediationTimeout: {run.message}"
    assert sorted(node.marks) == [f"nodemend.io/{key}" for key in ("opt-outs", "run", "stage", "state")]


def test_a_timeout_tells_never_finished_from_never_picked_up_and_release_needs_force(engine, cluster):
    node = cluster.node(platform_acts_in=None, acknowledges=True)

    run = engine.submit(node, remediate={"timeout": "2s"}).wait(45)

    assert "acknowledged the signal, but the boot ID is unchanged" in run.message
    with pytest.raises(RefusedError, match="--force"):
        engine.client.release(node.name)
    engine.client.release(node.name, force=True)
    assert (node.cordoned, node.marks) == (False, [])


def test_a_late_reboot_sends_a_failed_run_on_to_verify(engine, cluster):
    node = cluster.node(platform_acts_in=None)
    run = engine.submit(node, remediate={"timeout": "1s"}).wait(45)

    node.reboot()

    assert engine.reaches(node, state="succeeded").id == run.id
    assert (node.cordoned, len(node.signals())) == (False, 1)


def test_a_removed_label_is_not_a_reboot(engine, cluster):
    node, run = signalled(engine, cluster)

    node.label({REBOOT: None})

    assert "removed the label, but the boot ID is unchanged" in engine.reaches(node, code="PlatformWorking").message
    assert REBOOT not in node.labels
    node.reboot()
    assert run.wait(45).state == "succeeded"


def test_an_empty_boot_id_is_not_a_reboot(engine, cluster):
    node, run = signalled(engine, cluster)

    cluster.machines.report(node.name, "False", boot_id="")
    node.annotate({"nodemend.io/ack": run.id})

    assert engine.reaches(node, code="PlatformWorking").stage == "remediate"


@pytest.mark.parametrize("form", ["{}:", " {} :"])
def test_the_platform_can_fail_its_own_run_but_not_a_later_one(engine, cluster, form):
    node, run = signalled(engine, cluster)
    node.annotate({"nodemend.io/error": "0123456789ab: old news", "nodemend.io/ack": run.id})
    engine.reaches(node, code="PlatformWorking")

    node.annotate({"nodemend.io/error": f"{form.format(run.id)} BMC \x1b[31munreachable"})

    failed = run.wait(45)
    assert (failed.state, failed.code) == ("failed", "PlatformError")
    assert r"the platform reports: BMC \x1b[31munreachable" in failed.message
    assert REBOOT not in node.labels
    engine.client.park(node.name)
    assert engine.client.release(node.name).code == "Released"
    assert "nodemend.io/error" not in node.annotations


def test_an_empty_boot_id_fails_the_run_before_the_signal(engine, cluster):
    node = cluster.node()
    node.patch_status(nodeInfo={"bootID": ""})

    assert (engine.submit(node).wait(45).code, node.signals()) == ("BootIdMissing", [])


def test_a_label_that_someone_else_set_fails_the_run_and_stays(engine, cluster):
    node = cluster.node({REBOOT: "requested"})

    assert (engine.submit(node).wait(45).code, node.signals()) == ("LabelAlreadySet", [])
    engine.client.release(node.name)
    assert node.marks == [REBOOT]


def test_a_new_boot_id_after_a_terminate_signal_means_that_a_machine_adopted_the_node(engine, cluster):
    node, run = signalled(engine, cluster, "terminate")

    node.reboot()

    assert (run.wait(45).code, node.cordoned) == ("NodeAdopted", True)
    assert "nodemend.io/terminate" not in node.labels


def test_termination_is_complete_only_when_the_node_is_gone(engine, cluster):
    node = cluster.node()
    node.patch(metadata={"finalizers": ["example.com/theirs"]})
    run = engine.submit(node, "terminate")

    assert "example.com/theirs" in engine.reaches(node, code="NodeDeleting").message
    assert node.finalizers == ["example.com/theirs"]
    node.patch(metadata={"finalizers": None})
    assert run.wait(45).state == "succeeded"


def test_a_node_uncordoned_as_it_boots_is_cordoned_again_until_verified(engine, cluster):
    node, run = signalled(engine, cluster)
    node.reboot(ready="False")
    engine.reaches(node, code="NodeUnhealthy")

    node.uncordon()

    assert node.event("CordonRestored")["type"] == "Warning"
    assert node.cordoned
    cluster.machines.report(node.name, "True")
    assert (run.wait(45).state, node.cordoned) == ("succeeded", False)


def test_a_node_that_is_ready_with_a_gpu_missing_is_not_returned(engine, cluster):
    node = cluster.node()
    node.patch_status(allocatable={"nvidia.com/gpu": "7"})

    run = engine.submit(node, verify={"allocatable": {"nvidia.com/gpu": 8}, "timeout": "1s"}).wait(45)

    assert (run.state, run.code, node.cordoned) == ("failed", "VerifyTimeout", True)
    assert "allocatable nvidia.com/gpu is 7 and must be 8" in node.event("VerifyTimeout")["note"]


def test_verify_waits_for_labels_and_then_for_stability(engine, cluster):
    node = cluster.node()
    run = engine.submit(node, verify={"labels": {"example.com/burn-in": "passed"}, "stable_for": "2s"})
    assert "label example.com/burn-in is missing" in engine.reaches(node, code="NodeUnhealthy").message

    node.label({"example.com/burn-in": "passed"})

    assert "Stabilizing" in [entry.code for entry in run.wait(45).timeline]
    assert run.refresh().state == "succeeded"


@pytest.mark.settings(label=OTHER_KEYS)
def test_a_reason_is_made_a_valid_label_value_and_kept_whole_in_the_annotation(engine, cluster):
    node, reason = cluster.node(platform_acts_in=None), "XID 79: GPU défaillant / " + "x" * 80
    engine.submit(node, reason=reason)
    engine.reaches(node, code="AwaitingPlatform")

    assert node.labels["nke.nvidia.com/reboot"] == ("for-XID-79-GPU-defaillant-" + "x" * 80)[:63]
    assert [signal["reason"] for signal in node.signals("example.com/order")] == [reason]


@pytest.mark.settings(label=OTHER_KEYS)
def test_label_removed_also_waits_for_the_platform_to_remove_the_label(engine, cluster):
    node = cluster.node(contract=Contract.model_validate(OTHER_KEYS), acknowledges=True)
    run = engine.submit(node)
    engine.reaches(node, code="LabelNotRemoved")
    until(lambda: "example.com/ack" in node.annotations)

    node.label({"nke.nvidia.com/reboot": None})

    assert run.wait(45).state == "succeeded"
    assert not [key for key in node.annotations if key.startswith("example.com/")]


@pytest.mark.settings(label=OTHER_KEYS)
def test_terminate_uses_the_configured_label(engine, cluster):
    node = cluster.node(contract=Contract.model_validate(OTHER_KEYS))

    run = engine.submit(node, "terminate").wait(45)

    assert run.state == "succeeded"
    assert "nke.nvidia.com/terminate=requested-by-nvsentinel" in node.event("TerminateRequested")["note"]
