"""Faults and people's commands, end to end. tests/decisions/test_faults.py has the variants."""

import json
import shlex

import pytest

from nodemend import InvalidInputError
from tests.harness.publishers import ALERTS, alert, post, webhook
from tests.harness.waiting import until

HUNG = {"name": "hung", "condition": {"type": "Hung"}, "action": "reboot"}
ALERT = {"name": "lost", "event": {"agent": "alertmanager", "errorCode": 79}, "action": "cordon"}
SETTINGS = {"rules": [HUNG, ALERT], "repeats": {"limit": 1}}
pytestmark = pytest.mark.settings(**SETTINGS)


def test_a_deleted_rule_no_longer_reboots_the_nodes_that_it_had_taken(engine, cluster):
    node = cluster.node()
    node.guarded_pod()
    node.condition("Hung", "True")
    run = engine.reaches(node, code="DrainBlocked")
    engine.stop()
    cluster.open_budget()

    engine.restart({})

    assert (run.wait(45).code, node.signals(), node.cordoned, node.marks) == ("RuleChanged", [], False, [])


def test_a_fault_that_joins_a_planned_reboot_evicts_the_pod_that_it_was_waiting_for(engine, cluster):
    node = cluster.node()
    node.pod(metadata={"labels": {"kind": "job"}})
    run = engine.submit(node, drain={"timeout": "3d", "wait_for": [{"selector": "kind=job"}]})
    engine.reaches(node, code="DrainBlocked")

    engine.publish(node)

    assert (run.wait(45).state, len(node.signals())) == ("succeeded", 1)


def test_a_longer_timeout_on_a_running_drain_is_said_to_have_no_effect_and_extend_has_one(engine, cluster):
    node = cluster.node()
    node.guarded_pod()
    run = engine.submit(node)
    deadline = engine.reaches(node, code="DrainBlocked").deadline

    joined = engine.cli("reboot", node.name, "--policy", "drain.timeout=6h")
    extended = engine.cli("extend", node.name, "6h")
    engine.client.extend(node.name, 60)

    assert f"keeps its own drain.timeout; `nodemend extend {node.name} DURATION`" in joined.stderr
    assert (extended.returncode, round((run.refresh().deadline - deadline).total_seconds())) == (0, 6 * 3600 + 60)
    assert "drain extended by 6h, to " in extended.stdout
    assert engine.cli("extend", node.name, "6").returncode == 2
    with pytest.raises(InvalidInputError, match="longer than 0s"):
        engine.client.extend(node.name, 0)


def test_the_advice_for_a_node_at_its_repeat_limit_works(engine, cluster):
    node = cluster.node()
    engine.publish(node)
    engine.reaches(node, state="succeeded")
    engine.publish(node)
    held = engine.reaches(node, state="held")

    advice = json.loads(engine.cli("status", node.name, "-o", "json").stdout)["next_step"]

    command = advice.split("`")[1]
    assert command in held.message
    assert (engine.cli(*shlex.split(command)[1:]).returncode, node.cordoned) == (0, False)


def test_an_alert_finds_its_node_by_another_name_or_is_named(engine, cluster):
    name = cluster.namespace
    full, short = cluster.node(name=f"{name}-a.example.com"), cluster.node(name=f"{name}-b")
    twins = [cluster.node(name=f"{name}-c.{site}") for site in ("one", "two")]
    engine.catch_up(cluster)
    hosts = [f"{name}-a", f"{name}-B.example.com:9400", f"{name}-c", f"{name}-d"]
    before = engine.metrics()["nodemend_alerts_without_node_total",]

    alerts = [alert("GpuXid", Hostname=host, gpu="3", UUID="GPU-5e1f", err_code="79") for host in hosts]
    assert post(engine.port, ALERTS, webhook(*alerts)).status == 202

    for node in (full, short):
        assert engine.reaches(node, state="held").reason == "GpuXid 79 on GPU 3, GPU_UUID GPU-5e1f"
    until(lambda: {f"events for {host}" for host in hosts[2:]} <= engine.client.fleet().set_aside.keys())
    assert all(twin.name in engine.client.fleet().set_aside[f"events for {name}-c"] for twin in twins)
    assert all(f"{name}-d" in text for text in (engine.log.read_text(), engine.cli("status").stdout))
    assert engine.metrics()["nodemend_alerts_without_node_total",] == before + 2
    engine.tampered = True  # the notes stay for an hour


def test_requests_that_join_a_held_run_leave_a_bounded_trace(engine, cluster):
    node, joined = cluster.node(), engine.redis.hlen("nodemend:v1:joined")
    run = engine.submit(node, "cordon").wait(45)

    requests = [engine.submit(node, "cordon") for _ in range(200)]
    engine.await_intake()

    assert (requests[-1].refresh().id, engine.redis.hlen("nodemend:v1:joined")) == (run.id, joined + 128)
    engine.client.accepted.clear()  # the Node has room for the latest only
