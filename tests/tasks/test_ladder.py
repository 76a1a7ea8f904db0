"""The ladder, through the real engine, against simulated BMCs whose own log is the witness."""

import json
import uuid
from base64 import b64decode
from collections import defaultdict

import pytest

from nodemend import RefusedError
from nodemend._sandbox.bmc import refusal
from tests.harness.rack import OFF_AND_ON, POWER_CYCLE, RESTART, TERMINATE
from tests.harness.waiting import until

BRIEF, FIT = {"timeout": "2s"}, {"fit": "yes"}


@pytest.fixture
def settings(rack):
    def rule(code, *steps):
        return {
            "name": code,
            "event": {"errorCode": code},
            "action": "reboot",
            "policy": {"remediate": {"steps": steps}, "verify": {"labels": FIT}},
        }

    wrong = rack.password_file.with_name("wrong-password")
    wrong.write_text("not-the-password")
    providers = {
        "bmc": rack.provider,
        "locked": rack.provider | {"password_file": str(wrong)},
        "chassis": rack.provider | {"address": rack.bmcs.url},
        "away": rack.provider | {"address": "http://127.0.0.1:1/{name}"},
        "one": rack.provider | {"address": rack.bmcs.url, "system": "{short_name}"},
    }
    rules = [
        rule("two", RESTART, POWER_CYCLE),
        rule("end", RESTART | BRIEF, TERMINATE),
        rule("locked", {"provider": "locked", "method": "restart"}, {"provider": "locked"}, TERMINATE),
    ]
    return {"providers": providers, "remediate": {"provider": "bmc"}, "rules": rules}


def results(run):
    return [step.result for step in run.steps]


def test_a_reboot_is_a_power_cycle_that_is_checked_before_the_cordon(engine, cluster, rack):
    node, bystander = rack.node(cluster), rack.node(cluster)
    pod = node.pod()

    run = engine.submit(node).wait(45)

    assert (run.state, results(run), run.pool) == ("succeeded", ["succeeded"], "default")
    assert (rack.calls(node), rack.calls(bystander), pod.get()) == (OFF_AND_ON, [], None)
    assert (node.cordoned, node.marks) == (False, [])
    assert next(entry.stage for entry in run.timeline if entry.stage) == "check"
    assert [event["reason"] for event in node.events() if event["type"] == "Warning"] == []
    assert node.event("PoweredOff")["eventTime"] <= node.event("PoweredOn")["eventTime"]


def test_a_restart_that_hangs_leads_to_a_power_cycle_and_everything_shows_it(engine, cluster, rack):
    node, before = rack.node(cluster, hung=True), engine.metrics()

    run = engine.submit(node, remediate={"steps": [RESTART | BRIEF, POWER_CYCLE]}).wait(45)

    assert (run.state, results(run)) == ("succeeded", ["timed_out", "succeeded"])
    assert rack.calls(node) == ["GracefulRestart", *OFF_AND_ON]
    assert [signal["runId"] for signal in node.signals()] == [run.id, f"{run.id}-2"]
    assert "Escalated" in [entry.code for entry in run.timeline]
    assert "step 1 of 2, restart by bmc, failed" in node.event("StepFailed")["note"]
    assert "step 2 of 2, power_cycle by bmc" in node.event("Escalated")["note"]
    key = ("nodemend_steps_total", "restart", "bmc", "timed_out")
    assert engine.metrics()[key] == before.get(key, 0) + 1
    assert "restart by bmc: timed out" in engine.cli("status", node.name).stdout
    shown = json.loads(engine.cli("status", node.name, "-o", "json").stdout)["run"]["steps"]
    assert [step["method"] for step in shown] == ["restart", "power_cycle"]


def test_each_step_has_rows_of_its_own_in_flower(engine, cluster, rack):
    node, rows = rack.node(cluster, hung=True), defaultdict(dict)

    with engine.redis.pubsub(ignore_subscribe_messages=True) as channel:
        channel.psubscribe("*celeryev/task.*")
        run = engine.submit(node, remediate={"steps": [RESTART | BRIEF, POWER_CYCLE]})

        def ends():
            while message := channel.get_message():
                body = json.loads(b64decode(json.loads(message["data"])["body"]))
                for event in body if isinstance(body, list) else [body]:
                    rows[event["uuid"]] |= event
            return [rows[f"{run.id}{name}"].get("type") for name in ("-remediate", "-2-remediate", "-2-restore")]

        until(lambda: ends() == ["task-failed", "task-succeeded", "task-succeeded"], ends)

    assert rows[f"{run.id}-2-remediate"]["args"] == f"{node.name} reboot, step 2: power_cycle by bmc"


