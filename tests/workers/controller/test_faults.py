"""Runs that health events and conditions start."""

import json
import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from nodemend import Entity, HealthEvent, OverloadedError, RefusedError
from nodemend._store import faults, intake
from tests.harness.engine import xid
from tests.harness.waiting import until

RULES = [
    {"name": "noise", "event": {"errorCode": 13}, "action": "ignore"},
    {"name": "dead-board", "event": {"checkName": "SysLogs*", "errorCode": ["48"]}, "action": "terminate"},
    {"name": "brackets", "event": {"checkName": "Xid[79]"}, "action": "ignore"},
    {"name": "hot", "event": {"checkName": "Thermal"}, "nodes": "pool=h100", "action": "cordon"},
    {"name": "proof", "event": {"errorCode": "95"}, "action": "reboot", "wait_for_recovery": True},
    {"name": "forgetful", "event": {"errorCode": "94"}, "action": "reboot", "cancel_on_recovery": False},
    {"name": "urgent", "event": {"errorCode": "119"}, "action": "reboot", "policy": {"drain": {"timeout": "1s"}}},
    {"name": "deadlock", "condition": {"type": "KernelDeadlock", "status": True}, "action": "reboot"},
    {
        "name": "brutal",
        "event": {"errorCode": "120"},
        "action": "terminate",
        "policy": {"drain": {"on_timeout": "force"}},
    },
    {"name": "sticky", "event": {"errorCode": "121"}, "action": "cordon", "cancel_on_recovery": False},
    {"name": "slow", "condition": {"type": "Slow", "for": "2s"}, "action": "cordon"},
    {"name": "maintenance", "condition": {"type": "MaintenanceScheduled"}, "action": "terminate", "planned": True},
    {
        "name": "dead",
        "condition": {"type": "Ready", "status": [False, "Unknown"]},
        "nodes": "watched",
        "action": "terminate",
    },
]
SETTINGS = {"rules": RULES, "ignore_labels": "nodeset=nfs, spare", "repeats": {"limit": 2}}
pytestmark = pytest.mark.settings(**SETTINGS)
HEALTHY = {"isFatal": False, "isHealthy": True, "errorCode": [], "entitiesImpacted": []}


def stamp(seconds=0):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def blocked(engine, cluster, **fields):
    node = cluster.node()
    node.guarded_pod()
    engine.publish(node, **fields)
    return node, engine.reaches(node, code="DrainBlocked")


def test_a_fatal_event_reboots_the_node_once_however_often_it_is_repeated(engine, cluster):
    node = cluster.node(platform_acts_in=None)
    event = HealthEvent(
        node_name=node.name,
        agent="monitor",
        check_name="XID",
        is_fatal=True,
        error_code=["79"],
        entities_impacted=[Entity("GPU", "3")],
        recommended_action="COMPONENT_RESET",
    )
    assert engine.client.publish(event) == 1
    run = engine.reaches(node, code="AwaitingPlatform")
    [first], writes = engine.client.faults(node.name), len(cluster.writes("nodes"))

    engine.client.publish([event] * 100)
    engine.await_intake()

    [again] = engine.client.faults(node.name)
    assert (again.what, again.since, len(cluster.writes("nodes"))) == ("XID 79 on GPU 3", first.since, writes)
    assert again.last_seen > first.last_seen
    node.reboot()
    assert (run.wait(45).state, run.requested_by, run.reason) == ("succeeded", "monitor", "XID 79 on GPU 3")
    assert (len(node.signals()), node.marks, engine.client.faults(node.name)) == (1, [], [])


