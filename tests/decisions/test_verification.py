"""`nodemend verify`: what it needs, what a pass clears, and what else can happen to its node meanwhile."""

import pytest

from nodemend._decisions import scope
from nodemend._decisions.admission import breaker
from nodemend._decisions.runs import deadlines, parking, progress
from nodemend._decisions.stages.verdicts import Done
from tests.decisions.one_node import HEALTHY
from tests.decisions.with_jobs import NodeWithJobs

TESTED = {"jobs": ["burn-in"]}
ALERT = {"agent": "alertmanager", "entitiesImpacted": [{"entityType": "alert", "entityValue": "a1"}]}
GATE = {"name": "gpu", "conditions": {"type": "Driver"}, "taint": {"key": "example.com/gpu"}}


def held(rule=None, event=None, **settings):
    """Drained for a fault, which waits for a person."""
    rules = [{"name": "rma", "event": {"errorCode": "79"}, "action": "drain"} | (rule or {})]
    one = NodeWithJobs(**{"rules": rules, "verify": TESTED} | settings)
    one.publish(**event or {})
    for _ in range(2):
        one.worker(lambda patch: progress.apply(patch, Done("done")))
    assert one.run.state == "held"
    return one


def passes(one):
    one.is_checked()
    if one.run.stage == "verify_jobs":
        one.runs_its_job(0)
    one.is_checked()


def test_a_pass_clears_the_fault_and_ends_both_runs():
    one = held()
    first = one.run.id

    assert one.command("verify") == ""
    passes(one)

    assert (one.run, one.faults, one.node.cordoned, one.outcome.verify_only) == (None, [], False, True)
    assert one.publish(ago=60) == "stale"
    assert (one.publish(), one.run.id != first) == ("opened", True)


@pytest.mark.parametrize(("parked", "unhealthy"), [(True, 0), (False, 1)])
def test_both_breakers_count_a_node_under_a_verify_alike(parked, unhealthy):
    one = held()
    if parked:
        one.command("park")

    one.command("verify")

    assert scope.unhealthy(one.node, one.run, one.faults) == unhealthy
    assert breaker.count([one.node], [], one.settings, 0).unhealthy == unhealthy


def test_a_fault_past_the_repeat_limit_is_cleared_although_a_reboot_would_not():
    one = NodeWithJobs(verify=TESTED, rules=[{"name": "dead", "event": {"errorCode": "79"}, "action": "terminate"}])
    one.publish()
    one.fails("ProviderRefused")

    one.command("verify")
    passes(one)

    assert (one.run, one.faults) == (None, [])


@pytest.mark.parametrize("force", [False, True])
def test_a_fault_that_waits_for_its_monitor_still_does(force):
    one = held({"wait_for_recovery": True})
    one.command("verify", force=force)

    assert "not yet cleared" in one.is_checked().details[0]

    one.publish(**HEALTHY)
    passes(one)
    assert one.run is None


@pytest.mark.parametrize(
    ("first", "again", "fails"),
    [
        ({}, {}, True),
        ({}, {"errorCode": ["48"]}, True),
        ({}, {"ago": 1.5}, False),  # it was on its way as the verify began
        (ALERT, ALERT | {"ago": 1.5}, True),
        ({}, {"errorCode": ["13"], "isFatal": False}, False),
    ],
)
def test_a_fault_that_is_reported_meanwhile_fails_it(first, again, fails):
    one = held(event=first)
    one.now += 60
    one.command("verify")

    one.publish(**again)

    assert (one.run.verification is None, one.node.cordoned) == (fails, True)
    assert not fails or (one.outcome.state, one.outcome.code) == ("failed", "FaultReported")


@pytest.mark.parametrize("state", ["held", "failed", "parked"])
def test_a_failure_leaves_the_run_as_it_was_with_the_new_cause(state):
    one = held()
    if state == "failed":
        one.fails()
    elif state == "parked":
        one.command("park")
    before = one.run
    one.command("verify")
    assert scope.unhealthy(one.node, one.run, one.faults) == (state != "parked")
    one.is_checked()

    one.runs_its_job(1)

    run = one.run
    assert (run.id, run.state, run.action, run.has_place, run.since) == (
        (before.id, state, "drain", before.has_place, before.since)
    )
    assert (run.code, "JobFailed" in run.message) == ("JobFailed" if state == "failed" else before.code, True)
    assert (len(one.faults), one.node.cordoned, one.outcome.state) == (1, True, "failed")


@pytest.mark.parametrize("exit_code", [1, 126, None])
def test_a_node_that_has_failed_it_is_not_returned_by_its_faults_recovery(exit_code):
    one = held()
    one.command("verify")
    one.publish(**HEALTHY)

    if exit_code:
        one.is_checked()
        one.runs_its_job(exit_code)
    else:
        one.condition("Ready", "False")
        wait = one.is_checked()
        one.worker(lambda patch: deadlines.time_out(patch, wait))
    one.reconcile()

    assert (one.run.state, one.node.cordoned, one.faults) == ("held", True, [])


