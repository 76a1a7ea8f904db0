"""Fencing, through the real engine and Kubernetes' own controllers, against simulated BMCs."""

import json
import time
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from nodemend._sandbox.bmc import refusal
from tests.harness.cluster import OUT_OF_SERVICE
from tests.harness.rack import OFF_AND_ON, POWER_CYCLE, RESTART, TERMINATE
from tests.harness.waiting import until

BRIEF, QUICK_DRAIN = {"timeout": "3s"}, {"stuck_after": "0s"}
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
RULE = {"name": "dead", "nodes": "watched", "condition": {"type": "Ready", "status": "Unknown"}, "action": "reboot"}


@pytest.fixture
def settings(rack):
    return fence_settings(rack)


def fence_settings(rack):
    providers = {"bmc": rack.provider, "away": rack.provider | {"address": "http://127.0.0.1:1/{name}"}}
    return {"providers": providers, "remediate": {"provider": "bmc"}, "rules": [RULE]}


def taint_writes(node):
    """When the engine added or removed the taint, with whether the Node had it afterwards."""
    changes, had = [], False
    for write in node.cluster.writes("nodes", node.name, verb="patch"):
        has = any(taint["key"] == OUT_OF_SERVICE for taint in write["responseObject"]["spec"].get("taints", []))
        if has != had:
            changes.append((datetime.fromisoformat(write["requestReceivedTimestamp"]).timestamp(), had := has))
    return changes


def reasons(node):
    return [event["reason"] for event in node.events()]


def test_a_dead_node_is_powered_off_freed_powered_on_and_returned(engine, cluster, rack, dead):
    before, node = engine.metrics(), dead({"watched": "yes"})

    run = engine.reaches(node, state="succeeded")

    assert (rack.calls(node), node.database.get(), node.attachments()) == (OFF_AND_ON, None, [])
    assert (node.cordoned, node.out_of_service, node.marks, cluster.evicted(), run.fence) == (False, [], [], [], None)
    stages = list(dict.fromkeys(entry.stage for entry in run.timeline if entry.stage))
    assert (stages[0], {"check", "drain", "detach_volumes"} & set(stages)) == ("fence", set())
    (_, added), (lifted, still) = taint_writes(node)
    assert (added, still, run.ended.timestamp() - lifted > 4) == (True, False, True)
    node.event("RemediationSucceeded")
    told = ["FenceStarted", "Fenced", "PodsFreed", "TaintLifted", "RemediationSucceeded"]
    assert [reason for reason in reasons(node) if reason in told] == told
    for key in (("nodemend_fences_total", "freed"), ("nodemend_stage_duration_seconds_count", "done", "fence")):
        assert engine.metrics()[key] == before[key] + 1


def test_a_machine_that_is_only_powering_off_is_no_proof(engine, rack, dead):
    node = dead()
    node.system.power = "PoweringOff"

    run = engine.submit(node)

    until(lambda: "does not report it yet" in run.refresh().message, lambda: run.refresh().message)
    assert (node.out_of_service, bool(node.database.get())) == ([], True)
    node.system.power = "Off"
    assert run.wait(45).state == "succeeded"


def test_a_machine_that_is_off_already_gets_our_own_off_too(engine, rack, dead, monkeypatch):
    node, reset = dead(), rack._reset
    node.system.power = "Off"

    def refuse(system, what):
        reset(system, what)
        return refusal(409, "The server is already powered OFF.")

    monkeypatch.setattr(rack, "_reset", lambda system, what: (refuse if what == "ForceOff" else reset)(system, what))

    assert (engine.submit(node).wait(45).state, rack.calls(node)) == ("succeeded", OFF_AND_ON)
    assert node.events("Fenced")


def test_pods_that_tolerate_the_taint_stay_and_a_finalizer_holds_nothing_up(engine, cluster, rack):
    node = rack.node(cluster)
    tolerant, guarded = node.pod_with_volume("kept", **TOLERANT), node.guarded_pod()
    held = node.pod_with_volume("held", {"finalizers": ["example.com/keep"]})
    node.die()
    [preview] = engine.client.preview([node.name], "reboot")

    run = engine.submit(node).wait(45)

    assert (run.state, tolerant.untouched, guarded.get(), len(node.attachments())) == ("succeeded", True, None, 1)
    assert (held.get()["status"]["phase"], held.untouched) == ("Failed", False)
    fates = {pod.name: pod.fate for pod in preview.pods}
    assert preview.fences
    assert fates == {tolerant.full_name: "stay", guarded.full_name: "evict", held.full_name: "evict"}
    cluster.objects.patch(held.path, {"metadata": {"finalizers": None}})


