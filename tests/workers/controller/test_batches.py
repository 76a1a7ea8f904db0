"""Batches that meet nodes which already have a run."""

import pytest

from tests.harness.waiting import until
from tests.workers.controller.test_fleet import CLOSED


@pytest.fixture
def pause(engine):
    yield engine.client.pause
    engine.client.resume()


def queue(engine, nodes, action):
    batch = engine.client.submit_batch([node.name for node in nodes], action)
    engine.await_intake()
    return batch


def shown(engine, *nodes):
    return [(run.action, run.state) for run in (engine.client.status(node.name) for node in nodes)]


@CLOSED
def test_cancelling_a_batch_gives_each_node_back_the_run_that_it_had(engine, cluster, pause):
    held, parked, faulty, plain = nodes = [cluster.node() for _ in range(4)]
    queue(engine, [held, parked], "cordon").wait(45)
    engine.client.park(parked.name)
    engine.publish(faulty)
    pause()
    batch = queue(engine, nodes, "reboot")
    assert shown(engine, *nodes) == [("reboot", "queued")] * 4

    said = engine.cli("cancel", "--batch", batch.id, "--reason", "wrong kernel").stdout
    engine.client.resume()

    assert "wrong kernel" in engine.client.status(plain.name).message
    assert ("cancelled 1 queued run" in said, f"{parked.name}: cordon, parked" in said) == (True, True)
    engine.reaches(faulty, code="OutsideWindow")
    assert shown(engine, held, parked, plain) == [("cordon", "held"), ("cordon", "parked"), ("reboot", "cancelled")]
    assert [(node.cordoned, node.signals()) for node in nodes] == [(True, [])] * 3 + [(False, [])]


def test_cancelling_a_batch_leaves_what_a_later_request_asks_for(engine, cluster, pause):
    same, stronger = nodes = [cluster.node(), cluster.node()]
    pause()
    batch = queue(engine, nodes, "reboot")
    engine.submit(same)
    engine.submit(stronger, "terminate")

    batch.cancel()

    assert shown(engine, *nodes) == [("reboot", "queued"), ("terminate", "queued")]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_run_that_two_batches_ask_for_ends_when_both_are_cancelled(engine, cluster, pause, order):
    node = cluster.node()
    pause()
    batches = [queue(engine, [node], "reboot") for _ in order]

    states = [engine.client.batch(batches[which].id).cancel().runs[0].state for which in order]

    assert states == ["queued", "cancelled"]


@pytest.mark.parametrize("weaker_first", [True, False])
@pytest.mark.parametrize("asker", ["batch", "person", "fault"])
def test_cancelling_a_stronger_batch_leaves_only_the_weaker_action(engine, cluster, pause, asker, weaker_first):
    node = cluster.node()
    ask = {"batch": lambda node: queue(engine, [node], "reboot"), "person": engine.submit, "fault": engine.publish}
    pause()
    if weaker_first:
        ask[asker](node)
    stronger = queue(engine, [node], "terminate")
    if not weaker_first:
        ask[asker](node)

    stronger.cancel()
    engine.client.resume()

    engine.reaches(node, state="succeeded")
    assert [signal["action"] for signal in node.signals()] == ["reboot"]


@pytest.mark.parametrize("state", ["failed", "parked"])
def test_cancelling_a_batch_leaves_a_node_whose_reboot_failed_as_it_was(engine, cluster, pause, state):
    node = cluster.node(platform_acts_in=None)
    engine.submit(node, remediate={"timeout": "1s"}).wait(45)
    if state == "parked":
        engine.client.park(node.name)
    pause()

    queue(engine, [node], "terminate").cancel()
    engine.client.resume()

    until(lambda: (node.name in cluster.places()) == (state == "failed"))
    assert (shown(engine, node), node.cordoned) == ([("reboot", state)], True)


def test_a_selector_leaves_parked_nodes_out_and_names_held_ones(engine, cluster):
    held, parked = nodes = [cluster.node({"pool": "a"}) for _ in range(2)]
    queue(engine, nodes, "cordon").wait(45)
    engine.client.park(parked.name)
    assert "its cordon is held now" in engine.client.preview([held.name], "reboot")[0].why

    said = engine.cli("reboot", "-l", "pool=a", "--yes", "--wait").stderr

    assert (f"1 parked node ({parked.name})" in said, f"stronger action: {held.name}" in said) == (True, True)
    assert shown(engine, *nodes) == [("reboot", "succeeded"), ("cordon", "parked")]
