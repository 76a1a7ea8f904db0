"""The checker objects to an engine whose fences were broken on purpose, and to no other."""

from functools import partial

import pytest

from tests.chaos.sabotage import assert_objects
from tests.harness.waiting import until

FENCE = "_decisions/stages/fence"


@pytest.fixture
def broken(sabotage, rack):
    return partial(sabotage, providers={"bmc": rack.provider}, remediate={"provider": "bmc"})


@pytest.fixture
def node(cluster, rack):
    node = rack.node(cluster)
    node.pod_with_volume()
    node.die()
    return node


def test_promise_11_a_taint_while_the_machine_is_still_powering_off(broken, cluster, node):
    engine = broken(FENCE, 'reading.power in ("off", "gone")', "True")
    node.system.power = "PoweringOff"

    engine.submit(node)

    assert_objects(engine, cluster, 11, "had not reported Off")


def test_promise_11_a_taint_without_a_look_at_the_lease(broken, cluster, node):
    engine = broken("tasks/census", "cluster.node_lease(node)", "None")

    engine.submit(node)

    assert_objects(engine, cluster, 11, "its Lease was not read")


def test_promise_11_a_taint_with_a_lease_that_was_read_before_the_report(broken, cluster, node):
    report = "        seen.readings = {run.provider: power.read(step)}\n"
    lease = "    seen.heartbeat = read_heartbeat(step.cluster, step.node.name)\n"
    engine = broken("tasks/fence", report + lease, f"    {lease}{report}    if not seen.heartbeat:\n    {lease}")

    engine.submit(node)

    assert_objects(engine, cluster, 11, "its Lease was not read after the report")


def test_a_proof_stands_if_another_worker_reads_the_bmc_just_before_the_taint(stopped, proxy, cluster, rack, node):
    """One that was frozen does, as it resumes a step that has been taken over."""
    overtaken = []

    def read_the_bmc(request):
        if request.method == "PATCH" and node.system.power == "Off" and not node.out_of_service:
            overtaken.append(rack.bmcs.describe(node.system, "")["PowerState"])

    proxy.refuse = read_the_bmc
    stopped.launch({"providers": {"bmc": rack.provider}, "remediate": {"provider": "bmc"}}, worker=proxy.env)

    assert stopped.submit(node).wait(45).state == "succeeded"
    assert (overtaken[-1], stopped.broken_promises(cluster)) == ("Off", [])


def test_promise_11_a_power_on_before_the_volume_is_free(broken, cluster, rack, node):
    engine = broken(FENCE, "    if seen.left.volumes:", "    if False:")
    engine.not_promised = (1,)
    node.behave(volumes_detach_in=None)

    engine.submit(node)

    assert_objects(engine, cluster, 11, "powered on before")


def test_promise_11_a_taint_that_is_lifted_before_the_boot(broken, cluster, rack, node):
    right = 'if not booted and node.ready not in ("True", "False"):'
    engine = broken("_decisions/runs/fence_plans", right, "if not fenced.powered_on:")
    rack.never_boot.add(node.name)

    engine.submit(node)

    assert_objects(engine, cluster, 11, "lifted before it had booted")


@pytest.mark.parametrize("seconds", [0, 0.5], ids=["in the write of verify", "in a write of its own"])
def test_promise_11_an_uncordon_right_after_the_taint(broken, cluster, node, seconds):
    engine = broken("_decisions/stages/restore", "_AFTER_THE_TAINT = 5.0", f"_AFTER_THE_TAINT = {seconds}")

    engine.submit(node)

    assert_objects(engine, cluster, 11, "uncordoned right after")


def test_promise_11_a_deletion_without_grace_in_a_drain(broken, cluster, rack):
    engine = broken("tasks/drain", "step.cluster.evict(pod)", "step.cluster.force_delete_pod(pod)")
    node = rack.node(cluster)
    pod = node.pod()

    engine.submit(node, "drain")

    until(lambda: not pod.get())
    assert_objects(engine, cluster, 11, "deleted without grace")
