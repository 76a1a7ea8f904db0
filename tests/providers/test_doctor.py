"""`doctor` asks every provider about every node, from a worker, and changes nothing."""

import json
import uuid

import pytest

from nodemend._programs.child import free_port
from tests.harness.waiting import until


@pytest.fixture
def inventory(sandbox, rack):
    file = sandbox.folder / "machines.csv"

    def write(*rows):
        file.with_suffix(".new").write_text("\n".join(["node,address,password_file", *map(",".join, rows)]))
        file.with_suffix(".new").replace(file)

    write(("elsewhere", rack.bmcs.address.format(name="elsewhere"), ""))
    write.file = file
    return write


@pytest.fixture
def settings(rack, inventory):
    provider = {key: value for key, value in rack.provider.items() if key != "address"}
    return {"providers": {"bmc": provider | {"inventory": str(inventory.file)}}, "remediate": {"provider": "bmc"}}


def findings(engine):
    done = engine.cli("doctor", "-o", "json")
    return done.returncode, [one for one in json.loads(done.stdout) if one["check"].startswith("provider")]


def test_it_finds_each_kind_of_problem_groups_equal_ones_and_changes_nothing(engine, cluster, rack, inventory):
    kinds = ("sound", "swapped", "locked", "silent", "unlisted", "blank", "dark")
    nodes = {kind: sorted((rack.node(cluster) for _ in range(2)), key=lambda node: node.name) for kind in kinds}
    wrong = rack.password_file.with_name("wrong-password")
    wrong.write_text("not-the-password")
    rows = {node.name: [node.name, rack.bmcs.address.format(name=node.name), ""] for k in kinds for node in nodes[k]}
    for one, other in zip(nodes["swapped"], reversed(nodes["swapped"]), strict=True):
        rows[one.name][1] = rack.bmcs.address.format(name=other.name)
    for index in range(2):
        rows[nodes["locked"][index].name][2] = str(wrong)
        rows[nodes["silent"][index].name][1] = f"http://127.0.0.1:{free_port()}"
        del rows[nodes["unlisted"][index].name]
        nodes["blank"][index].system.uuid = str(uuid.UUID(int=0))
        nodes["dark"][index].system.power = "Off"
    inventory(*rows.values())
    resets = len(rack.bmcs.resets)

    code, (summary, *problems) = findings(engine)

    by_kind = {kind: [one for one in problems if one["nodes"] == [n.name for n in nodes[kind]]] for kind in kinds}
    assert {kind: [one["level"] for one in found] for kind, found in by_kind.items()} == {
        "sound": [],
        "blank": ["warning"],
        **{kind: ["error"] for kind in ("swapped", "locked", "silent", "unlisted", "dark")},
    }
    assert (code, len(problems)) == (1, 6)
    assert "it reaches 6 of 14 nodes; 4 on, 2 off" in summary["message"]
    assert "another machine" in by_kind["swapped"][0]["message"]
    assert all(node.name in by_kind["blank"][0]["message"] for node in nodes["blank"])
    assert sum(request.path.startswith(f"/{nodes['locked'][0].name}/") for request in rack.bmcs.requests) == 1
    assert (len(rack.bmcs.resets), cluster.writes("nodes")) == (resets, [])


def test_a_wrong_password_is_tried_twice_at_a_chassis_however_many_nodes_it_has(engine, cluster, rack, inventory):
    names = sorted(rack.node(cluster).name for _ in range(8))
    wrong = rack.password_file.with_name("wrong-password")
    wrong.write_text("not-the-password")
    inventory(*((name, f"{rack.bmcs.url}/redfish/v1/Systems/{name}", str(wrong)) for name in names))
    before = len(rack.bmcs.requests)

    _, [refused] = findings(engine)

    assert (refused["nodes"], "refused the login" in refused["message"]) == (names, True)
    assert len(rack.bmcs.requests) - before == 2


def test_an_inventory_that_turns_bad_is_reported_and_no_call_is_made_on_a_guess(engine, cluster, rack, inventory):
    node = rack.node(cluster)
    row = (node.name, rack.bmcs.address.format(name=node.name), "")
    inventory(row)
    assert [one["level"] for one in findings(engine)[1]] == ["ok"]

    inventory(row, row)

    assert "line" in until(lambda: engine.client.fleet().set_aside.get("provider bmc"))
    engine.publish(node)
    assert (engine.reaches(node, state="failed").code, rack.calls(node)) == ("ProviderMisconfigured", [])
    inventory(row)
    until(lambda: not engine.client.fleet().set_aside)
    assert engine.client.retry(node.name).wait(45).state == "succeeded"
