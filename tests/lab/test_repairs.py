"""The engine's real processes repair real kubelets. The far ends' own records are the witnesses."""

import pytest

from tests.harness.cluster import Cluster
from tests.harness.engine import Engine
from tests.lab import bmcs

JOBS = "/api/v1/namespaces/nodemend-jobs"
PATIENCE = 120


@pytest.fixture
def cluster(lab):
    return Cluster(lab)


@pytest.fixture
def engine(lab, machines, cluster):
    """The test starts it."""
    engine = Engine(lab)
    try:
        yield engine
        print(log := engine.log.read_text())
        engine.assert_promises(cluster)
        assert "Traceback" not in log
        assert bmcs.PASSWORD not in log + lab.audit_log.read_text()
    finally:
        engine.stop()
        engine.far_end.close()


@pytest.fixture
def redfish(lab, machines, stack):
    return bmcs.Redfish(lab, stack, machines)


def redfish_provider(bmc):
    """Both machines are Systems of one BMC."""
    inventory = bmc.log.with_name("machines.csv")
    rows = [f"{machine.name},{bmc.address},{machine.uuid}" for machine in bmc.machines.values()]
    inventory.write_text("\n".join(["node,address,system", *rows]))
    login = {"username": bmcs.USERNAME, "password_file": str(bmc.password_file), "ca_file": str(bmc.ca_file)}
    return {"type": "redfish", "inventory": str(inventory), **login}


def boots(machines):
    return [len(machine.boots) for machine in machines]


def assert_back_in_service(lab, machine):
    node = lab.node(machine)
    assert (node["status"]["nodeInfo"]["bootID"], node["spec"].get("unschedulable")) == (machine.boots[-1], None)


def test_a_reboot_through_redfish(lab, machines, engine, redfish):
    engine.start({"providers": {"bmc": redfish_provider(redfish)}, "remediate": {"provider": "bmc"}})

    run = engine.submit(machines[0]).wait(PATIENCE)

    assert run.state == "succeeded", run.message
    assert (redfish.calls, boots(machines)) == ([("n1", "ForceOff"), ("n1", "On")], [2, 1])
    assert_back_in_service(lab, machines[0])