def test_a_boot_that_comes_before_the_next_call_goes_to_verify(engine, cluster, rack):
    node = rack.node(cluster, hung=True)
    run = engine.submit(node, remediate={"steps": [RESTART | BRIEF, {"provider": "away"}]})
    engine.reaches(node, code="ProviderUnreachable")

    node.reboot()

    assert results(run.wait(45)) == ["succeeded", "not_reached"]


def test_a_provider_that_never_answers_fails_the_check_or_leads_to_the_next_step(engine, cluster, rack):
    alone, followed, away = rack.node(cluster), rack.node(cluster), {"provider": "away"} | BRIEF

    failed = engine.submit(alone, remediate={"steps": [away]})
    climbed = engine.submit(followed, remediate={"steps": [away, POWER_CYCLE]})

    assert (failed.wait(45).code, alone.cordoned) == ("CheckTimeout", False)
    assert results(climbed.wait(45)) == ["timed_out", "succeeded"]


def test_a_drain_that_joins_during_the_check_is_not_held_up_by_it(engine, cluster, rack):
    node = rack.node(cluster)
    pod = node.pod()
    engine.submit(node, remediate={"provider": "away"})
    engine.reaches(node, stage="check", code="ProviderUnreachable")

    engine.submit(node, "drain")

    engine.reaches(node, stage="remediate")
    assert (node.cordoned, pod.get()) == (True, None)


def test_a_machine_that_is_off_is_only_powered_on(engine, cluster, rack):
    node = rack.node(cluster)
    node.system.power = "Off"

    run = engine.submit(node, remediate={"steps": [RESTART, POWER_CYCLE]}).wait(45)

    assert (results(run), rack.calls(node)) == (["passed_over", "succeeded"], ["On"])


def test_a_pod_that_comes_between_two_steps_is_evicted_before_the_next(engine, cluster, rack):
    node = rack.node(cluster, hung=True)
    run = engine.submit(node, remediate={"steps": [RESTART | {"timeout": "1h"}, POWER_CYCLE]})
    engine.reaches(node, code="PlatformWorking")
    node.behave(pods_stop_in=None)
    pod = node.pod()

    node.annotate({"nodemend.io/error": f"{run.id}: given up"})

    engine.reaches(node, stage="drain", code="PodsStopping")
    assert rack.calls(node) == ["GracefulRestart"]
    node.behave(pods_stop_in=0)
    assert (results(run.wait(45)), pod.get()) == (["refused", "succeeded"], None)


def test_a_label_step_has_a_signal_id_of_its_own_and_a_platform_error_leads_on(engine, cluster, rack):
    node = rack.node(cluster, platform_acts_in=None)
    run = engine.submit(node, remediate={"steps": [{"provider": "label"}] * 2 + [POWER_CYCLE]})

    for signal_id in (run.id, f"{run.id}-2"):
        until(lambda: signal_id in [signal["runId"] for signal in node.signals()])  # noqa: B023
        node.annotate({"nodemend.io/error": f"{signal_id}: no such machine"})

    assert results(run.wait(45)) == ["refused", "refused", "succeeded"]
    assert (rack.calls(node), node.marks) == (OFF_AND_ON, [])


def test_a_machine_that_fails_verify_gets_the_next_step(engine, cluster, rack):
    node = rack.node(cluster)
    run = engine.submit(node, remediate={"steps": [RESTART, POWER_CYCLE]}, verify={"timeout": "4s", "labels": FIT})

    until(lambda: "ForceOff" in rack.calls(node))
    node.label(FIT)

    assert results(run := run.wait(45)) == ["failed_verify", "succeeded"]
    assert "label fit is missing" in run.steps[0].detail


def test_a_fresh_fault_after_the_boot_gets_the_next_step_in_the_same_run(engine, cluster, rack):
    node = rack.node(cluster)
    engine.publish(node, errorCode=["two"])
    first = engine.reaches(node, code="NodeUnhealthy")

    engine.publish(node, errorCode=["two"])
    until(lambda: "On" in rack.calls(node))
    node.label(FIT)

    run = engine.reaches(node, state="succeeded")
    assert (run.id, results(run), engine.client.faults(node.name)) == (first.id, ["failed_verify", "succeeded"], [])


