"""Joining, upgrading and steering runs."""

import pytest

from nodemend import RefusedError
from tests.harness.cluster import FINALIZERS
from tests.harness.waiting import until


def failed(engine, cluster):
    node = cluster.node()
    node.guarded_pod()
    run = engine.submit(node, drain={"timeout": "2s"}).wait(45)
    assert run.state == "failed"
    return node, run


def uncordons(cluster):
    patches = [entry["requestObject"] for entry in cluster.writes("nodes", verb="patch")]
    return sum(patch["spec"].get("unschedulable", True) is None for patch in patches)


@pytest.mark.parametrize(("action", "evicts"), [("cordon", False), ("drain", True)])
def test_cordon_and_drain_hold_the_node_until_it_is_released(engine, cluster, action, evicts):
    node = cluster.node()
    pod = node.pod()

    run = engine.submit(node, action).wait(45)

    assert (run.state, node.cordoned, node.finalizers, pod.untouched) == ("held", True, [], not evicts)
    assert node.labels["nodemend.io/state"] == "held"
    assert ("nodemend.io/stage" in node.labels) == evicts
    assert engine.client.release(node.name).code == "Released"
    assert (node.cordoned, node.marks, node.signals()) == (False, [], [])


def test_a_second_request_joins_the_run_and_the_earlier_deadline_wins(engine, cluster):
    node = cluster.node()
    node.guarded_pod()
    first = engine.submit(node, drain={"timeout": "2d"})
    late = engine.reaches(node, code="DrainBlocked").deadline

    second = engine.submit(node, drain={"timeout": "1h"})
    earlier = until(lambda: (run := second.refresh()).id == first.id and run).deadline
    third = engine.submit(node, "drain", drain={"timeout": "3d"})

    assert (late - earlier).days == 1
    assert until(lambda: (run := third.refresh()).id == first.id and run).deadline == earlier
    cluster.open_budget()
    assert {run.wait(45).state for run in (first, second, third)} == {"succeeded"}
    assert len(node.signals()) == 1


def test_many_requests_all_find_their_run(engine, cluster):
    node = cluster.node(pods_stop_in=None)
    node.pod()
    runs = [engine.submit(node) for _ in range(50)]
    until(lambda: {run.refresh().id for run in runs} == {runs[0].id})

    node.behave(pods_stop_in=0)

    assert {run.wait(45).state for run in runs} == {"succeeded"}
    assert len(node.signals()) == 1


def test_a_stronger_action_upgrades_a_running_run(engine, cluster):
    node = cluster.node()
    node.guarded_pod()
    run = engine.submit(node)
    engine.reaches(node, code="DrainBlocked")

    engine.submit(node, "terminate")
    engine.reaches(node, action="terminate", id=run.id)
    cluster.open_budget()

    assert run.wait(45).state == "succeeded"
    assert [signal["action"] for signal in node.signals()] == ["terminate"]


def test_a_stronger_action_upgrades_a_held_run_and_puts_the_finalizers_back(engine, cluster):
    node = cluster.node(pods_stop_in=None)
    node.pod()
    held = engine.submit(node, "cordon").wait(45)

    run = engine.submit(node)

    engine.reaches(node, code="PodsStopping", id=held.id, action="reboot")
    assert node.finalizers == FINALIZERS
    node.behave(pods_stop_in=0)
    assert (run.wait(45).state, node.cordoned, uncordons(cluster)) == ("succeeded", False, 1)


@pytest.mark.parametrize("reboots", [True, False])
def test_after_the_signal_a_stronger_action_follows_as_a_new_run(engine, cluster, reboots):
    node = cluster.node(platform_acts_in=None)
    reboot = engine.submit(node)
    engine.reaches(node, code="AwaitingPlatform")
    terminate = engine.submit(node, "terminate")
    until(lambda: terminate.refresh().code == "Following")
    assert engine.client.status(node.name).id == reboot.id

    if not reboots:
        node.annotate({"nodemend.io/error": f"{reboot.id}: no power"})
        engine.reaches(node, id=terminate.id, code="AwaitingPlatform")
    node.behave(platform_acts_in=0)

    assert (reboot.wait(45).state, terminate.wait(45).state) == ("succeeded" if reboots else "failed", "succeeded")
    assert [(s["runId"], s["action"]) for s in node.signals()] == [(reboot.id, "reboot"), (terminate.id, "terminate")]
    assert uncordons(cluster) == 0


def test_the_same_action_does_not_restart_a_failed_run(engine, cluster):
    node, run = failed(engine, cluster)
    cluster.open_budget()

    again = engine.submit(node).wait(45)

    assert (again.id, again.state, node.signals()) == (run.id, "failed", [])


