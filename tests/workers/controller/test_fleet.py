"""Admission across a fleet: groups, priorities, quarantine, the breaker, windows and pause."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.harness.engine import xid
from tests.harness.waiting import until

HEALTHY = {"isFatal": False, "isHealthy": True}
ZONES = pytest.mark.settings(budget={"max_concurrent": 3, "per_label": {"zone": 1}})
ONE = pytest.mark.settings(budget={"max_concurrent": "10%", "max_quarantined": 1})
BREAKER = pytest.mark.settings(budget={"max_concurrent": 2, "max_unhealthy": "30%", "max_quarantined": 10})
LATER = (datetime.now(UTC) + timedelta(days=3)).strftime("%a")
CLOSED = pytest.mark.settings(
    windows=[{"days": LATER, "start": "12:00", "end": "13:00", "timezone": "Europe/Berlin"}],
    rules=[{"name": "urgent", "event": {"errorCode": "48"}, "action": "reboot", "ignore_windows": True}],
)


def most_out_at_once(cluster, nodes):
    """By the audit log: the most of these nodes that were cordoned at one time."""
    out, most = set(), 0
    for write in sorted(cluster.writes("nodes", verb="patch"), key=lambda entry: entry["requestReceivedTimestamp"]):
        name, spec = write["objectRef"]["name"], write["requestObject"]["spec"]
        if name in {node.name for node in nodes} and "unschedulable" in spec:
            (out.add if spec["unschedulable"] else out.discard)(name)
            most = max(most, len(out))
    return most


@ZONES
def test_a_full_zone_does_not_hold_up_other_zones(engine, cluster):
    first, second, other = (cluster.node({"zone": zone}) for zone in "aab")
    bare = [cluster.node(), cluster.node()]
    for node in (first, second, bare[0], bare[1]):
        engine.submit(node, "drain")

    assert engine.submit(other).wait(45).state == "succeeded"

    assert f"1 node with zone=a at a time, now {first.name} (held)" in engine.reaches(second, code="GroupFull").message
    assert "without the label zone" in engine.reaches(bare[1], code="GroupFull").message
    engine.client.release(first.name)
    engine.reaches(second, state="held")


@ZONES
def test_a_terminated_node_still_counts_in_its_zone(engine, cluster):
    gone, same = cluster.node({"zone": "a"}), cluster.node({"zone": "a"})
    engine.submit(gone, "terminate").wait(45)

    engine.submit(same)

    assert "not yet replaced" in engine.reaches(same, code="GroupFull").message


@ZONES
def test_a_pool_is_rolled_within_every_budget(engine, cluster):
    zones = {zone: [cluster.node({"pool": "h100", "zone": zone}) for _ in range(4)] for zone in "abcde"}
    nodes, bystander = [node for zone in zones.values() for node in zone], cluster.node({"pool": "cpu"})
    engine.catch_up(cluster)

    unasked = engine.cli("reboot", "-l", "pool=h100", stdin="")
    assert (unasked.returncode, "Reboot 20 nodes" in unasked.stderr, engine.client.runs()) == (2, True, [])
    result = engine.cli("reboot", "-l", "pool=h100", "--wait", "--yes")

    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "20 succeeded")
    assert [len(node.signals()) for node in (*nodes, bystander)] == [1] * 20 + [0]
    assert most_out_at_once(cluster, nodes) == 3
    assert {most_out_at_once(cluster, zone) for zone in zones.values()} == {1}


@ZONES
def test_failed_nodes_stop_a_roll_and_one_command_cancels_what_is_left(engine, cluster):
    nodes = [cluster.node({"pool": "h100", "zone": str(number)}) for number in range(6)]
    engine.catch_up(cluster)
    bad_kernel = {"verify": {"labels": {"kernel": "good"}, "timeout": "1s"}}

    batch = engine.client.submit_batch(engine.client.select("pool=h100"), "reboot", policy=bad_kernel)

    until(lambda: batch.refresh().counts == {"failed": 3, "queued": 3})
    until(lambda: all("after a `retry`" in run.message for run in batch.refresh().runs if run.under_way))
    assert "cancelled 3 queued runs" in engine.cli("cancel", "--batch", batch.id).stdout
    assert batch.wait(45).counts == {"failed": 3, "cancelled": 3}
    assert sum(len(node.signals()) for node in nodes) == 3
    assert len(json.loads(engine.cli("release", "-l", "pool=h100", "-o", "json").stdout)) == 3
    assert not any(node.cordoned for node in nodes)


def test_a_selector_that_matches_nothing_is_refused(engine):
    result = engine.cli("reboot", "-l", "pool=none", "--yes")

    assert (result.returncode, result.stderr) == (2, "nodemend: selector: no node matches pool=none\n")


@ONE
def test_ten_percent_of_three_nodes_is_one(engine, cluster):
    nodes = [cluster.node() for _ in range(3)]

    assert engine.client.submit_batch([node.name for node in nodes], "reboot").wait(45).counts == {"succeeded": 3}
    assert most_out_at_once(cluster, nodes) == 1


@ONE
def test_faults_go_before_planned_work_and_are_quarantined_up_to_the_limit(engine, cluster):
    holder, planned, first, second = (cluster.node() for _ in range(4))
    engine.submit(holder, "drain").wait(45)
    last = engine.submit(planned)
    pod = first.pod()
    for node in (first, second):
        engine.publish(node)

    assert [node.cordoned for node in (planned, first, second)] == [False, True, False]
    assert (engine.client.status(first.name).state, pod.untouched, first.finalizers) == ("queued", True, [])
    assert engine.client.fleet().quarantined == 1
    engine.client.release(holder.name)
    assert last.wait(45).state == "succeeded"
    order = sorted((planned, first, second), key=lambda node: node.event("RebootRequested")["eventTime"])
    assert (order, first.cordoned) == ([first, second, planned], False)


@ONE
def test_a_recovery_lifts_the_quarantine(engine, cluster):
    holder, faulty = cluster.node(), cluster.node()
    engine.submit(holder, "drain").wait(45)
    engine.publish(faulty)
    assert faulty.event("Quarantined")

    engine.publish(faulty, **HEALTHY)

    assert (faulty.cordoned, faulty.marks) == (False, [])


@ONE
def test_terminated_nodes_that_are_not_replaced_keep_their_places(engine, cluster):
    nodes = [cluster.node() for _ in range(3)]

    batch = engine.client.submit_batch([node.name for node in nodes], "terminate")

    until(lambda: list(engine.client.fleet().places.values()) == ["terminated"])
    engine.restart()
    until(lambda: batch.refresh().counts == {"succeeded": 1, "queued": 2})
    assert sum(bool(node.get()) for node in nodes) == 2


@BREAKER
def test_a_bad_detector_trips_the_breaker_and_its_closing_brings_no_stampede(engine, cluster):
    early, asked, *rest = nodes = [cluster.node(platform_acts_in=None) for _ in range(10)]
    engine.publish(early)
    running = engine.reaches(early, code="AwaitingPlatform")

    engine.client.publish([xid(node.name) for node in nodes])

    assert "10 of 10 nodes are unhealthy" in engine.reaches(asked, code="BreakerOpen").message
    until(lambda: engine.metrics()["nodemend_breaker_open",] == 1)  # admission counts faults before they are written
    until(lambda: "OPEN" in engine.cli("status").stdout)
    for node in nodes:
        node.behave(platform_acts_in=0)
    assert running.wait(45).state == "succeeded"
    assert engine.submit(asked).wait(45).state == "succeeded", "a person passes the breaker"
    assert most_out_at_once(cluster, rest) == 0

    engine.client.publish([xid(node.name, **HEALTHY) for node in rest[3:]])

    for node in rest[:3]:
        engine.reaches(node, state="succeeded")
    assert [len(node.signals()) for node in rest] == [1] * 3 + [0] * 5


@BREAKER
def test_nodes_that_are_not_ready_count_toward_the_breaker_unless_they_are_parked(engine, cluster):
    down, faulty, _ = (cluster.node() for _ in range(3))
    cluster.machines.report(down.name, "Unknown")
    engine.submit(down, "cordon").wait(45)
    engine.publish(faulty)
    assert engine.client.status(faulty.name).code == "BreakerOpen"

    engine.client.park(down.name)

    engine.reaches(faulty, state="succeeded")


@CLOSED
def test_outside_the_windows_only_people_and_rules_that_ignore_them_start_a_drain(engine, cluster):
    faulty, urgent, asked, patient = (cluster.node() for _ in range(4))

    engine.publish(faulty)
    engine.publish(urgent, errorCode="48")
    engine.client.submit(patient.name, "reboot", in_window=True)

    assert engine.submit(asked).wait(45).state == engine.reaches(urgent, state="succeeded").state
    for node in (faulty, patient):
        assert f"the next opens {LATER} 12:00 Europe/Berlin" in engine.reaches(node, code="OutsideWindow").message
    assert (faulty.cordoned, patient.cordoned) == (True, False)
    engine.restart({"windows": [{"days": "mon-sun"}]})
    for node in (faulty, patient):
        engine.reaches(node, state="succeeded")


def test_a_pause_holds_everything_new_and_survives_the_loss_of_redis_and_the_controller(engine, cluster):
    started, asked, faulty = cluster.node(platform_acts_in=None), cluster.node(), cluster.node()
    running = engine.submit(started)
    engine.reaches(started, code="AwaitingPlatform")
    engine.tampered = True

    assert engine.cli("pause", "--reason", "network work").returncode == 0
    engine.stop()
    engine.lose_redis()
    engine.restart()
    run = engine.submit(asked)
    engine.publish(faulty)
    started.reboot()

    assert running.wait(45).state == "succeeded"
    assert "(network work); starts after `nodemend resume`" in engine.reaches(asked, code="Paused").message
    assert (asked.cordoned, faulty.cordoned) == (False, False)
    engine.client.resume()
    assert run.wait(45).state == "succeeded"
    engine.reaches(faulty, state="succeeded")


@pytest.mark.settings(budget={"max_concurrent": 0})
def test_a_budget_of_0_is_valid_and_status_says_that_it_admits_nothing(engine, cluster):
    engine.submit(node := cluster.node())

    assert "admits nothing" in engine.reaches(node, code="BudgetFull").message
    assert "a budget of 0 admits nothing" in engine.cli("status").stdout
    assert "Raise that limit" in engine.cli("status", node.name).stdout