@pytest.mark.parametrize(
    ("fields", "labels", "action", "effect"),
    [
        ({"recommendedAction": "REPLACE_VM"}, {}, "drain", "opened"),
        ({"recommendedAction": 15}, {}, "reboot", "opened"),
        ({"errorCode": "48"}, {}, "terminate", "opened"),
        ({"errorCode": ["48", "13"]}, {}, None, "ignored"),
        ({"checkName": "Xid[79]"}, {}, None, "ignored"),
        ({"checkName": "Xid7"}, {}, "reboot", "opened"),
        ({"isFatal": False}, {}, None, "noted"),
        ({"processingStrategy": "STORE_ONLY", "errorCode": "48"}, {}, None, "noted"),
        ({"isFatal": False, "checkName": "Thermal"}, {"pool": "h100"}, "cordon", "opened"),
        ({"isFatal": False, "checkName": "Thermal"}, {"pool": "cpu"}, None, "noted"),
        ({"generatedTimestamp": "2020-01-01T00:00:00Z"}, {}, None, "stale"),
        ({"generatedTimestamp": "2999-01-01T00:00:00Z"}, {}, "reboot", "opened"),
    ],
)
def test_the_first_rule_or_else_the_recommendation_gives_the_action(engine, cluster, fields, labels, action, effect):
    node = cluster.node(labels, platform_acts_in=None)

    engine.publish(node, **fields)

    assert getattr(engine.client.status(node.name), "action", None) == action
    assert bool(node.marks) == bool(action)
    [(entry, at)] = faults.history(engine.redis, node.name)
    assert (entry.effect, at <= time.time()) == (effect, True)


def test_a_rules_policy_applies_to_its_runs(engine, cluster):
    node = cluster.node()
    node.guarded_pod()

    engine.publish(node, errorCode="119")

    assert engine.reaches(node, code="DrainTimeout").requested_by == "rule urgent"


def test_old_events_replayed_after_a_restart_leave_a_repaired_node_alone(engine, cluster):
    rebooted, recovered = cluster.node(), cluster.node()
    old = [xid(rebooted.name, generatedTimestamp=stamp())]
    old += [xid(recovered.name, generatedTimestamp=stamp(), recommendedAction="CONTACT_SUPPORT")]
    engine.client.publish(old)
    engine.reaches(rebooted, state="succeeded")
    engine.publish(recovered, **HEALTHY)
    engine.stop()
    engine.lose_redis()
    engine.restart()

    engine.client.publish(old)
    engine.await_intake()

    assert (len(rebooted.signals()), rebooted.marks, recovered.marks) == (1, [], [])


def test_a_late_recovery_does_not_clear_a_newer_fault(engine, cluster):
    node, run = blocked(engine, cluster)
    between = stamp()
    engine.publish(node)

    engine.publish(node, **HEALTHY, generatedTimestamp=between)

    assert (run.refresh().state, len(engine.client.faults(node.name))) == ("running", 1)


def test_an_event_is_not_dated_before_it_was_sent(stopped):
    """By so much as the rest of a millisecond: a recovery from that gap would clear the newer fault."""
    sent = []
    for _ in range(20):
        sent.append(time.time())
        stopped.client.publish(xid("gpu-7"))

    accepted = [
        intake.decode(*entry).at for entry in intake.in_order(dict(stopped.redis.xread({intake.stream(1): 0})), 0)
    ]

    assert all(before <= at for before, at in zip(sent, accepted, strict=True))


def test_a_recovery_clears_the_faults_that_it_matches_and_the_last_one_cancels_the_run(engine, cluster):
    gpus = [{"entityType": "GPU", "entityValue": number} for number in (0, 1)]
    node, run = blocked(engine, cluster, entitiesImpacted=gpus)

    engine.publish(node, **HEALTHY | {"entitiesImpacted": gpus[:1]})
    engine.publish(node, **HEALTHY | {"checkName": "Other"})
    engine.publish(node, **HEALTHY | {"errorCode": "31"})
    assert (run.refresh().state, len(engine.client.faults(node.name))) == ("running", 1)
    engine.publish(node, **HEALTHY)

    assert (run.refresh().state, run.refresh().code, node.cordoned, node.marks) == ("cancelled", "Recovered", False, [])


def test_a_recovery_releases_a_held_node_which_a_person_can_release_only_by_force(engine, cluster):
    node = cluster.node()
    engine.publish(node, recommendedAction="CONTACT_SUPPORT")
    engine.reaches(node, state="held")
    with pytest.raises(RefusedError, match="open fault SysLogsXIDError 79"):
        engine.client.release(node.name)

    engine.publish(node, **HEALTHY)

    assert (node.cordoned, node.marks) == (False, [])