def test_an_alert_that_still_fires_after_a_pass_takes_the_node_again():
    one = held(event=ALERT)
    began, one.now = one.now, one.now + 60
    one.command("verify")
    passes(one)
    one.now += 4 * 3600

    assert (one.publish(ago=one.now - began, **ALERT), one.run.action) == ("opened", "drain")


def test_a_burn_in_that_has_failed_is_not_passed_over_without_force():
    one = NodeWithJobs(verify=TESTED)
    one.publish()
    one.is_rebooted()
    one.runs_its_job(1)
    untested = {"policy": {"verify": {"jobs": []}}}

    assert "burn-in has not passed" in one.command("verify", **untested)
    assert one.command("verify", force=True, **untested) == ""
    passes(one)
    assert one.outcome.message.endswith("back in service; no Job has tested it")


@pytest.mark.parametrize("end", [lambda one: one.command("cancel"), lambda one: one.publish()])
def test_a_rule_that_spares_a_held_node_spares_it_as_its_verify_ends(end):
    """Its technician has switched it off."""
    rma = {"name": "rma", "event": {"errorCode": "79"}, "action": "drain"}
    dead = {"name": "dead", "condition": {"type": "Ready", "status": "Unknown"}, "action": "reboot"}
    one = held(rules=[rma, dead | {"nodes": "nodemend.io/state notin (parked, held)"}])
    one.condition("Ready", "Unknown")
    one.command("verify")

    end(one)
    one.reconcile()

    assert (one.run.state, one.run.action, len(one.faults)) == ("held", "drain", 1)


def test_a_node_that_the_engine_parked_counts_as_such_meanwhile():
    one = held(on_failure="park")
    one.worker(parking.park)

    one.command("verify")

    assert (one.run.state, parking.by_engine(one.run), one.run.has_place) == ("running", True, False)


def test_whatever_else_takes_the_node_finds_its_run_at_rest():
    asked, uncordoned = held(), held()
    first = asked.run.id
    for one in (asked, uncordoned):
        one.command("verify")

    asked.ask("reboot")
    uncordoned.patch(spec={"unschedulable": False})
    uncordoned.reconcile()

    assert (asked.run.id, asked.run.action, asked.run.stage, asked.outcome.state) == (
        first,
        "reboot",
        "drain",
        "cancelled",
    )
    assert (uncordoned.run, uncordoned.outcome.code, len(uncordoned.faults)) == (None, "Released", 1)


def test_a_gate_must_be_reported_again_after_a_technicians_boot_and_only_then():
    untouched, booted = nodes = [held(gates=[GATE]) for _ in range(2)]
    for one in nodes:
        one.condition("Driver", "True", age=3600)
    booted.reboots()
    for one in nodes:
        one.reconcile()
        one.command("verify")

    assert untouched.lacking() == []
    assert booted.lacking() == ["gate gpu: Driver is True, but has not been reported since the boot"]
    booted.condition("Driver", "True")
    assert booted.lacking() == []


def test_a_machine_that_is_still_booting_is_waited_for():
    dead = {"name": "dead", "condition": {"type": "Ready", "status": "Unknown"}, "action": "reboot"}
    one = NodeWithJobs(rules=[dead], verify=TESTED)
    one.ask("cordon")
    one.command("verify")

    one.condition("Ready", "Unknown")
    one.reconcile()

    assert (one.run.stage, one.run.fence, one.lacking()) == ("verify", None, ["Ready is Unknown"])


def test_todays_jobs_stand_in_for_none_or_for_ones_that_are_gone():
    one = held(verify={})
    assert "nothing would test its open fault" in one.command("verify")

    one.settings = NodeWithJobs(verify=TESTED).settings.model_copy(update={"rules": one.settings.rules})

    assert (one.command("verify"), one.run.policy.verify.jobs) == ("", ["burn-in"])


@pytest.mark.parametrize(
    ("prepare", "fields", "words"),
    [
        (lambda one: one.command("verify"), {}, "still running"),
        (lambda one: one.patch(metadata={"annotations": {"nodemend.io/hold": ""}}), {"force": True}, "remove that"),
        (lambda one: None, {"policy": {"drain": {"timeout": "1m"}}}, "only the policy under `verify`"),
        (lambda one: None, {"policy": {"verify": {"jobs": ["burnin"]}}}, "did you mean burn-in?"),
        (lambda one: None, {"policy": {"verify": {"jobs": []}}}, "--force"),
    ],
)
def test_a_refusal_changes_nothing(prepare, fields, words):
    prepare(one := held())
    before = one.run

    assert (words in one.command("verify", **fields), one.run) == (True, before)
