"""A roll through a new leader, the loss of Redis, a closed window and `uninstall`."""

import pytest

from tests.chaos.sabotage import assert_objects, start_sabotaged
from tests.harness.waiting import until
from tests.rolls.helpers import effects, names, pool, reaches_effects, report, start, started
from tests.workers.controller.test_fleet import CLOSED

PREFER, BAR = "PreferNoSchedule", "NoSchedule"


def test_a_batch_keeps_its_options_order_and_account_without_its_leader_and_redis(engine, cluster, jobs):
    nodes = pool(cluster, 7, platform_acts_in=None)
    large, small = start(engine, jobs, "large", nodes[0:3], 4), start(engine, jobs, "small", nodes[3:6], 2)
    batch = engine.client.submit_batch(names(nodes), "reboot", canary=1, max_concurrent=1)
    order = [nodes[n] for n in (6, 3, 4, 5, 0, 1, 2)]

    for done, node in enumerate(order):
        engine.reaches(node, code="AwaitingPlatform")
        if done < 2:
            before = report(engine, batch, lambda roll, done=done: (roll.done, roll.gangs_interrupted) == (done, done))
            engine.stop()
            engine.lose_redis()
            engine.restart()
            after = report(engine, batch, lambda roll: roll.next)
            kept = ("done", "canary", "canaries", "max_concurrent", "interrupted")
            assert [getattr(after, name) for name in kept] == [getattr(before, name) for name in kept]
            assert after.next == tuple(names(order[done + 1 :]))
            assert effects(*nodes[4:6]) == [BAR if done else PREFER] * 2
        node.behave(platform_acts_in=0)

    assert report(engine, batch, lambda roll: roll.done == 7).gangs_interrupted == 2
    assert (started(cluster), large.restarts, small.restarts) == (names(order), 1, 1)


def test_a_new_leader_does_not_taint_a_roll_that_has_stopped(engine, cluster):
    nodes = pool(cluster, 3)
    batch = engine.client.submit_batch(names(nodes), "reboot", canary=1, policy={"verify": {"kernel": "7.*"}})
    report(engine, batch, lambda roll: roll.stopped)
    reaches_effects(nodes, [""] * 3)
    writes = len(cluster.writes("nodes", nodes[2].name))

    engine.stop()
    engine.lose_redis()
    engine.restart()

    report(engine, batch, lambda roll: roll.stopped)
    engine.catch_up(cluster)
    assert (len(cluster.writes("nodes", nodes[2].name)), started(cluster)) == (writes, [nodes[0].name])


def test_a_pause_keeps_a_gang_barred_and_a_window_that_closes_lets_it_run(engine, cluster, jobs):
    first, second = nodes = pool(cluster, 2, platform_acts_in=None)
    job = start(engine, jobs, "train", nodes)
    batch = engine.client.submit_batch(names(nodes), "reboot", max_concurrent=1, in_window=True)
    engine.reaches(first, code="AwaitingPlatform")
    engine.client.pause()
    first.behave(platform_acts_in=0)
    engine.reaches(second, code="Paused")
    roll = report(engine, batch, lambda roll: roll.done and roll.kept_waiting)
    assert (effects(second), roll.ends) == ([BAR], None)

    engine.restart(CLOSED.kwargs)
    engine.client.resume()

    engine.reaches(second, code="OutsideWindow")
    reaches_effects([second], [PREFER])
    until(lambda: job.running)


def test_a_taint_that_someone_removes_comes_back_and_uninstall_lifts_them_all(engine, cluster):
    nodes = pool(cluster, 3, platform_acts_in=None)
    engine.client.submit_batch(names(nodes), "reboot", max_concurrent=1)
    reaches_effects(nodes, ["", PREFER, PREFER])
    nodes[1].patch(spec={"taints": None})
    reaches_effects(nodes, ["", PREFER, PREFER])
    engine.stop()

    done = engine.cli("uninstall", "--yes")

    assert (done.returncode, effects(*nodes)) == (0, [""] * 3)


@pytest.mark.breaks_promises
def test_the_checker_objects_to_a_taint_that_outlives_its_run(stopped, cluster, tmp_path):
    engine = start_sabotaged(stopped, tmp_path, "_decisions/node_patch", "self.run and self.run.pending", "True", {})
    nodes = pool(cluster, 2, platform_acts_in=None)
    batch = engine.client.submit_batch(names(nodes), "reboot", max_concurrent=1)
    reaches_effects(nodes, ["", PREFER])

    batch.cancel()

    assert_objects(engine, cluster, 5, f"{nodes[1].name} has the pending taint")
