"""`nodemend fence`, and what each command and a deletion do to a fenced node."""

import json

import pytest

from nodemend import RefusedError
from tests.harness.rack import OFF_AND_ON
from tests.harness.waiting import until
from tests.tasks.test_fence import BRIEF, fence_settings, taint_writes

LABEL = {"remediate": {"provider": "label"}}


@pytest.fixture
def settings(rack):
    return fence_settings(rack)


def status_of(engine, *names):
    return " ".join(engine.cli("status", *names).stdout.split())


@pytest.fixture
def freeing(engine, dead):
    """Off and tainted, with a volume that does not detach."""
    node = dead(volumes_detach_in=None)
    engine.submit(node)
    engine.reaches(node, stage="fence", code="VolumesAttached")
    return node


@pytest.fixture
def left_off(engine, dead):
    node = dead(volumes_detach_in=None)
    assert engine.submit(node, fence=BRIEF).wait(45).code == "FenceTimeout"
    return node


def test_the_command_fences_even_where_the_setting_is_off(engine, rack, dead):
    node = dead()

    done = engine.cli("fence", node.name, "--wait", "--policy", "fence.enabled=false")

    assert (done.returncode, rack.calls(node), len(node.events("Fenced"))) == (0, OFF_AND_ON, 1)


@pytest.mark.parametrize("confirm_off", [False, True])
def test_it_is_refused_while_the_kubelet_lives(engine, cluster, rack, dead, confirm_off):
    renewing, ready = dead(), rack.node(cluster)
    renewing.renew_lease()

    for node, why in ((renewing, "still renews its Lease"), (ready, "Ready is True")):
        with pytest.raises(RefusedError, match=why):
            engine.client.fence(node.name, confirm_off=confirm_off)
        assert (node.marks, node.cordoned) == ([], False)


def test_confirm_off_says_what_is_at_stake_asks_and_is_recorded(engine, rack, dead):
    node, command = dead(platform_acts_in=None), ["--policy", "remediate.provider=label"]
    without = engine.cli("fence", node.name, *command)
    unasked = engine.cli("fence", node.name, "--confirm-off", *command)
    assert (without.returncode, "then add --confirm-off" in " ".join(without.stderr.split())) == (1, True)
    assert (unasked.returncode, "two writers" in " ".join(unasked.stderr.split()), node.marks) == (2, True, [])

    assert engine.cli("fence", node.name, "--confirm-off", "--yes", *command).returncode == 0

    run = engine.reaches(node, code="AwaitingPlatform")
    assert (run.fence.by, run.fence.provider, node.database.get(), node.attachments()) == (
        engine.caller,
        None,
        None,
        [],
    )
    assert engine.caller in node.event("OffConfirmed")["note"]
    assert f"as {engine.caller} has confirmed" in status_of(engine, node.name)
    node.behave(platform_acts_in=0)
    assert (run.wait(45).state, node.out_of_service, node.marks, rack.calls(node)) == ("succeeded", [], [], [])
    assert f"fenced on the word of {engine.caller}" in " ".join(engine.cli("history", node.name).stdout.split())


def test_a_word_lapses_if_the_kubelet_renews_before_the_fence_has_begun(engine, dead):
    node = dead()
    engine.client.pause()
    try:
        engine.client.fence(node.name, confirm_off=True, policy=LABEL)
        node.renew_lease()
    finally:
        engine.client.resume()

    engine.reaches(node, stage="drain")
    assert ("has reported since" in node.event("FenceUnproved")["note"], taint_writes(node)) == (True, [])


@pytest.mark.parametrize("timeout", ["3s", "1h"], ids=["in the drain", "in the fence"])
def test_a_word_stands_in_for_a_bmc_that_fell_silent_and_the_on_is_still_sent(engine, rack, dead, timeout):
    node = dead()
    node.system.power = "PoweringOff"
    run = engine.submit(node, fence={"timeout": timeout})
    until(lambda: rack.calls(node))
    engine.reaches(node, stage="drain" if timeout == "3s" else "fence")

    assert engine.client.fence(node.name, confirm_off=True).id == run.id

    node.event("PodsFreed")
    node.system.power = "Off"
    assert (run.wait(45).state, rack.calls(node)) == ("succeeded", OFF_AND_ON)


def test_a_word_takes_over_from_a_run_that_has_signalled(engine, dead):
    node = dead(platform_acts_in=None)
    first = engine.submit(node, drain={"stuck_after": "0s"}, **LABEL)
    engine.reaches(node, code="AwaitingPlatform")

    run = engine.client.fence(node.name, confirm_off=True, policy=LABEL)

    node.event("PodsFreed")
    node.reboot()
    assert (first.refresh().code, run.wait(45).state, node.database.get()) == ("Superseded", "succeeded", None)


def test_a_volume_that_stays_attached_leaves_it_off_and_tainted_until_a_retry(engine, rack, left_off):
    node = left_off
    assert (rack.calls(node), len(node.out_of_service)) == (["ForceOff"], 1)
    assert engine.metrics()["nodemend_machines_left_off",] == 1
    said = status_of(engine, node.name)
    assert all(part in said for part in ("OFF since", f"through bmc, for {engine.caller}", "nothing will power it on"))
    assert f"OFF, and fenced: {node.name}" in status_of(engine)
    with pytest.raises(RefusedError, match="fenced already"):
        engine.client.fence(node.name)

    run = engine.client.retry(node.name, policy={"fence": {"timeout": "1h"}})

    engine.reaches(node, id=run.id, code="VolumesAttached")
    assert "On" not in rack.calls(node)
    node.behave(volumes_detach_in=0)
    assert (run.wait(45).state, [has for _, has in taint_writes(node)]) == ("succeeded", [True, False])
    assert rack.calls(node) == OFF_AND_ON


