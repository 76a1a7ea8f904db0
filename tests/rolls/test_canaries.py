"""`--canary` and `verify.kernel`, and the taints of a roll that stops."""

import json
import re

import pytest

from nodemend._sandbox.machines import NEXT_KERNEL
from tests.harness.waiting import until
from tests.rolls.helpers import effects, flat, names, pool, reaches_effects, report, start, started

KERNEL = {"verify": {"kernel": "6.8.*"}}


def install_kernel(*nodes):
    for node in nodes:
        node.annotate({NEXT_KERNEL: "6.8.0-45-generic"})


def test_a_failed_canary_stops_the_roll_and_the_same_command_then_takes_what_lacks_the_kernel(engine, cluster, jobs):
    canary, current, *trained = nodes = pool(cluster, 4)
    install_kernel(current)
    current.reboot()
    job = start(engine, jobs, "train", trained)
    command = [
        "reboot",
        "-l",
        f"pool={cluster.namespace}",
        "--canary",
        "1",
        "--policy",
        "verify.kernel=6.8.*",
        "-y",
        "--wait",
    ]

    first = engine.cli(*command)

    assert (first.returncode, started(cluster), job.restarts) == (1, [canary.name], 0)
    assert "its kernel is 6.5.0-sandbox, and verify.kernel is 6.8.*" in first.stdout
    assert f"it goes on after a `nodemend retry {canary.name}` that succeeds" in first.stderr
    reaches_effects(nodes, [""] * 4)
    batch = re.search(r"batch (\w+):", first.stderr)[1]
    assert f"Stopped the canary {canary.name} has failed" in flat(engine.cli("status", "--batch", batch).stdout)

    install_kernel(*nodes)
    engine.client.retry(canary.name)

    for node in trained:
        engine.reaches(node, state="succeeded")
    again = engine.cli(*command)
    assert (again.returncode, "4 skipped" in again.stdout, current.signals()) == (0, True, [])
    assert job.restarts == 1
    shown = until(
        lambda: (
            (s := json.loads(engine.cli("status", "--batch", batch, "-o", "json").stdout))["roll"]["done"] == 3 and s
        )
    )
    assert (shown["runs"], shown["roll"]["canaries"], shown["roll"]["gpus_interrupted"]) == (
        [],
        {canary.name: "passed"},
        16,
    )


@pytest.mark.parametrize("way_on", ["release", "park", "verify"])
def test_the_next_node_is_the_canary_once_a_person_has_seen_to_the_one_that_failed(engine, cluster, way_on):
    canary, second, third = nodes = pool(cluster, 3)
    second.behave(platform_acts_in=None)
    install_kernel(second, third)
    engine.client.submit_batch(names(nodes), "reboot", canary=1, policy=KERNEL)
    engine.reaches(third, code="CanaryFailed")
    reaches_effects(nodes, [""] * 3)

    if way_on == "verify":
        assert engine.client.verify(canary.name).wait(45).code == "KernelMismatch"
        engine.client.verify(canary.name, policy={"verify": {"kernel": "6.5.*"}})
    else:
        getattr(engine.client, way_on)(canary.name)

    engine.reaches(second, code="AwaitingPlatform")
    engine.reaches(third, code="AwaitingCanary")
    reaches_effects([third], ["PreferNoSchedule"])
    second.behave(platform_acts_in=0)
    engine.reaches(third, state="succeeded")


@pytest.mark.settings(budget={"max_concurrent": 1})
def test_the_same_command_retries_the_failed_canary_that_has_the_only_place(engine, cluster):
    nodes = pool(cluster, 3)
    command = ["reboot", *names(nodes), "--canary", "1", "--policy", "verify.kernel=6.8.*", "--wait"]
    assert engine.cli(*command).returncode == 1
    install_kernel(*nodes)

    again = engine.cli(*command)

    assert (again.returncode, [len(node.signals()) for node in nodes]) == (0, [2, 1, 1]), again.stdout
    assert "has failed" not in again.stdout


def test_cancelling_a_roll_that_was_submitted_again_ends_it_and_status_counts_what_was_left_out(engine, cluster):
    canary, *rest = nodes = pool(cluster, 3)
    engine.client.submit_batch(names(nodes), "reboot", canary=1, policy=KERNEL)
    engine.reaches(rest[1], code="CanaryFailed")
    canary.behave(platform_acts_in=None)
    again = engine.client.submit_batch(names(nodes), "reboot", canary=1, policy=KERNEL)
    engine.reaches(canary, code="AwaitingPlatform")

    assert again.cancel().counts == {"running": 1, "cancelled": 2}

    report(engine, again, lambda roll: roll.left_out == 2)
    assert "0 of 3 done, 1 running, 2 left out" in flat(engine.cli("status", "--batch", again.id).stdout)


