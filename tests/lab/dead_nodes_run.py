"""Run by `make lab-chart`: each node loses its power in turn, and nobody helps the chart's engine."""

import pytest

from tests.harness.waiting import until
from tests.lab import bmcs, network
from tests.lab.database import now
from tests.lab.default_chart import FILES, PATIENCE, DefaultChart, example

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture
def chart(stack):
    chart = DefaultChart(stack)
    yield chart
    print(logs := chart.logs())
    assert bmcs.PASSWORD not in logs


@pytest.fixture
def ipmi(chart, stack):
    return {machine: bmcs.Ipmi(chart.lab, stack, machine, network.ADDRESS) for machine in chart.machines}


def install(chart, ipmi):
    """The example's settings, with the lab's BMCs in place of its own."""
    rows = [f"{machine.name},{bmc.host}:{bmc.port}" for machine, bmc in ipmi.items()]
    provider = {"type": "fence_agent", "agent": "fence_ipmilan", "options": {"lanplus": 1, "cipher": 3}}
    provider |= {"inventory": f"{FILES}/machines.csv", "username": bmcs.USERNAME, "password_file": f"{FILES}/password"}
    files = {"machines.csv": "\n".join(["node,address", *rows]), "password": bmcs.PASSWORD}
    chart.install(example() | {"providers": {"bmc": provider}}, files)


def pull_the_plug(chart, machine):
    """From the power-off on, this only looks."""
    database, earlier = chart.database, chart.history()
    database.move_to(machine)
    old, held, began = database.pod["metadata"]["uid"], chart.held_by(machine), now()

    machine.power_off()

    first = database.await_replacement(old, chart.describe, PATIENCE)
    assert first.node != machine.name
    until(lambda: machine.boots[1:] and chart.lab.in_service(machine), chart.describe, PATIENCE)
    print(f"\n{machine.name} held {held}. The database wrote on {first.node} after {first.at - began:.0f}s,", end=" ")
    print(f"and {machine.name} was back in service after {now() - began:.0f}s")
    chart.await_whole()
    wanted = [*((run["node"], run["state"]) for run in earlier), (machine.name, "succeeded")]
    until(lambda: [(run["node"], run["state"]) for run in chart.history()] == wanted, chart.history)


def test_whichever_node_dies_its_database_runs_elsewhere_and_it_comes_back(chart, ipmi):
    install(chart, ipmi)
    with_redis = chart.machine_of(chart.pods("redis")[0])
    first, last = [machine for machine in chart.machines if machine is not with_redis]

    pull_the_plug(chart, first)  # so that Redis has a history to lose
    assert chart.gather_around_redis() is with_redis
    pull_the_plug(chart, with_redis)
    pull_the_plug(chart, last)

    chart.database.assert_one_writer_at_a_time()
    assert [len(machine.boots) for machine in chart.machines] == [2, 2, 2]
    assert [bmc.calls.count("set power 1") for bmc in ipmi.values()] == [1, 1, 1]
    assert all(map(chart.lab.in_service, chart.machines))
