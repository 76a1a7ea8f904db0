"""A node is cut off and runs on, with a database on it. The file that its pods write is the witness."""

import pytest

from tests.chaos.sabotage import start_sabotaged
from tests.harness.cluster import OUT_OF_SERVICE, Cluster
from tests.harness.engine import Engine
from tests.harness.waiting import until
from tests.lab.database import Database, now
from tests.lab.fixed_bmc import FixedBmc

PATIENCE = 120
RULE = {"name": "dead", "condition": {"type": "Ready", "status": "Unknown", "for": "0s"}, "action": "reboot"}


@pytest.fixture(autouse=True)
def cluster(lab):
    """First of all, so that its audit log has the Nodes' registration."""
    return Cluster(lab)


@pytest.fixture
def database(lab, machines, workloads):
    return Database(lab, workloads, machines[0])


@pytest.fixture
def bmc(lab, machines):
    """Its power cut takes longer than a pod's start on an idle host, so an engine that does not wait shows."""
    with FixedBmc(lab, machines, delay=5) as bmc:
        yield bmc


@pytest.fixture
def settings(bmc):
    repair = {"providers": {"bmc": bmc.provider}, "remediate": {"provider": "bmc"}}
    return repair | {"rules": [RULE], "verify": {"stable_for": "1s"}}


@pytest.fixture
def engine(lab, database, bmc):
    """The test starts it."""
    engine = Engine(lab)
    try:
        yield engine
        print(log := engine.log.read_text())
        assert "Traceback" not in log
    finally:
        engine.stop()
        engine.far_end.close()


def cut_off_and_fail_over(database, machine):
    """Returns the old pod's last line and the new one's first, once the old one can write no more."""
    old = database.pod["metadata"]["uid"]
    machine.cut_off()
    first = database.await_replacement(old)

    def last():
        return [line for line in database.lines() if line.uid == old][-1]

    until(lambda: not machine.is_on or machine.boots[1:] or last().at > first.at)
    database.assert_one_writer_at_a_time()
    return last(), first


def reasons(lab, machine):
    return [event["reason"] for event in lab.objects.events(lab.node(machine)["metadata"]["uid"])]


def was_tainted(cluster):
    versions = [entry["responseObject"] for entry in cluster.writes("nodes")]
    return any(taint["key"] == OUT_OF_SERVICE for node in versions for taint in node["spec"].get("taints", []))


def pods_created(cluster):
    answered = [entry.get("responseObject", {}) for entry in cluster.audit(None) if entry["verb"] == "create"]
    return sum(one.get("kind") == "Pod" for one in answered)


def test_the_replacement_writes_only_after_the_old_pod_has_stopped(
    lab, machines, database, bmc, engine, settings, cluster
):
    n1, n2 = machines
    engine.start(settings)
    asked_off, reset = [], bmc.reset
    bmc.reset = lambda *call: asked_off.append(now()) or reset(*call)

    last, first = cut_off_and_fail_over(database, n1)

    assert (last.node, first.node) == ("n1", "n2")
    assert asked_off[0] < last.at < first.at  # so it was the BMC that stopped the old pod
    run = engine.client.status("n1").wait(PATIENCE)
    assert run.state == "succeeded", run.message
    until(lambda: lab.in_service(n1), lambda: lab.node(n1))
    assert (bmc.calls, len(n1.boots), len(n2.boots)) == ([("n1", "ForceOff"), ("n1", "On")], 2, 1)
    assert was_tainted(cluster)
    assert pods_created(cluster) == 2  # Kubernetes' own eviction has not hit the replacement
    database.assert_one_writer_at_a_time()  # the boot has not brought the old pod back
    engine.assert_promises(cluster)


def test_with_the_bmc_unreachable_too_there_is_no_replacement(lab, machines, database, bmc, engine, settings, cluster):
    n1, old = machines[0], database.pod["metadata"]["uid"]
    engine.start(settings | {"fence": {"timeout": "5s"}})

    bmc.close()
    n1.cut_off()

    until(lambda: "FenceTimeout" in reasons(lab, n1), lambda: reasons(lab, n1), PATIENCE)
    until(lambda: "deletionTimestamp" in database.pod["metadata"], lambda: engine.client.status("n1"))
    evicted = now()
    until(lambda: database.lines()[-1].at > evicted)
    assert not was_tainted(cluster)
    assert (database.pod["metadata"]["uid"], {line.uid for line in database.lines()}) == (old, {old})
    assert engine.client.status("n1").stage == "drain"
    engine.assert_promises(cluster)


def test_an_engine_that_taints_first_gives_the_file_two_writers(machines, database, bmc, engine, settings, tmp_path):
    """It frees the pods as if on a person's word, and power-cycles afterwards."""
    taint = 'fence.confirmed_by, fence.lease = "nobody", verdict.lease; _proved(patch)'
    start_sabotaged(engine, tmp_path, "_decisions/runs/fencing", "_power_off(patch, verdict)", taint, settings)
    bmc.powers_off_in = PATIENCE  # so that it loses the race on a busy host too

    with pytest.raises(AssertionError, match="two pods wrote at once"):
        cut_off_and_fail_over(database, machines[0])