@pytest.mark.parametrize("why", ["a person asked too", "the rule says so"])
def test_a_recovery_does_not_cancel_if(engine, cluster, why):
    node, run = blocked(engine, cluster, errorCode="94" if "rule" in why else "79")
    if "person" in why:
        engine.submit(node)

    engine.publish(node, **HEALTHY)
    cluster.open_budget()

    assert (run.wait(45).state, len(node.signals())) == ("succeeded", 1)


def test_a_worse_fault_in_mid_run_gets_the_stronger_action(engine, cluster):
    node, run = blocked(engine, cluster)

    engine.publish(node, errorCode="48")
    cluster.open_budget()

    assert run.wait(45).state == "succeeded"
    assert [signal["action"] for signal in node.signals()] == ["terminate"]


def test_a_worse_fault_after_the_signal_follows_the_reboot(engine, cluster):
    node = cluster.node(platform_acts_in=None)
    engine.publish(node)
    engine.reaches(node, code="AwaitingPlatform")

    engine.publish(node, errorCode="48")
    node.behave(platform_acts_in=0)

    engine.reaches(node, action="terminate", state="succeeded")
    assert [signal["action"] for signal in node.signals()] == ["reboot", "terminate"]


def test_a_node_is_not_terminated_for_a_fault_that_has_cleared(engine, cluster):
    node, run = blocked(engine, cluster)
    engine.publish(node, errorCode="48")

    engine.publish(node, **HEALTHY | {"errorCode": "48"})
    cluster.open_budget()

    assert run.wait(45).state == "succeeded"
    assert [signal["action"] for signal in node.signals()] == ["reboot"]


def test_with_wait_for_recovery_verify_needs_a_healthy_event(engine, cluster):
    node = cluster.node()
    engine.publish(node, errorCode="95")
    assert "not yet cleared: SysLogsXIDError 95" in engine.reaches(node, code="NodeUnhealthy").message

    engine.publish(node, **HEALTHY)

    engine.reaches(node, state="succeeded")


def test_a_fault_that_returns_in_verify_starts_the_next_run_until_repeats_ends_the_loop(engine, cluster):
    node, runs = cluster.node(), []
    for _ in range(2):
        engine.publish(node, errorCode="95")
        runs.append(engine.reaches(node, code="NodeUnhealthy"))

    engine.publish(node, errorCode="95")

    held = engine.reaches(node, state="held", action="drain")
    assert "after 2 automatic reboots within 1d" in held.reason
    assert [run.refresh().code for run in runs] == ["FaultAfterReboot"] * 2
    assert (len(node.signals()), node.event("RepeatLimitReached")["type"]) == (2, "Warning")


def test_repeats_ends_the_loop_of_a_fault_that_returns_after_every_reboot_but_spares_a_persons(engine, cluster):
    node = cluster.node()
    for _ in range(3):
        engine.publish(node)
        run = engine.client.status(node.name).wait(45)

    assert (run.action, run.state, len(node.signals())) == ("drain", "held", 2)
    assert engine.submit(node).wait(45).state == "succeeded"


def test_an_uncordon_is_a_warning_and_the_next_fatal_event_takes_the_node_again(engine, cluster):
    node, run = blocked(engine, cluster)

    node.uncordon()
    assert (run.wait(45).state, node.event("Uncordoned")["type"]) == ("cancelled", "Warning")
    engine.publish(node)

    assert (node.cordoned, engine.client.faults(node.name)[0].dismissed) == (True, False)


def test_a_fault_that_a_person_overruled_starts_nothing_until_it_clears_and_returns(engine, cluster):
    node, run = blocked(engine, cluster)

    engine.client.cancel(node.name)
    assert run.wait(45).state == "cancelled"
    engine.publish(node)

    assert (node.cordoned, engine.client.faults(node.name)[0].dismissed) == (False, True)
    engine.publish(node, **HEALTHY)
    engine.publish(node)
    assert node.cordoned


