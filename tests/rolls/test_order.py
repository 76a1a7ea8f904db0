"""Rolls with the real scheduler, and a job controller that restarts a whole gang when it loses a pod."""

import json

import pytest

from tests.harness.cluster import MARKED
from tests.harness.waiting import until
from tests.rolls.helpers import effects, flat, names, pool, reaches_effects, report, start, started

PREFER, BAR = "PreferNoSchedule", "NoSchedule"


def test_idle_nodes_go_first_then_each_gang_once_and_a_lone_replica_moves_once(engine, cluster, jobs):
    nodes = pool(cluster, 9)
    large, small = start(engine, jobs, "large", nodes[0:8:3]), start(engine, jobs, "small", nodes[1:5:3])
    lone = start(engine, jobs, "web", nodes[2:3], 0, gang=False)

    batch = engine.client.submit_batch(names(nodes), "reboot", max_concurrent=1).wait(90)

    assert batch.counts == {"succeeded": 9}
    assert started(cluster) == [nodes[n].name for n in (5, 7, 8, 2, 1, 4, 0, 3, 6)]
    until(lambda: large.running and small.running and lone.running)
    assert (large.restarts, small.restarts, lone.restarts, effects(*nodes)) == (1, 1, 1, [""] * 9)
    roll = report(engine, batch, lambda roll: roll.done == 9)
    assert [(gang.name.partition("/")[2], gang.gpus, gang.nodes) for gang in roll.interrupted] == [
        ("small", 16, 2),
        ("large", 24, 3),
    ]


def test_on_a_full_pool_gangs_that_share_a_node_or_reach_beyond_the_batch_are_interrupted_once(engine, cluster, jobs):
    nodes = pool(cluster, 7)
    whole = start(engine, jobs, "whole", [*nodes[0:2], nodes[6]])
    halves = [start(engine, jobs, name, some, 4) for name, some in (("a", nodes[2:4]), ("b", nodes[3:6]))]
    for node in nodes[2], nodes[4], nodes[5]:
        node.patch_status(allocatable={"nvidia.com/gpu": "4"}, capacity={"nvidia.com/gpu": "4"})

    batch = engine.client.submit_batch(names(nodes[:6]), "reboot", max_concurrent=2).wait(90)

    assert batch.counts == {"succeeded": 6}
    assert [job.restarts for job in (whole, *halves)] == [1, 1, 1]
    assert set(started(cluster)[:4]) == set(names(nodes[2:6]))


def test_a_gang_is_barred_before_its_first_eviction_and_status_says_when_that_keeps_it_waiting(engine, cluster, jobs):
    first, second, third, *others = nodes = pool(cluster, 7, platform_acts_in=None)
    job = start(engine, jobs, "train", nodes[:3])
    start(engine, jobs, "later", others)

    batch = engine.client.submit_batch(names(nodes), "reboot", max_concurrent=1)

    report(engine, batch, lambda roll: roll.kept_waiting)
    assert effects(*nodes) == ["", BAR, BAR, *[PREFER] * 4]
    [eviction] = cluster.writes("pods", subresource="eviction")
    for node in second, third:
        bar = next(
            one for one in cluster.writes("nodes", node.name) if '"NoSchedule"' in json.dumps(one["requestObject"])
        )
        assert int(bar["responseObject"]["metadata"]["resourceVersion"]) < version_at_eviction(cluster, eviction)
    for shown in (["--batch", batch.id], [], [second.name]):
        said = flat(engine.cli("status", *shown).stdout)
        assert f"JobSet {cluster.namespace}/train cannot run: the taint nodemend.io/pending" in said

    batch.cancel()

    assert effects(*nodes) == [""] * 7
    first.behave(platform_acts_in=0)
    until(lambda: job.running)
    assert report(engine, batch, lambda roll: roll.done == 1).kept_waiting == ()


def version_at_eviction(cluster, eviction):
    """That of the first write to the pod that the eviction led to."""
    writes = (
        one for one in cluster.audit(None) if one.get("objectRef", {}).get("name") == eviction["objectRef"]["name"]
    )
    deletion = next(one for one in writes if one["verb"] == "delete" and one.get("responseObject"))
    return int(deletion["responseObject"]["metadata"]["resourceVersion"])


def test_spare_places_start_the_next_gang_within_the_budget(engine, cluster, jobs):
    nodes = pool(cluster, 5, platform_acts_in=None)
    start(engine, jobs, "large", nodes[:3])
    start(engine, jobs, "small", nodes[3:])

    engine.client.submit_batch(names(nodes), "reboot", max_concurrent=3)

    reaches_effects(nodes, ["", BAR, BAR, "", ""])
    assert engine.reaches(nodes[1], code="BatchFull").summary.startswith("its batch allows 3 nodes at a time")


