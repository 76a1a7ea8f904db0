"""Pools, with their policy, budget and windows; and `on_failure: park`."""

import json
from datetime import UTC, datetime

import pytest

from tests.harness.cluster import MARKED
from tests.harness.waiting import until

NOT_TODAY = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"][(datetime.now(UTC).weekday() + 3) % 7]
FAILS = {"remediate": {"timeout": "1s"}}
POOLS = [
    {"name": "h100", "nodes": "pool=h100", "budget": {"max_concurrent": "50%", "max_unhealthy": 2}},
    {"name": "weekly", "nodes": "pool=weekly", "windows": [{"days": NOT_TODAY}]},
    {"name": "parks", "nodes": "pool=parks", "policy": FAILS | {"on_failure": "park"}},
]
RULES = [
    {"name": "drains", "event": {"errorCode": "drain"}, "action": "drain"},
    {"name": "upgrade", "event": {"errorCode": "upgrade"}, "action": "reboot", "planned": True},
]

pytestmark = pytest.mark.settings(pools=POOLS, rules=RULES, budget={"max_parked": 2})


def pool(engine, name):
    return next(one for one in engine.client.fleet().pools if one.name == name)


def test_a_pools_budget_is_a_share_of_the_pool_and_holds_up_no_other(engine, cluster):
    ours = [cluster.node({"pool": "h100"}, platform_acts_in=None) for _ in range(4)]
    others = [cluster.node() for _ in range(4)]
    until(lambda: pool(engine, "h100").managed == 4)

    runs = [engine.submit(node) for node in ours]

    assert "the pool h100 allows 2 nodes" in engine.reaches(ours[3], code="PoolFull").message
    assert engine.submit(others[0]).wait(45).pool == "default"
    assert "h100: 4 nodes, 2 of 2 places in use" in engine.cli("status").stdout
    assert engine.metrics()["nodemend_pool_budget_used", "h100"] == 2
    ours[0].label({"pool": "moved"})  # its run keeps its pool, and its place there
    engine.catch_up(cluster)
    assert [run.refresh().state for run in runs] == ["running", "running", "queued", "queued"]
    for node in ours:
        node.behave(platform_acts_in=0)
    assert [(done.state, done.pool) for done in (run.wait(45) for run in runs)] == [("succeeded", "h100")] * 4


def test_a_pools_breaker_stops_its_own_faults_alone(engine, cluster):
    *dead, sick = (cluster.node({"pool": "h100"}) for _ in range(3))
    other = cluster.node()
    for node in dead:
        node.condition("Ready", "False")
    until(lambda: pool(engine, "h100").unhealthy == 2)

    engine.publish(sick)
    engine.publish(other)

    assert "breaker of the pool h100" in engine.reaches(sick, code="BreakerOpen").message
    engine.reaches(other, state="succeeded")
    assert (sick.cordoned, engine.client.fleet().breaker_open) == (False, False)
    dead[0].condition("Ready", "True")
    engine.reaches(sick, state="succeeded")


def test_a_pools_windows_stand_in_place_of_the_fleets(engine, cluster):
    waits, goes = cluster.node({"pool": "weekly"}), cluster.node()

    engine.publish(waits)
    engine.publish(goes)

    assert "for the pool weekly" in engine.reaches(waits, code="OutsideWindow").message
    engine.reaches(goes, state="succeeded")
    shown = json.loads(engine.cli("status", "-o", "json").stdout)["fleet"]["pools"]
    assert [one["name"] for one in shown if one["window_opens"]] == ["weekly"]


def broken(cluster):
    return cluster.node({"pool": "parks"}, platform_acts_in=None)


def test_failed_runs_park_their_nodes_up_to_max_parked(engine, cluster):
    nodes = [broken(cluster) for _ in range(3)]

    for node in nodes[:2]:
        engine.publish(node)
        parked = engine.reaches(node, state="parked")
    engine.publish(nodes[2])

    assert "after RemediationTimeout" in parked.message
    assert "has not picked up" in parked.message
    engine.reaches(nodes[2], state="failed")
    until(lambda: cluster.places() == [nodes[2].name])
    assert "2 by the engine, 2 allowed" in engine.cli("status").stdout
    assert engine.client.release(nodes[0].name, force=True).state == "failed"
    engine.reaches(nodes[2], state="parked")
    until(lambda: not cluster.places())


def test_planned_work_and_a_failed_drain_never_park(engine, cluster):
    in_batch, planned, undrained = (broken(cluster) for _ in range(3))
    undrained.pod(metadata=MARKED)

    engine.client.submit_batch([in_batch.name], "reboot")
    engine.publish(planned, errorCode=["upgrade"])
    engine.submit(undrained, drain={"timeout": "1s"})

    for node in (in_batch, planned, undrained):
        engine.reaches(node, state="failed")
    engine.catch_up(cluster)
    assert [node.labels["nodemend.io/state"] for node in (in_batch, planned, undrained)] == ["failed"] * 3
    assert len(cluster.places()) == 3


def test_a_faults_drained_node_is_parked_and_still_returns_when_the_fault_clears(engine, cluster):
    node = broken(cluster)
    engine.publish(node, errorCode=["drain"])
    engine.reaches(node, state="parked")
    until(lambda: not cluster.places())

    engine.publish(node, isHealthy=True, isFatal=False, errorCode=[], entitiesImpacted=[])

    assert (engine.reaches(node, code="Recovered").state, node.cordoned) == ("succeeded", False)