@pytest.mark.parametrize("state", ["failed", "parked"])
def test_a_worse_fault_restarts_no_node_that_waits_for_a_person(engine, cluster, state):
    node = cluster.node()
    node.guarded_pod()
    engine.submit(node, drain={"timeout": "1s"}).wait(45)
    if state == "parked":
        engine.client.park(node.name)

    engine.publish(node, errorCode="48")

    assert engine.client.status(node.name).state == state
    assert engine.client.retry(node.name).action == "terminate"


def test_an_event_for_a_node_that_does_not_exist_is_skipped_and_not_retried(engine, cluster):
    engine.client.publish([xid("nowhere")] * 3)
    engine.await_intake()

    assert (engine.client.status("nowhere").state, engine.client.status("nowhere").code) == ("skipped", "NodeNotFound")
    engine.catch_up(cluster)
    assert [entry["verb"] for entry in cluster.audit() if entry["objectRef"].get("name") == "nowhere"] == ["get"]


def test_a_new_node_under_the_old_name_inherits_no_run_fault_or_history(engine, cluster):
    old = cluster.node()
    for _ in range(3):
        engine.publish(old)
        engine.client.status(old.name).wait(45)
    old.remove()
    new = cluster.node(name=old.name)
    engine.catch_up(cluster)

    assert (engine.client.faults(new.name), faults.history(engine.redis, new.name), new.cordoned) == ([], [], False)
    assert engine.client.status(new.name) is None
    engine.publish(new)
    assert engine.client.status(new.name).wait(45).action == "reboot"


def test_one_nodes_flood_neither_holds_up_another_nor_grows_without_bound(engine, cluster):
    noisy, quiet = cluster.node(pods_stop_in=None), cluster.node()
    noisy.pod()
    engine.stop()

    def flood():
        for batch in range(1000):
            engine.client.publish([xid(noisy.name, errorCode=f"e{batch}-{n}") for n in range(1000)])

    with pytest.raises(OverloadedError, match=f"backlog of events for {noisy.name}"):
        flood()
    engine.client.publish(xid(quiet.name))
    backlog_at_cordon = []

    def observe():
        until(lambda: engine.client.status(quiet.name))
        backlog_at_cordon.append(engine.redis.xlen("nodemend:v1:intake"))

    waiting = engine.redis.xlen("nodemend:v1:intake")
    (observer := threading.Thread(target=observe)).start()
    engine.restart()
    observer.join()
    engine.await_intake()

    assert backlog_at_cordon[0] > waiting / 4, "the quiet node was last in the stream, and did not wait its turn"
    assert len(json.loads(noisy.annotations["nodemend.io/faults"])["open"]) == 128
    assert len(faults.history(engine.redis, noisy.name)) == 50
    assert not engine.redis.exists("nodemend:v1:backlog")
    with pytest.raises(OverloadedError, match="128 open faults"):
        engine.client.publish(xid(noisy.name, errorCode="new"))
    engine.publish(noisy, errorCode="e0-0")
    engine.publish(noisy, **HEALTHY)
    assert noisy.marks == []


def test_a_poison_entry_is_set_aside_and_counted_and_blocks_nothing(engine, cluster):
    node = cluster.node()
    for fields in (
        {"input": "{"},
        {"other": "field"},
        {"input": '{"kind":"request","id":"x","node":"../a","action":"x"}'},
    ):
        engine.redis.xadd("nodemend:v1:intake", fields)

    engine.publish(node)

    engine.reaches(node, state="succeeded")
    assert engine.redis.xlen("nodemend:v1:poison") == engine.metrics()["nodemend_intake_poison_total",] == 3


def test_a_condition_that_is_true_at_start_counts_and_verify_waits_for_it_to_clear(engine, cluster):
    engine.stop()
    node = cluster.node()
    node.condition("KernelDeadlock", "True", reason="DockerHung")

    engine.restart()

    run = engine.reaches(node, code="NodeUnhealthy")
    assert "not yet cleared: KernelDeadlock=True (DockerHung)" in run.message
    node.condition("KernelDeadlock", "False")
    assert (run.wait(45).state, len(node.signals())) == ("succeeded", 1)
    until(lambda: not node.marks)


