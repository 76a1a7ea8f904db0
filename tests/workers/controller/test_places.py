"""A place is freed only when its node is back in service or replaced, or a person says so."""

import pytest

from tests.harness.waiting import await_next_second, until

pytestmark = pytest.mark.settings(budget={"max_concurrent": 2, "replacement_timeout": "0s"})


def test_a_roll_whose_machines_never_come_back_stops_at_the_budget(engine, cluster):
    nodes = [cluster.node(platform_acts_in=None) for _ in range(5)]
    await_next_second()
    batch = engine.client.submit_batch([node.name for node in nodes], "reboot")
    engine.reaches(nodes[0], code="AwaitingPlatform")
    engine.reaches(nodes[1], code="AwaitingPlatform")

    nodes[0].delete()  # as the cloud controller does
    until(lambda: engine.client.fleet().places.get(nodes[0].name) == "lost")
    engine.stop()
    engine.lose_redis()
    nodes[1].remove()
    engine.restart()

    lost = f"{nodes[0].name} (lost)", f"{nodes[1].name} (lost)"
    until(lambda: all(one in getattr(engine.client.status(nodes[4].name), "message", "") for one in lost))
    assert [node.event("NodeLost")["type"] for node in nodes[:2]] == ["Warning"] * 2
    assert [(run.state, run.code) for run in engine.client.refresh(batch.runs[1:2])] == [("failed", "NodeDeleted")]
    assert [node.cordoned for node in nodes[2:]] == [False] * 3
    assert ("lost" in engine.cli("status").stdout, engine.metrics()["nodemend_budget_lost",]) == (True, 2)

    assert f"`nodemend release {nodes[0].name}` frees" in engine.cli("status", nodes[0].name, "-o", "json").stdout
    assert "its place in the budget was freed" in engine.client.release(nodes[0].name).message
    engine.reaches(nodes[2], code="AwaitingPlatform")
    cluster.node(name=nodes[1].name)
    engine.reaches(nodes[3], code="AwaitingPlatform")
    assert engine.client.status(nodes[4].name).state == "queued"


def test_a_node_whose_record_is_removed_keeps_its_place_until_it_is_uncordoned(engine, cluster):
    nodes = [cluster.node() for _ in range(3)]
    for node in nodes[:2]:
        engine.submit(node, "drain").wait(45)
    waiting = engine.submit(nodes[2], "cordon")

    nodes[0].annotate({"nodemend.io/run": None})

    assert "record was removed" in nodes[0].event("NodeLost")["note"]
    until(lambda: f"{nodes[0].name} (lost)" in waiting.refresh().message)
    nodes[0].uncordon()
    assert waiting.wait(45).state == "held"
