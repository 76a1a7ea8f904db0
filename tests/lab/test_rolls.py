"""A roll on real kubelets, with a gang whose containers really run."""

import os
from contextlib import closing

from tests.harness.gangs import JobController
from tests.harness.waiting import until
from tests.lab import bmcs
from tests.lab.images import BUSYBOX
from tests.lab.test_repairs import PATIENCE, cluster, engine, ipmi_provider  # noqa: F401

APART = {"labelSelector": {"matchLabels": {"example.com/job": "train"}}, "topologyKey": "kubernetes.io/hostname"}
TRAINER = {
    "containers": [{"name": "main", "image": BUSYBOX}],
    "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}},
    "terminationGracePeriodSeconds": 1,
}


def test_a_roll_with_a_canary_moves_a_two_node_gang_once(lab, machines, engine, workloads, stack):  # noqa: F811
    n1, n2, n3 = everyone = [*machines, *lab.add_machines("n3")]
    provider = ipmi_provider(*(bmcs.Ipmi(lab, stack, machine) for machine in everyone))
    kernel = {"kernel": os.uname().release.partition(".")[0] + ".*"}  # in the settings, where it skips no node
    engine.start({"providers": {"bmc": provider}, "remediate": {"provider": "bmc"}, "verify": kernel})
    until(lambda: lab.objects.get(f"{workloads.path}/serviceaccounts/default"))
    job = stack.enter_context(closing(JobController(lab.objects, workloads.namespace))).start(
        "train", ["n1", "n2"], 0, spec=TRAINER
    )
    until(lambda: job.running, lambda: job, PATIENCE)

    batch = engine.client.submit_batch(["n1", "n2", "n3"], "reboot", canary=1, max_concurrent=1).wait(3 * PATIENCE)

    assert batch.counts == {"succeeded": 3}
    until(lambda: job.running and all(map(lab.in_service, everyone)), lambda: job, PATIENCE)
    assert [run.node for run in sorted(batch.runs, key=lambda run: run.ended)] == ["n3", "n1", "n2"]
    assert (job.restarts, [len(machine.boots) for machine in (n1, n2, n3)]) == (1, [2, 2, 2])
    roll = engine.client.roll(batch.id)
    assert (roll.canaries, [gang.nodes for gang in roll.interrupted]) == ({"n3": "passed"}, [2])
    again = engine.client.submit_batch(["n1", "n2", "n3"], "reboot", canary=1, policy={"verify": kernel})
    assert {run.code for run in again.wait(PATIENCE).runs} == {"HasKernel"}