def test_a_gang_that_ends_or_begins_during_the_roll_changes_the_order(engine, cluster, jobs):
    nodes = pool(cluster, 5)
    nodes[0].behave(platform_acts_in=None)
    start(engine, jobs, "small", nodes[2:3])
    ending = start(engine, jobs, "ending", nodes[3:])
    batch = engine.client.submit_batch(names(nodes), "reboot", max_concurrent=1)
    report(engine, batch, lambda roll: roll.next == tuple(names(nodes[1:])))

    jobs.finish(ending)
    start(engine, jobs, "new", nodes[1:2], 4)

    report(engine, batch, lambda roll: roll.next == tuple(nodes[n].name for n in (3, 4, 1, 2)))
    nodes[0].behave(platform_acts_in=0)
    batch.wait(90)
    assert (started(cluster)[:4], ending.restarts) == ([nodes[n].name for n in (0, 3, 4, 1)], 0)


def test_a_batch_that_arrives_over_many_turns_still_begins_with_its_last_and_only_idle_node(engine, cluster, jobs):
    *busy, idle = nodes = pool(cluster, 70, platform_acts_in=None)
    start(engine, jobs, "train", busy)

    batch = engine.client.submit_batch(names(nodes), "reboot", max_concurrent=1)

    engine.reaches(idle, code="AwaitingPlatform")
    assert (started(cluster), effects(*busy)) == ([idle.name], [PREFER] * 69)
    batch.cancel()


def test_the_plan_shows_the_order_the_jobs_their_room_and_a_lone_replica_and_changes_nothing(engine, cluster, jobs):
    nodes = pool(cluster, 6)
    cluster.objects.add_workload("Deployment", cluster.namespace, "api", nodeName=nodes[5].name)
    cluster.objects.add_workload("Deployment", cluster.namespace, "web", 2, nodeName=nodes[4].name)
    cluster.running(3)
    start(engine, jobs, "large", nodes[:3], **MARKED)
    start(engine, jobs, "small", nodes[3:4])
    asked = ["reboot", "-l", f"pool={cluster.namespace}", "--canary", "1", "--dry-run"]

    said = flat(engine.cli(*asked).stdout.replace(f"{cluster.namespace}-", "n").replace(cluster.namespace, "ml"))
    previews = json.loads(engine.cli(*asked, "-o", "json").stdout)

    assert (
        "Order 1 n4: canary; no gang 2 n5: no gang "
        "3 n3 - interrupts JobSet ml/small (8 GPUs on 1 node); there is room for it elsewhere "
        "4-6 n0, n1, n2: the drain would wait for pods - interrupts JobSet ml/large (24 GPUs on 3 nodes); no room"
    ) in said
    assert "It would interrupt 2 gangs, with 32 GPUs" in said
    assert [len(one["goes_down"]) for one in previews] == [0, 0, 0, 0, 1, 1]
    assert "warning: ReplicaSet ml/api-" in said
    assert [(one["turn"], one["code"]) for one in previews][3:] == [
        (3, "AwaitingCanary"),
        (1, "Admitted"),
        (2, "AwaitingCanary"),
    ]
    assert cluster.writes("nodes") == []


def test_a_plan_for_many_nodes_says_the_same_of_each_without_reading_its_pods(engine, cluster, jobs):
    nodes = pool(cluster, 101)
    nodes[0].guarded_pod()
    nodes[1].pod(metadata=MARKED, volumes=[{"name": "scratch", "emptyDir": {}}])
    start(engine, jobs, "train", nodes[1:3])
    few = engine.client.preview(names(nodes[:3]), "reboot")
    cluster.begin_audit()

    many = engine.client.preview(names(nodes), "reboot")

    assert [one.pods for one in many[:3]] == [one.pods for one in few]
    assert [one for one in cluster.audit() if "spec.nodeName" in one["requestURI"]] == []
    said = flat(engine.cli("reboot", "-l", f"pool={cluster.namespace}", "--dry-run").stdout)
    assert "a PodDisruptionBudget blocks 1 node; -o json has each node" in said
    assert f"{nodes[50].name}: reboot" not in said


@pytest.mark.settings(
    gang_keys=["example.com/run"],
    rules=[{"name": "kernel", "condition": {"type": "RebootRequired"}, "action": "reboot", "planned": True}],
    budget={"max_concurrent": 1},
)
def test_a_planned_rule_interrupts_a_gang_of_gang_keys_once_and_taints_nothing_before_that(engine, cluster, jobs):
    nodes = pool(cluster, 3)
    job = jobs.start("train", names(nodes[:2]), gang=False, annotations={"example.com/run": "7"})
    until(lambda: all(one.gangs for one in engine.client.preview(names(nodes[:2]), "reboot")))
    engine.client.pause()
    for node in nodes:
        node.condition("RebootRequired", "True")
        engine.reaches(node, code="Paused")
        node.behave(platform_acts_in=None)
    assert effects(*nodes) == [""] * 3

    engine.client.resume()

    for node in nodes[2], nodes[0], nodes[1]:
        engine.reaches(node, code="AwaitingPlatform")
        assert effects(nodes[1]) == [BAR if node is nodes[0] else ""]
        node.condition("RebootRequired", "False")
        node.behave(platform_acts_in=0)
    until(lambda: job.running)
    assert job.restarts == 1
