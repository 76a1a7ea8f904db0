"""A roll whose controller is killed at two of every three writes to a Node."""

from contextlib import closing, suppress
from itertools import cycle

import pytest

from nodemend import UnavailableError
from tests.chaos.supervision import Supervised
from tests.chaos.taps import AFTER, BEFORE, Tap
from tests.harness.gangs import JobController
from tests.harness.waiting import until
from tests.rolls.helpers import effects, names, pool, reaches_effects, start


@pytest.fixture
def crashes(stopped):
    """The faults so far."""
    faults, struck = cycle([BEFORE, AFTER, None]), []

    def meet(kind):
        if kind.startswith("PATCH node") and (fault := next(faults)):
            struck.append(fault)
            return fault
        return None

    stopped.configure({"lease": "1s"})
    stopped.spawn("worker")
    tap = Tap(stopped.sandbox, meet)
    controller = Supervised(["controller", "--config", stopped.config], stopped.env | tap.env, stopped.log)
    tap.kill = controller.kill
    until(lambda: stopped.client.fleet() and stopped.client.engine().workers, stopped.log.read_text)
    yield struck
    controller.stop()
    tap.close()
    assert controller.crashes == []


@pytest.mark.parametrize("ending", ["it is finished", "it is cancelled"])
def test_no_crash_strands_a_taint_or_interrupts_a_gang_twice(stopped, cluster, crashes, ending):
    *trained, idle = nodes = pool(cluster, 4, platform_acts_in=None)
    idle.behave(platform_acts_in=0)
    with closing(JobController(cluster.objects, cluster.namespace)) as jobs:
        job = start(stopped, jobs, "train", trained)
        batch = stopped.client.submit_batch(names(nodes), "reboot", canary=1, max_concurrent=1)
        stopped.reaches(trained[0], code="AwaitingPlatform")
        assert effects(*nodes) == ["", "NoSchedule", "NoSchedule", ""]

        if ending == "it is cancelled":
            with suppress(UnavailableError):  # the commands are stored
                batch.cancel()
            reaches_effects(nodes, [""] * 4)
        for node in trained:
            node.behave(platform_acts_in=0)

        counts = batch.wait(90).counts
        until(lambda: job.running)
    assert counts == ({"succeeded": 4} if ending == "it is finished" else {"succeeded": 2, "cancelled": 2})
    assert (job.restarts, effects(*nodes), len(crashes) >= 4) == (1, [""] * 4, True)