def test_a_fault_whose_restart_hangs_is_terminated(engine, cluster, rack):
    node = rack.node(cluster, hung=True)

    engine.publish(node, errorCode=["end"])

    run = engine.reaches(node, state="succeeded")
    assert (run.action, results(run), node.get()) == ("terminate", ["timed_out", "succeeded"], None)
    assert (rack.calls(node), node.system.power) == (["GracefulRestart", "ForceOff"], "Off")


def test_a_persons_reboot_never_reaches_terminate(engine, cluster, rack):
    node = rack.node(cluster, hung=True)

    run = engine.submit(node, remediate={"steps": [RESTART | BRIEF, TERMINATE]}).wait(45)

    assert (run.code, results(run)) == ("RemediationTimeout", ["timed_out", "passed_over"])
    assert rack.calls(node) == ["GracefulRestart"]


def requests_for(rack, node):
    return [request for request in rack.bmcs.requests if request.path.startswith(f"/{node.name}/")]


def test_a_wrong_password_fails_planned_work_before_its_cordon_and_keeps_its_place(engine, cluster, rack):
    node = rack.node(cluster)
    pod = node.pod()

    run = engine.submit(node, remediate={"provider": "locked"}).wait(45)

    assert (run.state, run.stage, run.code) == ("failed", "check", "NoStepCanWork")
    assert (node.cordoned, node.finalizers, pod.untouched, cluster.places()) == (False, [], True, [node.name])
    assert len(requests_for(rack, node)) == 1
    assert engine.client.retry(node.name, policy={"remediate": {"provider": "bmc"}}).wait(45).state == "succeeded"


def test_a_fault_still_takes_a_node_whose_run_failed_before_its_cordon(engine, cluster, rack):
    node = rack.node(cluster)
    failed = engine.submit(node, remediate={"provider": "locked"}).wait(45)

    engine.publish(node)

    assert engine.reaches(node, state="succeeded").id != failed.id
    assert (failed.refresh().state, rack.calls(node)) == ("failed", OFF_AND_ON)


def test_a_fault_with_a_wrong_password_is_drained_tried_once_and_not_terminated(engine, cluster, rack):
    node = rack.node(cluster)
    pod = node.pod()

    engine.publish(node, errorCode=["locked"])

    run = engine.reaches(node, state="failed")
    assert (run.code, results(run), pod.get(), node.cordoned) == ("NoStepCanWork", ["passed_over"] * 3, None, True)
    assert len(requests_for(rack, node)) == 1


@pytest.mark.parametrize("fault", [False, True], ids=["planned", "for a fault"])
def test_another_machines_identity_fails_the_run_without_a_call_or_a_next_step(engine, cluster, rack, fault):
    node = rack.node(cluster)
    node.system.uuid = str(uuid.uuid4())

    if fault:
        engine.publish(node, errorCode=["two"])
    else:
        engine.submit(node, remediate={"steps": [POWER_CYCLE, {"provider": "label"}]})

    run = engine.reaches(node, state="failed")
    assert (run.code, results(run)[1], node.cordoned) == ("WrongMachine", "not_reached", fault)
    assert (rack.calls(node), node.signals()) == ([], [])


def test_a_machine_without_a_uuid_is_rebooted_with_a_warning(engine, cluster, rack):
    node = rack.node(cluster)
    node.system.uuid = "FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF"

    assert engine.submit(node).wait(45).state == "succeeded"
    assert node.event("IdentityUnverified")["type"] == "Warning"


def test_two_nodes_that_a_template_leads_to_one_machine_get_no_call(engine, cluster, rack):
    system = rack.bmcs.add(f"twin-{uuid.uuid4().hex[:6]}")
    twins = [cluster.node(name=f"{system.name}.{site}") for site in ("east", "west")]

    runs = [engine.submit(node, remediate={"provider": "one"}).wait(45) for node in twins]

    assert [run.code for run in runs] == ["WrongMachine"] * 2
    assert (twins[1].name in runs[0].message, rack.calls(system)) == (True, [])


def test_a_second_node_for_a_machine_counts_as_soon_as_it_has_registered(engine, cluster, rack):
    system = rack.bmcs.add(f"twin-{uuid.uuid4().hex[:6]}")
    east = cluster.node(name=f"{system.name}.east")
    run = engine.submit(east, remediate={"steps": [{"provider": "one", "method": "restart"}]})
    until(lambda: rack.calls(system))
    east.reboot()
    run.wait(45)

    cluster.node(name=f"{system.name}.west")

    assert engine.submit(east, remediate={"provider": "one"}).wait(45).code == "WrongMachine"
    assert rack.calls(system) == ["GracefulRestart"]


