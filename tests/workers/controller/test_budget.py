import json
import time

import pytest

from tests.harness.cluster import LEDGER
from tests.harness.waiting import until

ONE = pytest.mark.settings(budget={"max_concurrent": 1})
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


def one_held_and_one_queued(engine, cluster):
    first, second = cluster.node(), cluster.node()
    engine.submit(first, "drain").wait(45)
    run = engine.submit(second)
    engine.reaches(second, code="BudgetFull")
    return first, second, run


@ONE
def test_a_queued_run_says_who_has_the_places_and_starts_when_one_is_free(engine, cluster):
    first, second, run = one_held_and_one_queued(engine, cluster)

    assert f"budget.max_concurrent allows 1 node at a time, now {first.name}" in run.refresh().message
    assert second.event("RemediationQueued")["note"] == f"BudgetFull: {run.refresh().message}"
    assert (second.cordoned, second.finalizers, second.labels["nodemend.io/state"]) == (False, [], "queued")
    engine.client.release(first.name)
    assert run.wait(45).state == "succeeded"


@ONE
def test_a_queued_run_can_be_cancelled(engine, cluster):
    _, second, _ = one_held_and_one_queued(engine, cluster)

    assert (engine.client.cancel(second.name).state, second.marks) == ("cancelled", [])


@ONE
def test_the_place_of_a_node_that_someone_else_deletes_is_free_again(engine, cluster):
    first, _, run = one_held_and_one_queued(engine, cluster)

    first.delete()

    assert run.wait(45).state == "succeeded"


@ONE
def test_never_more_nodes_are_out_than_the_budget_and_they_go_in_order(engine, cluster):
    nodes = [cluster.node() for _ in range(6)]

    assert {run.wait(45).state for run in [engine.submit(node) for node in nodes]} == {"succeeded"}

    writes = sorted(cluster.writes("nodes", verb="patch"), key=lambda entry: entry["requestReceivedTimestamp"])
    cordons = [
        (w["objectRef"]["name"], *w["requestObject"]["spec"].values()) for w in writes if w["requestObject"]["spec"]
    ]
    assert cordons == [(node.name, value) for node in nodes for value in (True, None)]


@ONE
def test_a_long_line_starts_in_the_order_of_its_batch(engine, cluster):
    """Longer than the front that admission looks at between its looks at the whole line."""
    names = [cluster.node().name for _ in range(130)]
    engine.client.pause()
    batch = engine.client.submit_batch(names, "reboot")
    engine.await_intake()

    engine.client.resume()
    batch.runs[7].wait(45)

    cordons = [w for w in cluster.writes("nodes", verb="patch") if w["requestObject"]["spec"].get("unschedulable")]
    assert [write["objectRef"]["name"] for write in cordons][:8] == names[:8]
    engine.tampered = True


@pytest.mark.settings(budget={"per_label": {"zone": 1}})
def test_a_long_line_holds_up_neither_a_fault_nor_another_zone(engine, cluster):
    engine.tampered = True
    first, faulty, other = cluster.node(platform_acts_in=None), cluster.node(), cluster.node({"zone": "b"})
    names = [cluster.node().name for _ in range(240)]
    engine.submit(first)
    engine.reaches(first, code="AwaitingPlatform")
    batch = engine.client.submit_batch([*names, other.name], "reboot")

    assert batch.runs[-1].wait(45).state == "succeeded"
    until(lambda: {run.code for run in batch.refresh().runs[:-1]} == {"GroupFull"})
    engine.publish(faulty)
    first.reboot()
    batch.runs[0].wait(45)

    signals = [w["objectRef"]["name"] for w in cluster.writes("nodes", verb="patch") if "/reboot': 'req" in str(w)]
    assert signals[:4] == [first.name, other.name, faulty.name, names[0]]


@ONE
def test_a_record_without_a_place_is_only_a_request(engine, cluster):
    first, forger = cluster.node(pods_stop_in=None), cluster.node()
    first.pod()
    pod = forger.pod()
    engine.submit(first)
    engine.reaches(first, code="PodsStopping")
    forged = json.loads(first.annotations["nodemend.io/run"]) | {"id": "forged", "nodeUid": forger.uid}

    forger.patch(metadata={"annotations": {"nodemend.io/run": json.dumps(forged)}}, spec={"unschedulable": True})

    engine.reaches(forger, code="BudgetFull")
    assert (pod.untouched, cluster.places()) == (True, [first.name])
    first.behave(pods_stop_in=0)
    engine.reaches(forger, state="succeeded")


@ONE
def test_a_terminated_node_keeps_its_place_until_a_new_node_is_ready(engine, cluster):
    gone, waiting = cluster.node(), cluster.node()
    engine.submit(gone, "terminate").wait(45)
    run = engine.submit(waiting)
    assert f"{gone.name} (terminated, not yet replaced)" in engine.reaches(waiting, code="BudgetFull").message

    next_second = int(time.time()) + 1  # Kubernetes dates a Node in whole seconds
    until(lambda: time.time() > next_second)
    cluster.node()

    assert run.wait(45).state == "succeeded"


@ONE
def test_release_frees_the_place_of_a_terminated_node(engine, cluster):
    gone, waiting = cluster.node(), cluster.node()
    terminated = engine.submit(gone, "terminate").wait(45)
    run = engine.submit(waiting)
    engine.reaches(waiting, code="BudgetFull")

    assert engine.client.release(gone.name).id == terminated.id
    assert run.wait(45).state == "succeeded"