def test_a_condition_that_turns_unknown_has_not_recovered(engine, cluster):
    node = cluster.node()
    node.guarded_pod()
    node.condition("KernelDeadlock", "True")
    run = engine.reaches(node, code="DrainBlocked")

    node.condition("KernelDeadlock", "Unknown")
    engine.catch_up(cluster)
    assert run.refresh().state == "running"

    node.condition("KernelDeadlock", "False")
    assert run.wait(45).code == "Recovered"


def test_a_condition_must_last_as_long_as_its_rule_says(engine, cluster):
    lasting, brief = cluster.node(), cluster.node()
    began = datetime.now(UTC)
    brief.condition("Slow", "True")
    brief.condition("Slow", "False")
    lasting.condition("Slow", "True")

    assert engine.reaches(lasting, state="held").created - began >= timedelta(seconds=2)
    assert engine.client.status(brief.name) is None


def test_the_outage_of_our_own_reboot_is_no_fault(engine, cluster):
    node = cluster.node({"watched": ""}, platform_acts_in=None)
    run = engine.submit(node)
    engine.reaches(node, code="AwaitingPlatform")

    cluster.machines.report(node.name, "Unknown")
    node.reboot(ready="False")
    engine.reaches(node, code="NodeUnhealthy")
    cluster.machines.report(node.name, "True")

    assert (run.wait(45).state, [signal["action"] for signal in node.signals()]) == ("succeeded", ["reboot"])


def announce_maintenance(node):
    """As operators do it with curl: this replaces the list, so Ready goes too."""
    node.patch_status(conditions=[{"type": "MaintenanceScheduled", "status": "True"}])


def test_maintenance_starts_the_rules_action(engine, cluster):
    node = cluster.node({"nodeset": "worker"})

    announce_maintenance(node)

    assert engine.reaches(node, state="succeeded").requested_by == "rule maintenance"
    assert node.get() is None


@pytest.mark.parametrize("labels", [{"nodeset": "nfs"}, {"spare": "yes"}])
def test_maintenance_leaves_an_ignored_node_alone_and_says_so_once(engine, cluster, labels):
    node, [label] = cluster.node(labels), ["=".join(pair) for pair in labels.items()]

    announce_maintenance(node)
    run = engine.reaches(node, state="skipped")
    node.event("RemediationSkipped")
    for beat in range(3):
        node.annotate({"heartbeat": str(beat)})
    engine.catch_up(cluster)

    assert run.message == f"{node.name}: terminate skipped: it has the label {label}, which ignore_labels matches"
    assert [event["note"] for event in node.events()] == [f"Ignored: {run.message}"]
    assert engine.log.read_text().count(run.message) == 1
    assert label in " ".join(engine.cli("status", node.name).stdout.split())
    assert cluster.writes("nodes", node.name) == []


def test_ignore_labels_hold_for_events_and_people_unless_forced(engine, cluster):
    node = cluster.node({"nodeset": "nfs"})

    engine.publish(node)
    assert engine.client.status(node.name).code == "Ignored"
    assert "--force" in engine.submit(node).wait(45).message
    assert cluster.writes("nodes", node.name) == []

    assert engine.cli("reboot", node.name, "--force", "--wait").returncode == 0


def test_a_node_that_gains_an_ignore_label_has_its_automatic_run_cancelled(engine, cluster):
    node, run = blocked(engine, cluster)
    asked = cluster.node()
    asked.pod("db-2", {"labels": {"app": "db"}})
    cluster.objects.patch(f"{cluster.budgets_path}/db", {"spec": {"minAvailable": 2}})
    persons = engine.submit(asked)
    engine.reaches(asked, state="running")

    for one in (node, asked):
        one.label({"nodeset": "nfs"})
    cluster.open_budget()

    assert (run.wait(45).code, node.cordoned, node.marks, node.signals()) == ("Ignored", False, [], [])
    assert persons.wait(45).state == "succeeded"


