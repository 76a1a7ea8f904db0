"""`--when-idle`, and faults that meet planned work which waits for jobs."""

import pytest

from tests.harness.cluster import MARKED
from tests.harness.gangs import JOBSET
from tests.harness.waiting import until
from tests.rolls.helpers import effects, names, pool, reaches_effects, report, start, started

DEADLINE = "nodemend.io/drain-deadline"
RULE = {"name": "kernel", "condition": {"type": "RebootRequired"}, "action": "reboot", "planned": True}
TWO_PLACES = pytest.mark.settings(budget={"max_concurrent": 2}, rules=[RULE | {"when_idle": "1h"}])


@TWO_PLACES
def test_busy_nodes_wait_uncordoned_and_without_a_place_until_they_are_idle(engine, cluster, jobs):
    trained, marked, matched, lone = nodes = pool(cluster, 4)
    pods = [marked.pod(metadata=MARKED), matched.pod(metadata={"labels": {"slow": ""}}), lone.pod()]
    job = start(engine, jobs, "train", [trained])

    policy = {"drain": {"wait_for": [{"selector": "slow"}]}}
    batch = engine.client.submit_batch(names(nodes), "reboot", when_idle="1h", policy=policy)

    engine.reaches(lone, state="succeeded")
    assert (
        f"it runs JobSet {cluster.namespace}/train; starts when" in engine.reaches(trained, code="AwaitingIdle").message
    )
    until(lambda: not cluster.places())
    assert (started(cluster), effects(*nodes[:3])) == ([lone.name], ["PreferNoSchedule"] * 3)
    roll = report(engine, batch, lambda roll: roll.done == 1 and roll.ends)
    assert roll.ends >= roll.idle_until
    pods[1].finish()
    engine.reaches(matched, state="succeeded")
    jobs.finish(job)
    pods[0].finish()
    assert batch.wait(45).counts == {"succeeded": 4}
    assert (cluster.evicted(), engine.client.roll(batch.id).interrupted) == ([pods[2].name], ())


@TWO_PLACES
def test_at_the_limit_the_ordinary_drain_begins_and_still_waits_for_a_marked_pod(engine, cluster, jobs):
    trained, marked = nodes = pool(cluster, 2)
    pod = marked.pod(metadata=MARKED)
    job = start(engine, jobs, "train", [trained])

    batch = engine.client.submit_batch(names(nodes), "reboot", when_idle="1s")

    done, blocked = engine.reaches(trained, state="succeeded"), engine.reaches(marked, code="DrainBlocked")
    began = next(entry.at for entry in done.timeline if entry.state == "running")
    assert began >= report(engine, batch, lambda roll: roll.idle_until).idle_until
    assert (job.restarts, pod.untouched, "marked do-not-disrupt" in blocked.message) == (1, True, True)


@TWO_PLACES
def test_a_node_that_falls_idle_takes_the_next_place_ahead_of_busy_ones_past_their_limit(engine, cluster, jobs):
    first, *busy, late = nodes = pool(cluster, 4)
    first.behave(platform_acts_in=None)
    start(engine, jobs, "small", busy, 1)
    large = start(engine, jobs, "large", [late])
    batch = engine.client.submit_batch(names(nodes), "reboot", when_idle="100ms", max_concurrent=1)
    engine.reaches(busy[0], code="BatchFull")

    jobs.finish(large)
    report(engine, batch, lambda roll: roll.next[0] == late.name)
    first.behave(platform_acts_in=0)

    batch.wait(45)
    assert started(cluster) == names([first, late, *busy])


@TWO_PLACES
def test_a_planned_rule_waits_for_an_idle_node_and_a_fault_or_a_person_does_not(engine, cluster, jobs):
    nodes = patient, faulty, wanted = pool(cluster, 3, platform_acts_in=None)
    for node in faulty, wanted:
        node.pod(metadata={"labels": {JOBSET: node.name}})
    job = start(engine, jobs, "patient", [patient])
    for node in nodes:
        node.condition("RebootRequired", "True")
        assert engine.reaches(node, code="AwaitingIdle").state == "queued"

    engine.publish(faulty)
    engine.submit(wanted)

    for node in faulty, wanted:
        engine.reaches(node, code="AwaitingPlatform")
    assert not patient.cordoned
    jobs.finish(job)
    engine.reaches(patient, code="BudgetFull")


@TWO_PLACES
def test_a_job_that_came_as_the_node_was_taken_for_idle_sends_it_back_to_wait(engine, cluster):
    [node] = pool(cluster, 1, pods_stop_in=None)
    node.pod()
    engine.client.submit_batch([node.name], "reboot", when_idle="1h")
    engine.reaches(node, code="PodsStopping")

    late = node.pod(metadata=MARKED)

    engine.reaches(node, code="AwaitingIdle")
    assert (node.cordoned, late.untouched) == (False, True)


@TWO_PLACES
def test_a_cordon_that_joins_a_waiting_run_takes_effect_and_interrupts_nothing(engine, cluster, jobs):
    [node] = pool(cluster, 1)
    job = start(engine, jobs, "train", [node])
    engine.client.submit_batch([node.name], "reboot", when_idle="1h")

    engine.submit(node, "cordon")

    until(lambda: node.cordoned)
    assert (engine.reaches(node, code="AwaitingIdle").action, job.restarts) == ("reboot", 0)


@TWO_PLACES
@pytest.mark.parametrize("obstacle", ["a mark", "a budget"])
def test_a_fault_takes_the_place_of_a_drain_that_only_waits_which_then_queues_again(engine, cluster, obstacle):
    waiting, rebooting, faulty = pool(cluster, 3, platform_acts_in=None)
    pod = waiting.pod(metadata=MARKED) if obstacle == "a mark" else waiting.guarded_pod()
    batch = engine.client.submit_batch(names([waiting, rebooting]), "reboot")
    before = engine.reaches(waiting, code="DrainBlocked")
    engine.reaches(rebooting, code="AwaitingPlatform")

    engine.publish(faulty)

    engine.reaches(faulty, code="AwaitingPlatform")
    assert engine.reaches(waiting, code="BudgetFull").id == before.id
    assert (waiting.cordoned, waiting.finalizers, pod.untouched) == (False, [], True)
    assert f"a fault on {faulty.name} needs its place" in waiting.event("Requeued")["note"]
    reaches_effects([waiting], ["PreferNoSchedule"])
    until(lambda: DEADLINE not in pod.get()["metadata"].get("annotations", {}))
    for node in waiting, rebooting, faulty:
        node.behave(platform_acts_in=0)
    engine.reaches(waiting, code="DrainBlocked")
    pod.finish()
    assert (batch.wait(45).counts, len(waiting.signals())) == ({"succeeded": 2}, 1)


@TWO_PLACES
def test_a_fault_does_not_undo_a_persons_own_request_or_a_drain_that_is_getting_on(engine, cluster):
    alone, stopping, faulty = pool(cluster, 3, pods_stop_in=None)
    alone.pod(metadata=MARKED)
    stopping.pod()
    engine.submit(alone)
    engine.client.submit_batch([stopping.name], "reboot")
    engine.reaches(alone, code="DrainBlocked")
    engine.reaches(stopping, code="PodsStopping")

    engine.publish(faulty)

    engine.reaches(faulty, code="BudgetFull")
    engine.catch_up(cluster)
    assert cluster.places() == sorted(names([alone, stopping]))