@ONE
def test_the_queue_and_the_places_survive_the_loss_of_redis_the_controller_and_the_ledger(engine, cluster):
    first, second, run = one_held_and_one_queued(engine, cluster)

    engine.stop()
    engine.lose_redis()
    cluster.api.request("DELETE", LEDGER)
    engine.restart()

    engine.reaches(second, code="BudgetFull", id=run.id)
    assert (cluster.places(), second.cordoned) == ([first.name], False)
    engine.client.release(first.name)
    assert run.wait(45).state == "succeeded"


@ONE
def test_an_unused_place_is_taken_back_only_after_writing_its_node(engine, cluster):
    unused, other = cluster.node(), cluster.node()
    until(lambda: not unused.get()["spec"].get("taints"))
    engine.stop()
    version = int(unused.get()["metadata"]["resourceVersion"])
    place = {"node": unused.name, "run": "frozen", "action": "reboot", "nodeVersion": version}
    ledger = {"ledger.json": json.dumps({"version": 1, "places": {unused.uid: place}})}
    if cluster.objects.get(LEDGER):
        cluster.api.request("DELETE", LEDGER)
    cluster.objects.create(LEDGER.rpartition("/")[0], {"metadata": {"name": "nodemend-ledger"}, "data": ledger})

    engine.restart()

    assert engine.submit(other).wait(45).state == "succeeded"
    assert (len(cluster.writes("nodes", unused.name)), unused.marks) == (1, [])


@pytest.mark.settings(budget={"max_concurrent": 1, "replacement_timeout": "2s"})
def test_a_terminated_nodes_place_is_freed_by_the_replacement_timeout(engine, cluster):
    gone, waiting = cluster.node(), cluster.node()
    engine.submit(gone, "terminate").wait(45)

    assert engine.submit(waiting).wait(45).state == "succeeded"


@pytest.mark.settings(node_selector="pool in (h100)", budget={"max_concurrent": ["34%", 10]})
def test_only_selected_nodes_are_managed_and_count_for_a_percentage(engine, cluster):
    managed, other = [cluster.node({"pool": "h100"}) for _ in range(3)], [cluster.node() for _ in range(4)]

    skipped = engine.submit(other[0]).wait(45)
    for node in managed:
        engine.submit(node, "cordon")

    assert (skipped.state, skipped.code) == ("skipped", "NotManaged")
    assert other[0].event("RemediationSkipped")["note"] == f"NotManaged: {skipped.message}"
    assert "allows 2 nodes" in engine.reaches(managed[2], code="BudgetFull").message
    assert cluster.writes("nodes", other[0].name) == []


def test_control_plane_nodes_are_left_alone(engine, cluster):
    assert engine.submit(cluster.node(CONTROL_PLANE)).wait(45).code == "ControlPlane"


@pytest.mark.settings(include_control_plane=True)
def test_included_control_plane_nodes_go_one_at_a_time(engine, cluster):
    first, second = cluster.node(CONTROL_PLANE), cluster.node(CONTROL_PLANE)
    engine.submit(first, "drain").wait(45)
    run = engine.submit(second)

    assert first.name in engine.reaches(second, code="ControlPlaneBusy").message
    assert engine.submit(cluster.node()).wait(45).state == "succeeded"
    engine.client.release(first.name)
    assert run.wait(45).state == "succeeded"


@ONE
def test_a_rebuilt_ledger_seats_drained_nodes_first_however_long_the_queue(engine, cluster):
    drained = cluster.node(name="z-drained")
    engine.submit(drained, "drain").wait(45)
    queue = [cluster.node(name=f"a-{number:02}") for number in range(70)]
    runs = [engine.submit(node, "drain") for node in queue]
    until(lambda: all(run.refresh().code == "BudgetFull" for run in runs))
    engine.stop()
    cluster.api.request("DELETE", LEDGER)

    engine.restart()

    assert until(cluster.places) == [drained.name]


def test_a_node_that_refuses_writes_says_so_holds_no_place_and_can_be_cancelled(stopped, cluster, proxy):
    stopped.start({"budget": {"max_concurrent": 1}}, env=proxy.env)
    guarded, patient, other = cluster.node(), cluster.node(), cluster.node()
    proxy.refuse = lambda request: 403 if request.method == "PATCH" and request.path != other.path else None
    stopped.submit(guarded)
    run = stopped.submit(patient)

    assert "got 403" in stopped.reaches(guarded, code="NodeUpdateFailing").message
    assert stopped.submit(other).wait(45).state == "succeeded"
    assert stopped.client.cancel(guarded.name).state == "cancelled"
    proxy.refuse = lambda _: None
    assert (run.wait(45).state, guarded.signals()) == ("succeeded", [])


@ONE
def test_a_replacement_that_came_while_no_controller_ran_counts(engine, cluster):
    gone, waiting = cluster.node(platform_acts_in=None), cluster.node()
    engine.submit(gone, "terminate")
    engine.reaches(gone, code="AwaitingPlatform")
    engine.stop()
    gone.remove()
    next_second = int(time.time()) + 1
    until(lambda: time.time() > next_second)
    cluster.node()

    engine.restart()

    assert engine.submit(waiting).wait(45).state == "succeeded"