def test_a_retry_that_is_cancelled_does_not_power_it_on_before_it_is_free(engine, rack, left_off):
    engine.client.retry(left_off.name, policy={"fence": {"enabled": False, "timeout": "1h"}})
    engine.reaches(left_off, stage="fence", state="running", code="VolumesAttached")

    run = engine.client.cancel(left_off.name)

    assert (run.state, rack.calls(left_off), len(left_off.out_of_service)) == ("held", ["ForceOff"], 1)
    assert engine.metrics()["nodemend_machines_left_off",] == 1


def test_a_machine_left_off_that_someone_powers_on_is_verified_and_returned(engine, rack, left_off):
    left_off.system.power = "On"

    left_off.reboot()

    engine.reaches(left_off, state="succeeded")
    assert (left_off.out_of_service, left_off.cordoned, rack.calls(left_off)) == ([], False, ["ForceOff"])


def test_the_taint_outlasts_park_and_an_uncordon_and_goes_with_the_boot(engine, left_off):
    engine.client.park(left_off.name)
    left_off.uncordon()

    left_off.event("CordonRestored")
    assert (left_off.cordoned, len(left_off.out_of_service)) == (True, 1)
    left_off.reboot()
    until(lambda: not left_off.out_of_service)
    assert engine.client.release(left_off.name).code == "Released"


def test_release_needs_force_and_then_lifts_the_taint_with_a_warning(engine, left_off):
    with pytest.raises(RefusedError, match="it is fenced"):
        engine.client.release(left_off.name)

    engine.client.release(left_off.name, force=True)

    assert (left_off.out_of_service, left_off.marks) == ([], [])
    assert "nothing will power it on" in left_off.event("LeftOff")["note"]


def test_the_taint_of_a_run_whose_record_was_removed_goes_with_the_boot(engine, cluster, left_off):
    left_off.annotate({"nodemend.io/run": None})
    engine.catch_up(cluster)
    assert len(left_off.out_of_service) == 1

    left_off.reboot()

    until(lambda: not left_off.out_of_service and not left_off.marks)


def test_a_cancel_before_the_off_undoes_the_run(engine, rack, dead):
    node = dead()
    engine.submit(node, remediate={"provider": "away"})
    engine.reaches(node, stage="fence", code="ProviderUnreachable")

    assert (engine.client.cancel(node.name).state, node.cordoned, node.marks) == ("cancelled", False, [])


def test_a_cancel_before_the_proof_powers_it_on_with_its_pods_in_place(engine, rack, dead):
    node = dead()
    node.system.power = "PoweringOff"
    run = engine.submit(node)
    until(lambda: rack.calls(node))

    engine.client.cancel(node.name)

    node.system.power = "Off"
    assert (run.wait(45).code, rack.calls(node)) == ("CancelledAfterSignal", OFF_AND_ON)
    assert (taint_writes(node), node.database.untouched) == ([], True)


def test_a_cancel_after_the_proof_powers_it_on_only_once_it_is_free(engine, rack, freeing):
    for command in (engine.client.retry, engine.client.park, engine.client.release):
        with pytest.raises(RefusedError):
            command(freeing.name)

    run = engine.client.cancel(freeing.name)

    until(lambda: "has cancelled the run" in run.refresh().message, lambda: run.refresh().message)
    assert (rack.calls(freeing), run.refresh().fence.waits_for) == (["ForceOff"], "its pods and volumes to be free")
    freeing.behave(volumes_detach_in=0)
    assert (run.wait(45).code, rack.calls(freeing)) == ("CancelledAfterSignal", OFF_AND_ON)
    until(lambda: not freeing.out_of_service)


def test_a_node_that_is_deleted_while_off_is_freed_and_powered_on_before_it_goes(engine, rack, freeing):
    freeing.delete()

    freeing.behave(volumes_detach_in=0)

    until(lambda: freeing.get() is None)
    assert rack.calls(freeing) == OFF_AND_ON


def test_a_taint_that_someone_removes_too_soon_is_put_back(engine, freeing):
    freeing.patch(spec={"taints": None})

    until(lambda: freeing.out_of_service)
    freeing.behave(volumes_detach_in=0)
    engine.reaches(freeing, state="succeeded")
    assert freeing.out_of_service == []


def test_a_machine_that_someone_powers_on_too_soon_loses_the_taint_and_is_verified(engine, freeing):
    freeing.system.power = "On"
    freeing.reboot()

    until(lambda: not freeing.out_of_service)
    freeing.behave(volumes_detach_in=0)
    engine.reaches(freeing, state="succeeded")


def test_uninstall_lifts_our_taint_alone_and_names_the_machines_that_are_off(engine, cluster, freeing):
    other, theirs = cluster.node(), {"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}
    engine.submit(other, "cordon").wait(45)
    other.patch(spec={"taints": [theirs]})
    engine.assert_promises(cluster)
    engine.stop()

    done = engine.cli("uninstall", "--yes", "-o", "json")

    assert {one["node"]: one["off"] for one in json.loads(done.stdout)["nodes"]} == {
        freeing.name: True,
        other.name: False,
    }
    assert f"power them on: {freeing.name}" in " ".join(done.stderr.split())
    assert (freeing.out_of_service, freeing.marks, other.out_of_service) == ([], [], [theirs])
    cluster.begin_audit()
