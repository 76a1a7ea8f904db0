"""Fences with a stale view, an API server that is away, and a worker that cuts its own power."""

import pytest

from tests.harness.rack import OFF_AND_ON
from tests.harness.waiting import until
from tests.tasks.test_fence import fence_settings, taint_writes

WATCHED = {"watched": "yes"}


@pytest.fixture
def settings(rack):
    return fence_settings(rack)


def test_nothing_is_fenced_until_kubelets_have_had_time_since_the_api_server_was_away(
    stopped,
    settings,
    proxy,
    cluster,
    rack,
):
    stopped.start(settings, env=proxy.env)
    proxy.refuse = lambda _: 503
    until(lambda: "cannot read or renew the Lease" in stopped.log.read_text())
    returns, stays_dead = rack.node(cluster, WATCHED), rack.node(cluster, WATCHED)
    for node, duration in ((returns, 3600), (stays_dead, 12)):
        node.renew_lease(ago=duration, duration=duration)
        node.die()

    proxy.refuse = lambda _: None

    run = stopped.reaches(returns, code="ApiServerWasAway")
    stopped.reaches(stays_dead, state="succeeded")
    stopped.restart()  # a leader that has not seen the outage
    until(lambda: stopped.log.read_text().count("leading") > 1 and run.refresh().code == "ApiServerWasAway")
    later = rack.node(cluster, WATCHED)
    later.renew_lease(ago=3600, duration=3600)
    later.die()
    stopped.reaches(later, code="ApiServerWasAway")
    returns.recover()
    assert (run.wait(45).code, rack.calls(returns), returns.cordoned) == ("Recovered", [], False)


def test_a_node_that_has_come_back_unseen_by_the_controller_is_not_powered_off(
    stopped,
    settings,
    proxy,
    cluster,
    rack,
):
    stopped.configure(settings)
    stopped.worker, stopped.controller = stopped.spawn("worker"), stopped.spawn("controller", env=proxy.env)
    stopped.await_ready()
    node = rack.node(cluster, WATCHED)
    node.renew_lease()
    node.die()
    run = stopped.reaches(node, code="KubeletAlive")
    proxy.stall_watches()

    node.recover()
    node.renew_lease(ago=50)

    assert (run.wait(45).code, rack.calls(node), taint_writes(node)) == ("Recovered", [], [])


@pytest.mark.parametrize("off_already", [False, True])
def test_a_worker_that_powers_off_its_own_machine_leaves_the_rest_to_another(
    stopped,
    settings,
    cluster,
    rack,
    monkeypatch,
    off_already,
):
    """A report that has not changed proves nothing of an "off" in doubt, so that is sent again."""
    stopped.start(settings)
    node, first = rack.node(cluster, WATCHED), stopped.worker
    pod = node.pod_with_volume()
    node.system.power = "Off" if off_already else "On"
    monkeypatch.setattr(rack, "after", lambda _: first.kill())

    node.die()
    until(lambda: first.exit_code is not None)
    stopped.spawn("worker", "--name", "another")

    stopped.reaches(node, state="succeeded")
    assert (rack.calls(node), pod.get()) == (["ForceOff"] * off_already + OFF_AND_ON, None)
