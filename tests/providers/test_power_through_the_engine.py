"""`redfish` and `fence_agent` through the real engine, with an inventory each."""

import uuid

import pytest

from tests.harness.bmc_faults import FaultyBmcs
from tests.harness.fence_agent import Agent
from tests.harness.rack import OFF_AND_ON, Rack
from tests.harness.waiting import until


@pytest.fixture(scope="module")
def rack(sandbox):
    rack = Rack(sandbox, FaultyBmcs)
    with rack.bmcs:
        yield rack


@pytest.fixture(scope="module")
def agent(tmp_path_factory, rack):
    return Agent(tmp_path_factory.mktemp("agent"), "1", "2", "3", password=rack.bmcs.password)


@pytest.fixture
def settings(rack, agent):
    for name in ("bmcs.csv", "plugs.csv"):
        (agent.folder / name).write_text("node,address\nnobody,127.0.0.1\n")
    bmc = rack.provider | {"address": "", "inventory": str(agent.folder / "bmcs.csv"), "call_timeout": "30s"}
    pdu = bmc | {"type": "fence_agent", "agent": str(agent.path), "inventory": str(agent.folder / "plugs.csv")}
    return {"providers": {"bmc": bmc, "pdu": pdu}}


def test_a_bmc_that_lags_and_then_refuses_on_for_a_while_boots_its_machine_once(engine, cluster, rack, agent):
    node, neighbour = rack.node(cluster), rack.node(cluster)
    rows = [f"{one.name.upper()};{rack.bmcs.url};{one.name}\r\n" for one in (node, neighbour)]
    (agent.folder / "bmcs.csv").write_text("".join(["Node;Address;System\r\n", *rows]), encoding="utf-8-sig")
    rack.bmcs.stale_for, rack.bmcs.refuses_on_for = 0.5, 2

    run = engine.submit(node, remediate={"provider": "bmc"}).wait(60)

    assert (run.state, rack.calls(node), rack.calls(neighbour)) == ("succeeded", OFF_AND_ON, [])


def test_a_fence_agent_reboots_one_machine_and_terminates_another(engine, cluster, agent, rack):
    first, second = cluster.node(), cluster.node()
    rows = [f"{name},pdu,{plug}\n" for plug, name in enumerate((first.name, second.name, uuid.uuid4()), 1)]
    (agent.folder / "plugs.csv").write_text("".join(["node,address,system\n", *rows]))

    reboot = engine.submit(first, remediate={"provider": "pdu"})
    until(lambda: ("1", "power_on") in agent.effects(), agent.effects)
    first.reboot()
    assert reboot.wait(60).state == "succeeded"
    assert engine.submit(second, "terminate", remediate={"provider": "pdu"}).wait(60).state == "succeeded"

    assert agent.effects() == [("1", "power_off"), ("1", "power_on"), ("2", "power_off")]
    assert second.get() is None
    assert rack.bmcs.password not in engine.log.read_text() + str(first.events())