@pytest.mark.parametrize("asker", ["a person", "a binding fault"])
def test_a_cordon_that_stays_asked_for_does_not_keep_a_cleared_termination_alive(engine, cluster, asker):
    node = cluster.node()
    node.guarded_pod()
    engine.submit(node, "cordon") if asker == "a person" else engine.publish(node, errorCode="121")
    node.condition("MaintenanceScheduled", "True")
    engine.reaches(node, action="terminate", code="DrainBlocked")

    node.condition("MaintenanceScheduled", "False")

    engine.reaches(node, action="cordon", state="held")
    assert (node.cordoned, node.finalizers, node.signals()) == (True, [], [])
    assert node.event("ActionLowered")


def test_a_persons_cordon_does_not_take_a_termination_past_an_ignore_label(engine, cluster):
    node = cluster.node()
    node.guarded_pod()
    engine.submit(node, "cordon")
    node.condition("MaintenanceScheduled", "True")
    engine.reaches(node, action="terminate", code="DrainBlocked")

    node.label({"nodeset": "nfs"})
    cluster.open_budget()

    engine.reaches(node, action="cordon", state="held")
    assert node.signals() == []


def test_an_automatic_reboot_leaves_a_persons_cordon_in_place(engine, cluster):
    node = cluster.node()
    engine.submit(node, "cordon").wait(45)

    engine.publish(node)

    engine.reaches(node, code="HeldForPerson")
    assert (node.cordoned, len(node.signals())) == (True, 1)


def test_a_lowered_run_loses_the_policy_of_the_fault_that_cleared(engine, cluster):
    node, _ = blocked(engine, cluster)
    engine.publish(node, errorCode="120")

    engine.publish(node, **HEALTHY | {"errorCode": "120"})

    assert json.loads(node.annotations["nodemend.io/run"])["policy"]["drain"]["on_timeout"] == "fail"


def test_a_condition_at_the_repeats_limit_is_escalated_once(engine, cluster):
    node = cluster.node()
    for _ in range(2):
        engine.publish(node)
        engine.client.status(node.name).wait(45)

    node.condition("KernelDeadlock", "True")

    engine.reaches(node, action="drain", state="held")
    version = node.get()["metadata"]["resourceVersion"]
    engine.catch_up(cluster)
    assert [
        w for w in cluster.writes("nodes", node.name) if w["requestObject"]["metadata"]["resourceVersion"] == version
    ] == []


def test_a_follow_up_that_is_called_off_neither_reboots_again_nor_frees_an_unverified_node(engine, cluster):
    node = cluster.node()
    engine.publish(node, errorCode="95")
    engine.reaches(node, code="NodeUnhealthy")
    node.pod(metadata={"annotations": {"nodemend.io/do-not-disrupt": "true"}})
    node.condition("MaintenanceScheduled", "True")
    engine.reaches(node, action="terminate", code="DrainBlocked")

    node.condition("MaintenanceScheduled", "False")

    assert "did not release it" in engine.reaches(node, action="cordon", state="held").message
    engine.publish(node, **HEALTHY)
    assert (node.cordoned, len(node.signals())) == (True, 1)


def test_a_recovery_that_overtakes_its_fault_still_counts(engine, cluster):
    node = cluster.node()
    until(lambda: not node.get()["spec"].get("taints"))
    earlier = stamp()
    engine.publish(node, **HEALTHY)

    engine.publish(node, generatedTimestamp=earlier)

    assert node.marks == []


def test_the_outage_after_a_cancelled_signal_is_no_fault(engine, cluster):
    node = cluster.node({"watched": ""}, platform_acts_in=None)
    engine.submit(node)
    engine.reaches(node, code="AwaitingPlatform")
    held = engine.client.cancel(node.name)

    cluster.machines.report(node.name, "Unknown")
    engine.catch_up(cluster)

    assert engine.client.status(node.name) == held
