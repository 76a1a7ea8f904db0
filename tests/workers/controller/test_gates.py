import json
import time
from datetime import datetime

import pytest

from nodemend._text import rfc3339
from tests.harness.waiting import until

TAINT, ANNOTATION = "readiness.k8s.io/gpu", "nodemend.io/gate-gpu"
HOLD = "node_readiness_bootstrap_nrc_duration_seconds"
THEIRS = "readiness.k8s.io/bootstrap-completed-"
REGISTERED = {"taints": [{"key": TAINT, "value": "pending", "effect": "NoSchedule"}]}
GATES = [
    {
        "name": "gpu",
        "nodes": "gpu",
        "conditions": [{"type": "Driver"}, {"type": "Broken", "status": False}],
        "taint": {"key": TAINT},
    },
    {
        "name": "cni",
        "nodes": "cni",
        "conditions": {"type": "Cni"},
        "taint": {"key": "example.com/cni"},
        "mode": "continuous",
    },
]
pytestmark = pytest.mark.settings(gates=GATES)


def record(node):
    return json.loads(until(lambda: node.annotations.get(ANNOTATION)))


def make_ready(node):
    node.condition("Driver", "True")
    node.condition("Broken", "False")


def holds(engine, origin, part="count"):
    return engine.metrics().get((f"{HOLD}_{part}", "gpu", origin), 0)


def test_a_bootstrap_gate_taints_until_all_its_conditions_hold_and_only_once(engine, cluster):
    node, before = cluster.node({"gpu": ""}), holds(engine, "applied")

    assert (record(node)["completed"], record(node)["taint"]["key"], node.taints) == (False, TAINT, [TAINT])
    [patch] = [entry["requestObject"] for entry in cluster.writes("nodes", node.name)]
    assert ANNOTATION in patch["metadata"]["annotations"]
    assert TAINT in [taint["key"] for taint in patch["spec"]["taints"]]
    node.condition("Driver", "True")
    engine.catch_up(cluster)
    assert node.taints == [TAINT]
    node.condition("Broken", "False")
    until(lambda: not node.taints)
    node.condition("Driver", "False")
    engine.catch_up(cluster)

    assert (record(node)["completed"], node.taints) == (True, [])
    assert holds(engine, "applied") == before + 1


def test_a_continuous_gate_taints_whenever_its_conditions_fail(engine, cluster):
    node = cluster.node({"cni": ""})

    for status in (None, "True", "Unknown", "True"):
        node.condition("Cni", status)
        until(lambda: bool(node.taints) == (status != "True"))  # noqa: B023

    engine.catch_up(cluster)
    assert engine.metrics()[f"{HOLD}_count", "cni", "applied"] == 1


def test_a_taint_that_someone_lifts_early_comes_back_and_others_taints_stay(engine, cluster):
    theirs = {"key": "example.com/theirs", "value": "x", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
    node = cluster.node({"gpu": ""})
    applied = record(node)["taintAppliedAt"]

    node.patch(spec={"taints": [theirs]})

    until(lambda: TAINT in node.taints)
    assert record(node)["taintAppliedAt"] == applied
    make_ready(node)
    until(lambda: node.get()["spec"]["taints"] == [theirs])


def test_the_hold_is_observed_once_and_is_right_across_restarts(engine, cluster):
    engine.start({"gates": GATES})
    applied = cluster.node({"gpu": ""})
    began = datetime.fromisoformat(record(applied)["taintAppliedAt"]).timestamp()
    engine.stop()
    adopted, never = cluster.node({"gpu": ""}, spec=REGISTERED), cluster.node({"gpu": ""})
    created = datetime.fromisoformat(adopted.get()["metadata"]["creationTimestamp"]).timestamp()
    for node in (applied, adopted, never):
        make_ready(node)

    restarted = time.time()
    engine.restart()
    until(lambda: all(record(node)["completed"] for node in (applied, adopted, never)))
    ended = time.time()
    engine.restart()
    engine.catch_up(cluster)

    assert (holds(engine, "applied"), holds(engine, "adopted"), adopted.taints) == (1, 1, [])
    assert restarted - began <= holds(engine, "applied", "sum") <= ended - began
    assert restarted - created <= holds(engine, "adopted", "sum") <= ended - created
    assert engine.metrics()[f"{HOLD}_bucket", "3600", "gpu", "adopted"] == 1


@pytest.mark.parametrize(
    ("annotations", "completed"),
    [
        ({f"{THEIRS}gpu": "true"}, True),
        ({f"{THEIRS}4f1c": '{"rule-name":"gpu"}'}, True),
        ({f"{THEIRS}4f1c": '{"rule-name":"gpu","completed":false}'}, False),
        ({f"{THEIRS}4f1c": '{"rule-name":"cni"}'}, False),
        ({ANNOTATION: "{}"}, False),
        ({ANNOTATION: "true"}, False),
        ({ANNOTATION: '{"completed": true}'}, True),
    ],
)
def test_what_counts_as_completed(engine, cluster, annotations, completed):
    node = cluster.node()

    node.patch(metadata={"annotations": annotations, "labels": {"gpu": ""}})
    engine.catch_up(cluster)

    assert node.taints == ([] if completed else [TAINT])
    theirs = {key: value for key, value in node.annotations.items() if key.startswith(THEIRS)}
    assert theirs == {key: value for key, value in annotations.items() if key != ANNOTATION}


def test_the_taint_leaves_a_node_that_the_gate_no_longer_selects(engine, cluster):
    node = cluster.node({"gpu": ""}, spec=REGISTERED)
    assert record(node)["taintOrigin"] == "adopted"

    node.label({"gpu": None})

    until(lambda: not node.taints and not node.marks)


def test_verify_waits_for_a_gate_that_completed_long_ago(engine, cluster):
    node = cluster.node({"gpu": ""})
    make_ready(node)
    until(lambda: record(node)["completed"])
    node.condition("Driver", "False")

    run = engine.submit(node)

    assert "gate gpu: Driver is False and must be True" in engine.reaches(node, code="NodeUnhealthy").message
    node.condition("Driver", "True")
    node.condition("Broken", "False", lastHeartbeatTime=rfc3339(time.time()))
    assert run.wait(45).state == "succeeded"