def test_a_fence_uses_up_its_step_and_those_before_it(engine, rack, dead):
    node = dead()
    steps = [{"provider": "label"}, {"provider": "away"}, RESTART, POWER_CYCLE]

    run = engine.submit(node, remediate={"steps": steps}).wait(45)

    assert [step.result for step in run.steps] == ["passed_over", "passed_over", "succeeded", "not_reached"]
    assert (run.steps[2].method, rack.calls(node)) == ("power_cycle", OFF_AND_ON)


def test_a_terminate_run_goes_on_to_its_termination(engine, rack, dead):
    node = dead()

    run = engine.submit(node, "terminate", remediate={"steps": [TERMINATE]}).wait(45)

    assert (run.state, rack.calls(node), node.get(), node.database.get()) == ("succeeded", ["ForceOff"], None, None)


@pytest.mark.parametrize("policy", [{"fence": {"enabled": False}}, {"remediate": {"provider": "label"}}])
def test_without_the_setting_or_a_provider_that_proves_off_it_is_drained(engine, dead, policy):
    node = dead()

    run = engine.submit(node, drain=QUICK_DRAIN, **policy).wait(45)

    assert (run.state, taint_writes(node), node.events("FenceStarted")) == ("succeeded", [], [])


def test_without_proof_there_is_no_taint_and_the_run_goes_on_to_its_drain(engine, dead):
    node, before = dead(), engine.metrics()

    engine.submit(node, fence=BRIEF, remediate={"provider": "away"})

    engine.reaches(node, stage="drain", code="PodsStopping")
    assert (taint_writes(node), bool(node.database.get())) == ([], True)
    assert "add `--confirm-off`" in " ".join(engine.cli("status", node.name).stdout.split())
    assert "without the taint" in node.event("FenceTimeout")["note"]
    assert "away: " in node.event("FenceUnproved")["note"]
    for key in (("nodemend_fences_total", "no_proof"), ("nodemend_stage_timeouts_total", "fence")):
        assert engine.metrics()[key] == before[key] + 1


def test_an_off_that_never_shows_is_followed_by_an_on_even_if_the_drain_fails(engine, rack, dead):
    node = dead()
    node.system.power = "PoweringOff"
    run = engine.submit(node, fence=BRIEF, drain=BRIEF)
    node.event("DrainTimeout")
    rack.never_boot.add(node.name)

    node.system.power = "Off"

    assert (run.wait(45).code, rack.calls(node), taint_writes(node)) == ("DrainTimeout", OFF_AND_ON, [])


def test_the_wrong_machine_is_not_powered_off(engine, rack, dead):
    node = dead()
    node.system.uuid = str(uuid.uuid4())

    run = engine.submit(node, drain=QUICK_DRAIN).wait(45)

    assert (run.code, rack.calls(node), taint_writes(node)) == ("WrongMachine", [], [])


def test_a_kubelet_that_renews_while_its_machine_is_said_to_be_off_disproves_that(engine, rack, dead):
    node = dead()
    rack.never_boot.add(node.name)
    rack.after = lambda _: node.renew_lease()
    run = engine.submit(node)
    engine.reaches(node, code="KubeletAlive")

    node.renew_lease()

    assert (run.wait(45).code, rack.calls(node), taint_writes(node)) == ("FenceDisproved", OFF_AND_ON, [])
    assert node.database.untouched


def test_a_kubelet_that_comes_back_unbooted_ends_the_taint_and_fails_the_run(engine, rack, dead):
    node = dead(volumes_detach_in=None)
    rack.never_boot.add(node.name)
    run = engine.submit(node)
    engine.reaches(node, code="VolumesAttached")

    node.recover()

    assert (run.wait(45).code, rack.calls(node), node.out_of_service) == ("FenceDisproved", OFF_AND_ON, [])


