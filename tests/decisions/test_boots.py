"""A node returns only on evidence from after its boot."""

import pytest

from tests.decisions.one_node import DAY, GPU, HEALTHY, OneNode

GATE = {"name": "gpu", "conditions": [{"type": "Driver"}], "taint": {"key": "example.com/gpu"}}
STALE = "gate gpu: Driver is True, but has not been reported since the boot"


def signalled(**settings):
    node = OneNode(**settings)
    node.publish()
    node.signals()
    return node


@pytest.mark.parametrize("watched", [True, False])
@pytest.mark.parametrize("completion", ["boot_id", "label_removed"])
@pytest.mark.parametrize("code", ["79", "48"], ids=["the same fault", "another"])
def test_a_fault_between_the_boot_and_the_end_of_the_stage_survives(code, completion, watched):
    node = signalled(label={"completion": completion})
    first = node.run.id
    node.reboots(watched=watched)

    assert node.publish(errorCode=[code]) == "opened"
    node.patch(metadata={"labels": {"nodemend.io/reboot": None}})
    node.follows_the_platform()

    assert (node.outcome.id, node.outcome.code) == (first, "FaultAfterReboot")
    assert (node.run.stage, [fault.identity[4] for fault in node.faults]) == ("drain", [code])


@pytest.mark.parametrize(
    ("ago", "boot", "effect"),
    [
        (5, {}, "opened"),  # after the boot, and before the engine moved on
        (30, {}, "stale"),  # between the signal and the boot
        (30, {"watched": False}, "opened"),  # the same, but nobody saw when that was
        (200, {"watched": False}, "stale"),
        (605, {"behind": 600}, "opened"),
        (700, {"behind": 600}, "stale"),
    ],
)
def test_an_event_that_comes_late_is_judged_by_the_time_of_the_boot(ago, boot, effect):
    node = signalled()
    node.reboots(**boot)
    node.follows_the_platform()

    assert node.publish(ago=ago + 1) == effect


@pytest.mark.parametrize(("agent", "survives"), [("syslog-health-monitor", True), ("alertmanager", False)])
def test_a_fault_that_a_monitor_reports_before_the_kubelet_is_back_is_from_after_the_boot(agent, survives):
    node = OneNode(rules=[{"name": "xid", "event": {"errorCode": 79}, "action": "reboot"}])
    node.publish(agent=agent)
    node.signals()
    node.now += 45
    node.condition("Ready", "Unknown")

    node.publish(agent=agent)
    node.reboots()
    node.follows_the_platform()

    assert (node.run.stage, len(node.faults)) == (("drain", 1) if survives else ("verify", 0))


@pytest.mark.parametrize(("status", "before_the_signal"), [("Unknown", True), ("False", True), ("False", False)])
def test_a_new_fault_from_a_node_that_is_not_ready_may_be_from_after_the_boot(status, before_the_signal):
    node = OneNode()
    node.publish()
    for step in (lambda: node.condition("Ready", status), node.signals)[:: 1 if before_the_signal else -1]:
        step()
        node.now += 30

    node.publish(errorCode=[48])
    node.reboots()
    node.follows_the_platform()

    assert (node.outcome.code, [fault.identity[4] for fault in node.faults]) == ("FaultAfterReboot", ["48"])


def test_a_node_that_was_cordoned_to_be_reconfigured_must_offer_what_it_has_now():
    node, sliced = OneNode(), {GPU: "0", "nvidia.com/mig-1g.10gb": "56"}
    node.ask("cordon")
    node.patch(status={"allocatable": sliced, "capacity": sliced})

    node.ask()

    assert node.run.resources == {"nvidia.com/mig-1g.10gb": "56"}


def test_a_recovery_from_before_the_boot_is_not_the_one_that_verify_waits_for():
    node = signalled(rules=[{"name": "xid", "event": {"errorCode": 79}, "action": "reboot", "wait_for_recovery": True}])

    assert node.publish(**HEALTHY) == "stale"
    node.reboots()
    node.follows_the_platform()
    assert (node.publish(ago=30, **HEALTHY), len(node.lacking())) == ("stale", 1)
    assert (node.publish(**HEALTHY), node.lacking()) == ("cleared", [])


