"""The checker objects to an engine whose Jobs were broken on purpose."""

from functools import partial

import pytest

from tests.chaos.sabotage import assert_objects
from tests.harness import jobs
from tests.harness.waiting import until

JOBS = "_decisions/stages/jobs"


@pytest.fixture
def broken(sabotage):
    return partial(sabotage, jobs={"burn-in": jobs.job()}, verify={"jobs": ["burn-in"]})


def test_promise_12_a_return_after_a_job_that_failed(broken, cluster):
    engine = broken("_decisions/runs/job_results", "    if not job.required:", "    if True:")
    jobs.fails(node := cluster.node())

    engine.submit(node)

    assert_objects(engine, cluster, 12, "the Job burn-in had not passed")


def test_promise_12_a_pass_from_an_earlier_boot(broken, cluster):
    engine = broken(JOBS, "return node.booted_since(job.boot_id)", "return False")
    node = cluster.node(jobs_end_in=None, loses_devices=False)
    engine.submit(node)
    engine.reaches(node, code="JobRunning")
    node.label({"later": "than-the-pod"})
    node.reboot()

    jobs.exits(node, 0)

    assert_objects(engine, cluster, 12, "from before its boot")


def test_promise_12_a_job_that_is_created_again(broken, cluster):
    right = 'return Finding("lost", "someone deleted it")'
    engine = broken(JOBS, right, 'job.uid = ""; return Finding("starting")')
    node = cluster.node(jobs_end_in=None)
    engine.submit(node)
    engine.reaches(node, code="JobRunning")

    path = f"{jobs.PATH}/{jobs.jobs_of(node)[0]['metadata']['name']}"
    cluster.api.request("DELETE", path, {"propagationPolicy": "Background"})
    until(lambda: len(jobs.created(node)) == 2)
    node.behave(jobs_end_in=0)

    assert_objects(engine, cluster, 12, "was run twice")