def test_cancelling_a_stronger_batch_leaves_the_first_one_stopped(engine, cluster):
    canary, *rest = nodes = pool(cluster, 3)
    engine.client.submit_batch(names(nodes), "reboot", canary=1, policy=KERNEL)
    engine.reaches(rest[1], code="CanaryFailed")
    for node in nodes:
        node.behave(platform_acts_in=None)
    stronger = engine.client.submit_batch(names(nodes), "terminate", canary=1)
    engine.reaches(canary, code="AwaitingPlatform")
    assert engine.submit(cluster.node()).wait(45).state == "succeeded"  # its writes prune the ledger

    stronger.cancel()

    for node in rest:
        assert (engine.reaches(node, code="CanaryFailed").action, node.signals()) == ("reboot", [])


def test_a_fault_after_the_canarys_boot_stops_the_roll_although_the_node_is_repaired(engine, cluster):
    canary, other = nodes = pool(cluster, 2, devices_return_in=None)
    engine.client.submit_batch(names(nodes), "reboot", canary=1)
    engine.reaches(canary, code="NodeUnhealthy")

    engine.publish(canary)
    canary.behave(devices_return_in=0)
    canary.patch_status(capacity={"nvidia.com/gpu": "8"}, allocatable={"nvidia.com/gpu": "8"})

    engine.reaches(canary, state="succeeded")
    assert "it goes on if you submit it again" in engine.reaches(other, code="CanaryFailed").message
    assert other.signals() == []


@pytest.mark.parametrize("action", ["terminate", "drain"])
def test_a_canary_of_another_action_passes_when_that_is_done(engine, cluster, action):
    nodes = pool(cluster, 3)

    batch = engine.client.submit_batch(names(nodes), action, canary=1).wait(45)

    assert batch.counts == {"succeeded" if action == "terminate" else "held": 3}
    assert report(engine, batch, lambda roll: roll.done == 3).canaries == {nodes[0].name: "passed"}


def test_a_roll_whose_places_have_all_failed_lifts_its_taints_so_the_gang_runs_until_it_goes_on(engine, cluster, jobs):
    first, second, third, spare = pool(cluster, 4)
    job = start(engine, jobs, "train", [first, second, third])
    batch = engine.client.submit_batch(names([first, second, third]), "reboot", max_concurrent=1, policy=KERNEL)

    assert "(failed); starts after a `retry`" in report(engine, batch, lambda roll: roll.stopped).stopped
    until(lambda: job.restarts and job.running)
    assert (job.nodes, effects(second, third)) == (names([second, third, spare]), ["", ""])

    install_kernel(first, second, third)
    engine.client.retry(first.name)

    engine.reaches(third, state="succeeded")
    assert job.restarts == 2


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--canary", "3"], "canary: 3 is more than the batch's 2 nodes"),
        (["--max-concurrent", "0"], "max_concurrent: give 1 or more"),
        (["--when-idle", "0"], "when_idle: must be longer than 0s"),
        (["--policy", "verify.kernel=6.[8"], "is not a kernel pattern"),
    ],
)
def test_bad_options_are_refused_before_anything_is_queued(engine, cluster, options, named):
    pool(cluster, 2)
    engine.catch_up(cluster)

    done = engine.cli("reboot", "-l", f"pool={cluster.namespace}", "-y", *options)

    assert (done.returncode, named in flat(done.stderr), engine.client.runs()) == (2, True, [])


@pytest.mark.parametrize("before", ["cordon", "drain"])
def test_a_canary_that_had_another_run_stays_the_only_one_while_its_write_is_slow(stopped, cluster, proxy, before):
    stopped.launch(controller=proxy.env)
    canary, other, bystander = pool(cluster, 3, platform_acts_in=None)
    stopped.submit(canary, before).wait(45)
    proxy.delays = lambda request: (request.method, request.path) == ("PATCH", canary.path)

    batch = stopped.client.submit_batch(names([canary, other]), "reboot", canary=1)
    until(lambda: stopped.client.status(other.name).code != "Accepted")
    stopped.submit(bystander, "cordon").wait(45)  # so admission has had another look
    proxy.delays = lambda request: False

    stopped.reaches(canary, code="AwaitingPlatform")
    assert stopped.client.status(other.name).code == "AwaitingCanary"
    report(stopped, batch, lambda roll: roll.canaries == {canary.name: "open"})