@pytest.mark.parametrize("watched", [True, False])
@pytest.mark.parametrize(
    ("before", "after", "lacking"),
    [
        ([("True", DAY)], [], [STALE]),
        ([("True", 0)], [], [STALE]),  # reported after the signal, by the machine that then went down
        ([("True", None)], [], [STALE]),
        ([("True", DAY)], [("True", 0)], []),
        ([("True", DAY)], [("True", DAY - 1)], [STALE]),
        ([("False", None)], [("True", None)], []),
        ([("True", None)], [("False", None), ("True", None)], []),
        ([("True", DAY)], [("False", 0)], ["gate gpu: Driver is False and must be True"]),
    ],
)
def test_a_gates_condition_must_have_been_reported_since_the_boot(before, after, lacking, watched):
    node = signalled(gates=[GATE])
    for status, age in before:
        node.condition("Driver", status, age)
    node.reboots(watched=watched)
    node.follows_the_platform()

    for status, age in after:
        node.condition("Driver", status, age)
        node.lacking()

    assert node.lacking() == lacking


def test_a_report_from_a_clock_that_is_ahead_is_not_fresh_for_that():
    node = signalled(gates=[GATE])
    node.condition("Driver", "True", age=-600)
    node.reboots()

    assert node.lacking() == [STALE]


def test_a_second_boot_makes_the_reports_since_the_first_old():
    node = signalled(gates=[GATE])
    node.reboots()
    node.follows_the_platform()
    node.condition("Driver", "True")
    assert node.lacking() == []

    node.reboots()

    assert node.lacking() == [STALE]


def test_a_condition_that_is_set_once_needs_no_report():
    node = signalled(gates=[GATE | {"conditions": [{"type": "Driver", "fresh": False}]}])
    node.condition("Driver", "True", age=DAY)
    node.reboots()

    assert (node.lacking(), node.run.version) == ([], 2)


MIG = {GPU: "0", "nvidia.com/mig-1g.10gb": "56"}


@pytest.mark.parametrize(
    ("earlier", "hours", "trigger", "policy", "returns_with", "missing"),
    [
        ({}, 0, "ask", {}, {GPU: "0"}, "0 and must be 8"),
        ({}, 0, "ask", {}, {GPU: "8", "cpu": "1", "hugepages-2Mi": "0"}, None),
        ({}, 0, "ask", {"same_resources": False}, MIG, None),
        ({}, 0, "ask", {"allocatable": {GPU: "4"}}, {GPU: "4"}, None),
        ({"allocatable": {GPU: "7"}}, 9, "ask", {}, {GPU: "7"}, "7 and must be 8"),  # marked unhealthy
        ({"allocatable": {GPU: "7"}, "capacity": {GPU: "7"}}, 0, "publish", {}, {GPU: "7"}, "7 and must be 8"),
        ({"allocatable": {GPU: "7"}, "capacity": {GPU: "7"}}, 9, "publish", {}, {GPU: "7"}, None),
        ({"allocatable": {GPU: "7"}, "capacity": {GPU: "7"}}, 0, "ask", {}, {GPU: "7"}, None),
        ({"allocatable": MIG, "capacity": MIG}, 0, "publish", {}, MIG, None),
    ],
)
def test_the_resources_that_it_must_offer(earlier, hours, trigger, policy, returns_with, missing):
    node = OneNode(verify=policy)
    node.patch(status={"allocatable": {"cpu": "64", "hugepages-2Mi": "1Gi"}})
    node.patch(status=earlier)
    node.now += hours * 3600
    getattr(node, trigger)()
    node.signals()
    node.reboots()

    node.patch(status={"allocatable": returns_with})

    expected = [f"allocatable {GPU} is {missing}, as when it was last healthy"] if missing else []
    assert node.lacking() == expected


def test_a_retry_still_expects_what_the_failed_run_did():
    node = signalled()
    node.reboots()
    node.patch(status={"allocatable": {GPU: "7"}, "capacity": {GPU: "7"}})
    node.fails("VerifyTimeout")

    node.command("retry")

    assert node.run.resources == {GPU: "8"}
