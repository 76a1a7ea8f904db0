"""Rare turns of a fence, on the model's machine and by its clock."""

from unittest import mock

import pytest

from tests.decisions.test_fence_machine import Fencing


@pytest.fixture
def model():
    yield Fencing()
    mock.patch.stopall()


def begin(model, methods=("power_cycle",), asker="reboot", *, detaches=True, stale=0):
    model.begin(list(methods), asker, 0, stale, detaches, 0)
    return model.cluster, model.bmc


def go_on(model, seconds, answer="accepts"):
    for _ in range(seconds // 5):
        model.time_passes(5, 0)
        model.works(4, answer)
        if not model.cluster.gone:
            model.cluster.reconcile()


def test_after_a_refused_off_a_report_of_off_must_outlast_its_staleness(model):
    cluster, machine = begin(model)
    machine.press()

    go_on(model, 25, "refuses")
    assert not cluster.node.out_of_service
    go_on(model, 15, "refuses")
    assert cluster.node.out_of_service


def test_a_stale_report_of_off_and_a_refused_off_prove_nothing(model):
    cluster, machine = begin(model, stale=30)
    machine.press()
    model.time_passes(40, 0)
    machine.press()

    go_on(model, 45, "refuses")

    assert ("Fenced" in cluster.warnings(), "FenceUnproved" in cluster.warnings()) == (False, True)


@pytest.mark.parametrize("methods", [["restart"], ["restart", "terminate"], ["power_cycle"]])
def test_a_retry_powers_on_what_a_fence_has_left_off_whatever_the_ladder(model, methods):
    cluster, machine = begin(model, methods, detaches=False)
    go_on(model, 140)
    assert (cluster.run.code, machine.power) == ("FenceTimeout", "off")
    machine.detaches = machine.connected = True

    cluster.command("retry")
    go_on(model, 60)

    assert (cluster.outcome.code, [one.effect for one in machine.sent]) == (
        "RemediationSucceeded",
        ["power_off", "power_on"],
    )


def test_a_fence_by_hand_does_not_return_a_node_whose_termination_has_failed(model):
    cluster, machine = begin(model, ["terminate"], "terminate")
    machine.readable = False
    go_on(model, 300)
    assert cluster.run.state == "failed"
    machine.readable = True

    assert cluster.command("fence") == ""
    go_on(model, 30)

    assert (cluster.gone, machine.power) == (True, "off")


def test_a_lease_that_is_renewed_after_the_proof_ends_the_taint_at_once(model):
    cluster, machine = begin(model, detaches=False)
    go_on(model, 10)
    assert cluster.node.out_of_service

    machine.renew()

    go_on(model, 5)
    assert (cluster.node.out_of_service, machine.power) == (False, "off")
    go_on(model, 30)
    assert (cluster.run.code, machine.power) == ("FenceDisproved", "on")


def test_a_drain_loses_no_time_to_a_fence_that_the_breaker_held(model):
    cluster, machine = begin(model)
    machine.evict, model.breaker = lambda _: None, "open"
    model.runtime.cluster.evict = machine.evict
    for connected, seconds in ((True, 20), (False, 400)):
        machine.connected = connected
        go_on(model, seconds)
    assert cluster.run.fence.held
    machine.renew()
    model.works(1)

    machine.connected = True
    go_on(model, 10)

    assert (cluster.run.state, cluster.run.stage) == ("running", "drain")


def test_a_machine_that_a_later_step_leaves_off_is_known_to_be_off(model):
    cluster, machine = begin(model, ["power_cycle", "terminate"], "a fault")
    machine.delete = mock.Mock(side_effect=TimeoutError)

    go_on(model, 250)

    assert (cluster.run.state, machine.power, model.cluster.node.out_of_service) == ("failed", "off", True)
    assert '"poweredOn":false' in cluster.node.annotations["nodemend.io/fenced"]


def test_a_request_that_came_during_an_off_which_was_not_sent_joins_the_run(model):
    cluster, _ = begin(model, ["power_cycle", "terminate"], "a fault")
    model.works(1)
    cluster.ask("terminate")
    model.works(2, "is busy")

    cluster.reconcile()

    assert (cluster.run.action, cluster.run.next, cluster.run.signal) == ("terminate", None, None)


def test_a_termination_outlasts_a_boot_in_the_middle_of_its_fence(model):
    cluster, machine = begin(model, ["terminate"], "terminate", detaches=False)
    go_on(model, 10)
    machine.connected = True
    machine.press()
    go_on(model, 25)
    machine.detaches = True

    go_on(model, 80)

    assert (cluster.gone, machine.power) == (True, "off")