def test_retry_is_a_new_run_with_the_same_cordon_and_place(engine, cluster):
    node, old = failed(engine, cluster)
    cluster.open_budget()

    new = engine.client.retry(node.name)

    assert new.id != old.id
    assert (new.wait(45).state, node.cordoned, uncordons(cluster)) == ("succeeded", False, 1)
    assert (old.refresh().state, old.refresh().code, bool(old.refresh().ended)) == ("failed", "DrainTimeout", True)


def test_a_parked_node_stays_cordoned_and_leaves_the_budget(engine, cluster):
    node, _ = failed(engine, cluster)

    parked = engine.client.park(node.name, reason="RMA 4711")

    assert (parked.state, node.cordoned, node.labels["nodemend.io/state"]) == ("parked", True, "parked")
    assert "RMA 4711" in parked.message
    until(lambda: node.name not in cluster.places())
    cluster.open_budget()
    assert engine.submit(node, "terminate").wait(45).state == "succeeded"


@pytest.mark.parametrize("state", ["held", "failed", "parked"])
def test_uncordoning_a_resting_node_releases_it(engine, cluster, state):
    if state == "held":
        engine.submit(node := cluster.node(), "drain").wait(45)
    else:
        node, _ = failed(engine, cluster)
    if state == "parked":
        engine.client.park(node.name)

    node.uncordon()

    engine.reaches(node, code="Released")
    assert node.marks == []
    until(lambda: node.name not in cluster.places())


def test_cancel_after_the_signal_withdraws_the_label_and_holds_the_node(engine, cluster):
    node = cluster.node(platform_acts_in=None)
    engine.submit(node)
    engine.reaches(node, code="AwaitingPlatform")

    run = engine.client.cancel(node.name)

    assert (run.state, run.code, node.cordoned, node.finalizers) == ("held", "CancelledAfterSignal", True, [])
    assert not {"nodemend.io/reboot", "nodemend.io/signal"} & set(node.marks)
    assert engine.client.release(node.name).state == "cancelled"


def test_the_hold_annotation_keeps_a_rebooted_node_cordoned(engine, cluster):
    node = cluster.node()
    node.annotate({"nodemend.io/hold": ""})

    run = engine.submit(node).wait(45)

    assert (run.state, run.code, node.cordoned, len(node.signals())) == ("held", "HoldAnnotation", True, 1)
    assert engine.submit(node).wait(45).id != run.id
    assert len(node.signals()) == 2
    engine.client.release(node.name)
    assert (node.cordoned, node.marks) == (False, ["nodemend.io/hold"])


def test_commands_that_do_not_fit_the_state_are_refused_with_the_cause(engine, cluster):
    node, client = cluster.node(), engine.client
    node.guarded_pod()
    with pytest.raises(RefusedError, match="no run to cancel"):
        client.cancel(node.name)
    with pytest.raises(RefusedError, match="no such node"):
        client.release("nowhere")
    engine.submit(node)
    for command in (client.retry, client.park, client.release):
        with pytest.raises(RefusedError, match="still running"):
            command(node.name)
    assert node.finalizers == FINALIZERS


def test_an_unknown_node_is_skipped(engine):
    run = engine.client.submit("nowhere", "reboot").wait(45)

    assert (run.state, run.code) == ("skipped", "NodeNotFound")
    assert run.message == "nowhere: reboot skipped: the cluster has no such node"


def test_live_runs_keep_their_policy_and_keys_when_the_settings_change(engine, cluster):
    nodes = [cluster.node({"pool": "a"}, pods_stop_in=None) for _ in range(2)]
    for node in nodes:
        node.pod()
    runs = [engine.submit(node) for node in nodes]
    for node in nodes:
        engine.reaches(node, code="PodsStopping")

    engine.restart(
        {
            "label": {"reboot": {"key": "example.com/new"}},
            "verify": {"labels": {"never": "there"}},
            "budget": {"max_concurrent": 0},
            "node_selector": "pool=b",
        }
    )
    for node in nodes:
        node.behave(pods_stop_in=0)

    assert [run.wait(45).state for run in runs] == ["succeeded"] * 2


def test_an_upgrade_does_not_inherit_an_earlier_requests_excuses(engine, cluster):
    node = cluster.node()
    pod = node.guarded_pod()
    assert engine.submit(node, "drain", drain={"timeout": "1s", "on_timeout": "continue"}).wait(45).state == "held"

    engine.submit(node, drain={"timeout": "3d"})

    run = engine.reaches(node, action="reboot", code="DrainBlocked")
    assert ((run.deadline - run.created).days, pod.untouched, node.signals()) == (3, True, [])


def test_a_request_on_a_failed_run_gives_the_retry_its_policy(engine, cluster):
    node, old = failed(engine, cluster)
    engine.submit(node, drain={"timeout": "3d"}).wait(45)

    assert (engine.client.retry(node.name).deadline - old.created).days == 3
