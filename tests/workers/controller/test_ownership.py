"""nodemend undoes only its own changes, and a run belongs to one Node."""

import json
import threading
from contextlib import suppress

import pytest

from nodemend import RefusedError
from nodemend._kube.api import ConflictError
from tests.harness.cluster import FINALIZERS, MARKED
from tests.harness.waiting import until


def blocked(engine, cluster, action="reboot", **behaviour):
    node = cluster.node(**behaviour)
    node.guarded_pod()
    run = engine.submit(node, action)
    engine.reaches(node, code="DrainBlocked")
    return node, run


def test_a_cordon_that_was_there_first_stays(engine, cluster):
    node = cluster.node(spec={"unschedulable": True})

    run = engine.submit(node).wait(45)

    assert (run.state, node.cordoned, node.marks) == ("succeeded", True, [])
    assert "still cordoned" in run.message


def test_a_cordon_that_was_there_first_outlasts_an_uncordon_at_boot(engine, cluster):
    node = cluster.node(spec={"unschedulable": True}, platform_acts_in=None)
    run = engine.submit(node)
    engine.reaches(node, code="AwaitingPlatform")

    node.uncordon()
    node.event("CordonRestored")
    node.reboot()

    assert (run.wait(45).state, node.cordoned) == ("succeeded", True)


def test_uncordoning_in_mid_drain_cancels_the_run(engine, cluster):
    node, run = blocked(engine, cluster)

    node.uncordon()
    cluster.open_budget()

    assert (run.wait(45).state, run.refresh().code) == ("cancelled", "Uncordoned")
    assert (node.cordoned, node.marks, node.signals(), cluster.evicted()) == (False, [], [], [])
    until(lambda: node.name not in cluster.places())


def test_a_cancelled_drain_is_never_counted_as_drained(engine, cluster):
    node, run = blocked(engine, cluster, "drain")

    cancelled = engine.client.cancel(node.name, reason="wrong node")

    assert (cancelled.id, cancelled.state, node.cordoned, node.marks) == (run.id, "cancelled", False, [])
    assert "wrong node" in node.event("RemediationCancelled")["note"]
    assert node.events("Drained") == []


def test_a_cancelled_drain_takes_its_deadline_off_the_pods(engine, cluster):
    node = cluster.node()
    pod = node.pod(metadata=MARKED)
    engine.submit(node)
    until(lambda: "nodemend.io/drain-deadline" in pod.get()["metadata"]["annotations"])

    engine.client.cancel(node.name)

    until(lambda: pod.get()["metadata"]["annotations"] == MARKED["annotations"])


def test_edits_that_another_controller_makes_at_the_same_moment_survive(engine, cluster):
    node, over, added = cluster.node(pods_stop_in=0.2, platform_acts_in=0.2), threading.Event(), []
    node.pod()

    def meddle():
        while not over.wait(0.01):
            found, key = node.get(), f"example.com/t{len(added)}"
            taints = [*found["spec"].get("taints", []), {"key": key, "effect": "PreferNoSchedule"}]
            metadata = {"finalizers": [*found["metadata"].get("finalizers", []), key], "labels": {key: "x"}}
            with suppress(ConflictError):
                node.patch(
                    metadata=metadata | {"resourceVersion": found["metadata"]["resourceVersion"]},
                    spec={"taints": taints},
                )
                added.append(key)

    (meddler := threading.Thread(target=meddle)).start()
    try:
        assert engine.submit(node).wait(90).state == "succeeded"
    finally:
        over.set()
        meddler.join()

    assert len(added) > 3
    assert node.finalizers == added
    assert set(added) <= {taint["key"] for taint in node.get()["spec"]["taints"]} & node.labels.keys()
    assert len(node.signals()) == 1


def test_a_node_deleted_in_mid_run_is_drained_and_detached_but_not_rebooted(engine, cluster):
    node, run = blocked(engine, cluster, volumes_detach_in=None)
    node.pod_with_volume()

    node.delete()
    assert node.finalizers == FINALIZERS
    cluster.open_budget()
    engine.reaches(node, code="VolumesAttached")
    node.behave(volumes_detach_in=0)

    assert (run.wait(45).state, run.refresh().code) == ("cancelled", "NodeDeleted")
    assert (node.get(), node.signals(), cluster.pods()) == (None, [], [])


def test_a_node_deleted_in_a_terminate_run_is_still_signalled_and_waits_for_the_answer(engine, cluster):
    node, run = blocked(engine, cluster, "terminate", platform_acts_in=None)
    node.delete()
    cluster.open_budget()
    engine.reaches(node, code="AwaitingPlatform")
    assert node.finalizers == ["nodemend.io/remediation"]

    node.annotate({"nodemend.io/ack": run.id})

    assert (run.wait(45).state, node.get()) == ("succeeded", None)
    until(lambda: node.name not in cluster.places())


def test_a_record_copied_to_another_node_is_not_that_nodes_run(engine, cluster):
    node, _ = blocked(engine, cluster)
    other = cluster.node()
    pod = other.pod()

    other.patch(metadata={"annotations": node.annotations, "labels": {"nodemend.io/state": "running"}})

    until(lambda: not other.marks)
    assert (pod.untouched, other.cordoned, engine.client.status(other.name)) == (True, False, None)


@pytest.mark.parametrize("damage", ["{not json", '{"version": 1, "id": "x", "state": "running"}', "[]"])
def test_a_corrupt_record_affects_that_node_alone_and_never_leads_to_a_signal(engine, cluster, damage):
    node, run = blocked(engine, cluster)

    node.annotate({"nodemend.io/run": damage})
    cluster.open_budget()

    assert (run.wait(45).state, run.refresh().code) == ("failed", "CorruptRecord")
    assert "release --force" in node.event("CorruptRecord")["note"]
    assert engine.submit(cluster.node()).wait(45).state == "succeeded"
    assert engine.submit(node).wait(45).state == "skipped"
    assert (node.signals(), cluster.evicted()) == ([], [])
    with pytest.raises(RefusedError, match="corrupt"):
        engine.client.release(node.name)
    assert engine.client.release(node.name, force=True).ended
    assert (node.marks, node.cordoned) == ([], True)
    until(lambda: node.name not in cluster.places())


def test_a_record_from_a_newer_release_is_left_alone(engine, cluster):
    node, newer = cluster.node(), json.dumps({"version": 99})
    node.annotate({"nodemend.io/run": newer})

    assert "newer nodemend" in engine.reaches(node, code="NewerRecord").message
    with pytest.raises(RefusedError, match="newer"):
        engine.client.release(node.name, force=True)
    assert cluster.writes("nodes") == []


def test_deleting_the_record_by_hand_takes_the_signal_and_finalizers_with_it(engine, cluster):
    node = cluster.node(platform_acts_in=None)
    run = engine.submit(node)
    engine.reaches(node, code="AwaitingPlatform")

    node.annotate({"nodemend.io/run": None})

    assert run.wait(45).code == "RecordRemoved"
    until(lambda: not node.marks)
