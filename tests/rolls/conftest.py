from contextlib import closing

import pytest

from tests.harness.gangs import JobController


@pytest.fixture
def jobs(engine, cluster):
    with closing(JobController(cluster.objects, cluster.namespace)) as controller:
        yield controller
    assert "watch broke" not in engine.log.read_text()