def test_a_kubelet_that_reports_its_neighbours_uuid_does_not_get_that_machine(engine, cluster, rack):
    neighbour, liar = rack.node(cluster), cluster.node()
    liar.patch_status(nodeInfo={"systemUUID": neighbour.system.uuid})

    run = engine.submit(liar, remediate={"provider": "chassis"}).wait(45)

    assert (run.code, neighbour.name in run.message, rack.calls(neighbour)) == ("WrongMachine", True, [])


@pytest.fixture
def refusing_on(rack, monkeypatch):
    """The names in it have BMCs that refuse to power on, as an iDRAC does for a while."""
    names, reset = set(), rack.bmcs.reset

    def reset_or_refuse(system, what):
        return refusal(409, "Not now.") if what == "On" and system.name in names else reset(system, what)

    monkeypatch.setattr(rack.bmcs, "reset", reset_or_refuse)
    return names


def test_an_off_owes_an_on_after_a_cancel(engine, cluster, rack, refusing_on):
    node = rack.node(cluster)
    refusing_on.add(node.name)
    run = engine.submit(node)
    until(lambda: node.system.power == "Off")

    cancelled = engine.client.cancel(node.name)
    assert (cancelled.state, "cancelled" in cancelled.message) == ("running", True)
    with pytest.raises(RefusedError, match="owed a power-on"):
        engine.client.release(node.name)
    refusing_on.clear()

    assert (run.wait(45).code, node.system.power, node.cordoned) == ("CancelledAfterSignal", "On", True)
    assert rack.calls(node) == OFF_AND_ON


def test_an_off_owes_an_on_past_the_deadline_and_after_the_nodes_deletion(engine, cluster, rack, refusing_on):
    node = rack.node(cluster)
    refusing_on.add(node.name)
    rack.never_boot.add(node.name)
    engine.submit(node, remediate=BRIEF)

    engine.reaches(node, state="running", code="PowerOnOwed")
    assert (node.event("PowerOnOwed")["type"], engine.metrics()["nodemend_power_on_owed",]) == ("Warning", 1)
    node.delete()
    refusing_on.clear()

    until(lambda: node.get() is None)
    assert node.system.power == "On"


def test_a_person_can_give_up_on_an_on_that_is_owed(engine, cluster, rack, refusing_on):
    node = rack.node(cluster)
    refusing_on.add(node.name)
    engine.submit(node)
    until(lambda: node.system.power == "Off")

    assert engine.client.release(node.name, force=True).code == "Released"
    assert (node.event("LeftOff")["type"], node.marks) == ("Warning", [])


def test_a_dry_run_shows_each_step_and_asks_no_machine(engine, cluster, rack):
    node, steps = rack.node(cluster), json.dumps([RESTART | BRIEF, {"provider": "bmc"}, TERMINATE])

    shown = engine.cli("reboot", node.name, "--dry-run", "--policy", f"remediate.steps={steps}").stdout

    for line in ("restart by bmc, within 2s", "power_cycle by bmc, within 30m", "terminate by bmc: passed over"):
        assert line in shown
    assert requests_for(rack, node) == []


@pytest.mark.parametrize(
    ("steps", "code", "words"),
    [
        ([{"provider": "bmx"}], "UnknownProvider", "did you mean bmc?"),
        ([{"provider": "label", "method": "power_cycle"}], "InvalidRequest", "away, bmc, chassis, locked and one can"),
        ([TERMINATE], "InvalidRequest", "none of them reboots"),
    ],
)
def test_a_request_for_what_no_provider_can_do_is_refused_with_the_fix(engine, cluster, rack, steps, code, words):
    run = engine.submit(rack.node(cluster), remediate={"steps": steps}).wait(45)

    assert (run.state, run.code, words in run.message) == ("skipped", code, True)


def test_the_password_is_nowhere(engine, cluster, rack):
    node = rack.node(cluster)

    assert engine.submit(node).wait(45).state == "succeeded"

    raw = engine.redis.connection_pool.connection_kwargs | {"decode_responses": False}
    stored = [type(engine.redis)(host=raw["host"], port=raw["port"]).dump(key) for key in engine.redis.scan_iter()]
    everything = repr([cluster.audit(), engine.log.read_text(), stored, engine.get("/metrics").data])
    assert node.name in everything
    assert rack.bmcs.password not in everything
