"""Deletion protection, and `uninstall`."""

import json

import pytest

from tests.harness.cluster import FINALIZERS, LEDGER, MARKED
from tests.harness.engine import LEASE
from tests.harness.waiting import until

GATE = {"name": "gpu", "nodes": "gated", "conditions": {"type": "DriverReady"}, "taint": {"key": "example.com/gpu"}}
pytestmark = pytest.mark.settings(protect_selector="pool=h100", ignore_labels=["spare"], gates=[GATE])


def protected(cluster, **behaviour):
    node = cluster.node({"pool": "h100"}, **behaviour)
    until(lambda: node.finalizers == FINALIZERS)
    return node


def test_a_deleted_node_is_drained_detached_and_signalled_before_it_goes(engine, cluster):
    node = protected(cluster, volumes_detach_in=None, platform_acts_in=None)
    pod = node.pod_with_volume()

    node.delete()

    run = engine.reaches(node, code="VolumesAttached", action="terminate")
    assert (pod.get(), node.signals()) == (None, [])
    node.behave(volumes_detach_in=0)
    engine.reaches(node, code="AwaitingPlatform")
    assert node.finalizers == ["nodemend.io/remediation"]
    node.label({"nodemend.io/terminate": None})
    assert (run.wait(45).state, node.get(), len(node.signals())) == ("succeeded", None, 1)
    until(lambda: node.name not in cluster.places())


def test_the_finalizers_are_back_after_a_reboot_and_do_not_hold_up_a_termination(engine, cluster):
    node = protected(cluster)

    assert engine.submit(node).wait(45).state == "succeeded"
    assert sorted(node.finalizers) == sorted(FINALIZERS)
    assert engine.submit(node, "terminate").wait(45).state == "succeeded"
    assert [signal["action"] for signal in node.signals()] == ["reboot", "terminate"]


@pytest.mark.parametrize("code", ["PodsStopping", "AwaitingPlatform", "Drained"])
def test_a_deletion_in_the_middle_of_another_run_ends_in_a_termination(engine, cluster, code):
    node = protected(cluster, pods_stop_in=None if code == "PodsStopping" else 0, platform_acts_in=None)
    node.pod()
    engine.submit(node, "drain" if code == "Drained" else "reboot")
    engine.reaches(node, code=code)

    node.delete()
    engine.reaches(node, action="terminate")
    node.behave(pods_stop_in=0, platform_acts_in=0)

    engine.reaches(node, state="succeeded", action="terminate")
    assert node.signals()[-1]["action"] == "terminate"


@pytest.mark.parametrize("way_out", ["retry", "release"])
def test_the_finalizers_of_a_failed_deletion_stay_until_retry_or_release(engine, cluster, way_out):
    node = protected(cluster, platform_acts_in=None)
    node.delete()
    run = engine.reaches(node, code="AwaitingPlatform")
    node.annotate({"nodemend.io/error": f"{run.id}: no quota"})
    assert (run.wait(45).state, node.finalizers) == ("failed", ["nodemend.io/remediation"])
    node.behave(platform_acts_in=0)

    getattr(engine.client, way_out)(node.name)

    until(lambda: node.get() is None)
    assert len(node.signals()) == (2 if way_out == "retry" else 1)


@pytest.mark.settings(protect_selector="pool=h100", budget={"max_concurrent": 0})
def test_cancelling_a_deletion_that_has_no_place_parks_it(engine, cluster):
    node = protected(cluster)
    node.delete()
    engine.reaches(node, code="BudgetFull")

    assert engine.client.cancel(node.name).state == "parked"
    assert (node.finalizers, cluster.places()) == (FINALIZERS, [])


def test_neither_cancel_nor_uncordon_lets_an_undrained_node_go(engine, cluster):
    node = protected(cluster)
    pod = node.guarded_pod()
    node.delete()
    engine.reaches(node, code="DrainBlocked")

    node.uncordon()
    node.event("CordonRestored")

    assert engine.client.cancel(node.name).state == "held"
    assert (node.finalizers, pod.untouched) == (FINALIZERS, True)


@pytest.mark.parametrize("labels", [{"pool": "cpu"}, {"spare": ""}])
def test_the_finalizers_leave_a_node_that_stops_matching_or_is_ignored(engine, cluster, labels):
    node = protected(cluster)

    node.label(labels)

    until(lambda: not node.marks and "nodemend.io/memory" not in node.annotations)


def test_an_ignore_label_ends_the_protection_of_a_node_that_is_being_drained(engine, cluster):
    node = protected(cluster)
    node.guarded_pod()
    node.delete()
    run = engine.reaches(node, code="DrainBlocked")

    node.label({"spare": ""})

    assert (run.wait(45).state, node.signals()) == ("cancelled", [])
    until(lambda: node.get() is None)


def test_uninstall_lifts_a_gate_taint_that_no_engine_has_adopted(engine, cluster):
    engine.stop()
    node = cluster.node({"gated": ""}, spec={"taints": [{"key": "example.com/gpu", "effect": "NoSchedule"}]})

    assert engine.cli("uninstall", "--yes", "--config", engine.config).returncode == 0
    assert node.taints == []


def test_uninstall_frees_every_node_with_the_engine_and_redis_down(engine, cluster):
    idle, deleted = protected(cluster), protected(cluster, pods_stop_in=None)
    signalled, draining, faulty, corrupt = (cluster.node(platform_acts_in=None) for _ in range(4))
    gated = cluster.node({"gated": ""}, spec={"taints": [{"key": "example.com/theirs", "effect": "NoSchedule"}]})
    idle.patch(metadata={"finalizers": [*FINALIZERS, "example.com/theirs"]})
    deleted.pod()
    deleted.delete()
    pod = draining.pod(metadata=MARKED)
    for node in (signalled, draining, corrupt):
        engine.submit(node)
    engine.publish(faulty, recommendedAction="CONTACT_SUPPORT")
    codes = {signalled: "AwaitingPlatform", corrupt: "AwaitingPlatform", draining: "DrainBlocked", faulty: "Drained"}
    for node, code in codes.items():
        engine.reaches(node, code=code)
    until(lambda: "example.com/gpu" in gated.taints)
    running = engine.cli("uninstall", "--yes")
    assert (running.returncode, "stop the engine first" in running.stderr) == (1, True)
    engine.tampered = True
    for child in (engine.controller, engine.worker, engine.sandbox.redis):
        child.kill()
    corrupt.annotate({"nodemend.io/run": "{"})

    try:
        unasked, marks = engine.cli("uninstall", stdin=""), signalled.marks
        first, second = engine.cli("uninstall", "--yes"), engine.cli("uninstall", "-o", "json")
    finally:
        engine.lose_redis()

    assert (unasked.returncode, "pass --yes" in unasked.stderr, bool(marks)) == (2, True, True)
    assert "remove taints: example.com/gpu:NoSchedule" in unasked.stdout
    assert (first.returncode, second.returncode, json.loads(second.stdout)["nodes"]) == (0, 0, [])
    assert deleted.get() is None
    for node in (idle, gated, *codes):
        assert (node.marks, "nodemend.io/memory" in node.annotations, node.cordoned) == ([], False, node in codes)
        assert (f"`kubectl uncordon {node.name}`" in first.stdout) == (node in codes)
    assert (idle.finalizers, gated.taints) == (["example.com/theirs"], ["example.com/theirs"])
    assert pod.get()["metadata"]["annotations"] == MARKED["annotations"]
    assert (cluster.objects.get(LEDGER), cluster.objects.get(LEASE)) == (None, None)