def test_a_node_that_is_ready_again_before_the_power_off_is_drained_as_usual(engine, cluster, rack, dead):
    node = dead()
    node.renew_lease()
    run = engine.submit(node)
    engine.reaches(node, stage="fence", code="KubeletAlive")
    assert rack.calls(node) == []

    node.recover()

    assert (run.wait(45).state, cluster.evicted(), taint_writes(node)) == ("succeeded", [node.database.name], [])
    node.event("FenceNotNeeded")


def test_a_node_that_dies_during_its_drain_is_fenced(engine, cluster, rack):
    node = rack.node(cluster)
    pod = node.guarded_pod()
    run = engine.submit(node)
    engine.reaches(node, code="DrainBlocked")

    node.die()

    assert (run.wait(45).state, pod.get(), len(node.events("Fenced"))) == ("succeeded", None, 1)


def test_a_machine_that_never_returns_stays_tainted_and_the_status_says_so(engine, rack, dead):
    node = dead()
    rack.never_boot.add(node.name)

    run = engine.submit(node, remediate=BRIEF).wait(45)

    assert (run.code, len(node.out_of_service), run.fence.powered_on) == ("RemediationTimeout", 1, True)
    assert "taint stays until it has booted" in " ".join(engine.cli("status", node.name).stdout.split())
    node.reboot()
    engine.reaches(node, state="succeeded")
    assert node.out_of_service == []


def test_someone_elses_taint_is_never_removed(engine, rack, dead):
    node, theirs = dead(), {"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"}
    node.patch(spec={"taints": [theirs]})

    run = engine.submit(node, verify=BRIEF).wait(45)
    engine.client.release(node.name, force=True)

    assert (run.code, rack.calls(node), node.out_of_service) == ("VerifyTimeout", OFF_AND_ON, [theirs])


CLOSED = {"days": [f"{datetime.now(UTC) + timedelta(days=3):%a}"], "start": "03:00", "end": "04:00"}


@pytest.mark.settings(budget={"max_concurrent": 1}, windows=[CLOSED])
def test_a_fence_needs_a_place_but_no_window_and_what_it_does_not_fence_waits_for_one(engine, cluster, rack, dead):
    held, unproved = cluster.node(), dead()
    engine.submit(held, "drain").wait(45)
    policy = {"fence": BRIEF, "remediate": {"provider": "away"}}
    engine.client.submit(unproved.name, "reboot", in_window=True, policy=policy)
    node = dead({"watched": "yes"})
    engine.reaches(node, code="BudgetFull")

    engine.client.release(held.name)

    engine.reaches(node, state="succeeded")
    unproved.event("FenceUnproved")
    engine.reaches(unproved, state="queued", code="OutsideWindow")
    assert (unproved.cordoned, unproved.database.untouched) == (False, True)
    until(lambda: cluster.places() == [])


@pytest.mark.settings(budget={"max_unhealthy": 2})
class TestBreaker:
    @pytest.fixture
    def cut_off(self, cluster, rack):
        """Kubernetes has not marked these yet."""
        nodes = [rack.node(cluster) for _ in range(2)]
        for node in nodes:
            node.renew_lease(ago=25)
        return nodes

    @pytest.mark.parametrize("by_a_rule", [True, False])
    def test_overdue_leases_open_it_before_the_first_power_off(self, engine, rack, dead, cut_off, by_a_rule):
        node = dead({"watched": "yes"} if by_a_rule else None)
        if not by_a_rule:
            engine.submit(node, fence={"timeout": "4s"})

        run = engine.reaches(node, stage="fence", code="BreakerOpen", deadline=None)

        assert ("3 of 3 nodes" in run.message, rack.calls(node)) == (True, [])
        deadline = json.loads(node.annotations["nodemend.io/run"])["deadline"]
        until(lambda: by_a_rule or time.time() > deadline + 1)
        cut_off[0].renew_lease()
        assert (run.wait(45).state, len(node.events("Fenced"))) == ("succeeded", 1)

    def test_a_fence_by_hand_passes_it(self, engine, rack, dead, cut_off):
        node = dead({"watched": "yes"})
        waiting = engine.reaches(node, stage="fence", code="BreakerOpen")

        run = engine.client.fence(node.name)

        assert (run.id, run.wait(45).state, rack.calls(node)) == (waiting.id, "succeeded", OFF_AND_ON)
