"""People and programs upgrade their clients later than the engine, or sooner."""

import inspect
import json

import pytest

from tests.harness.engine import xid
from tests.harness.waiting import until


@pytest.fixture
def engine(stopped, current):
    stopped.configure({})
    current.start(stopped)
    return stopped


def test_the_released_cli_submits_and_shows(released, engine, cluster, assert_nothing_misread):
    pool = {"pool": cluster.namespace}
    plain, guarded, faulty = cluster.node(pool), cluster.node(pool), cluster.node()
    pod, selector = guarded.guarded_pod(), f"pool={cluster.namespace}"
    until(lambda: engine.client.fleet().managed == 3)

    previews = released.json(engine, "reboot", "-l", selector, "--dry-run")
    fates = {one["node"]: (one["verdict"], [pod["fate"] for pod in one["pods"]]) for one in previews}
    assert fates == {plain.name: ("admitted", []), guarded.name: ("admitted", ["block"])}
    assert engine.client.runs() == []

    runs = {run["node"]: run for run in released.json(engine, "reboot", "-l", selector, "--yes", "--param", "via=bmc")}
    engine.reaches(plain, id=runs[plain.name]["id"], state="succeeded")
    blocked = engine.reaches(guarded, id=runs[guarded.name]["id"], code="DrainBlocked")
    assert [signal["params"] for signal in plain.signals()] == [{"via": "bmc"}]
    until(lambda: engine.client.fleet().places == {guarded.name: "running"})
    status = released.json(engine, "status")
    assert [(run["id"], run["code"], run["batch"]) for run in status["runs"]] == [
        (blocked.id, "DrainBlocked", blocked.batch)
    ]
    assert (status["engine"]["workers"], status["fleet"]["places"]) == (["current"], {guarded.name: "running"})
    assert pod.full_name in released.cli(engine, "status").stdout
    assert pod.full_name in released.cli(engine, "status", guarded.name).stdout

    event = json.dumps(xid(faulty.name, recommendedAction="CONTACT_SUPPORT"))
    assert released.json(engine, "publish", "-", stdin=event) == {"accepted": 1}
    held = engine.reaches(faulty, state="held")
    shown = released.json(engine, "status", faulty.name)
    assert (shown["run"]["id"], [fault["action"] for fault in shown["faults"]]) == (held.id, ["drain"])
    [heard] = released.json(engine, "history", faulty.name, "--events")
    assert heard["agent"] == "syslog-health-monitor"

    cluster.open_budget()
    assert "back in service" in released.cli(engine, "reboot", plain.name, "--wait", "--reason", "again").stdout
    assert blocked.wait(45).state == "succeeded"
    history = [(run["id"], run["state"]) for run in released.json(engine, "history")]
    assert history == [(run.id, run.state) for run in engine.client.history()]
    assert len(history) == 4
    assert "again" in released.cli(engine, "history", plain.name).stdout
    assert_nothing_misread()


def test_the_released_cli_steers(released, engine, cluster, assert_nothing_misread):
    node, others = cluster.node(), [cluster.node(), cluster.node()]
    node.guarded_pod()

    def said(*arguments, **options):
        return [(run["state"], run["code"]) for run in released.json(engine, *arguments, **options)]

    assert said("drain", node.name, "--policy", "drain.timeout=1s", "--wait", exits=1) == [("failed", "DrainTimeout")]
    assert said("park", node.name) == [("parked", "Parked")]
    assert released.json(engine, "pause", "--reason", "network work") == {"paused": True}
    until(lambda: "network work" in (engine.client.fleet().paused or ""))
    assert [state for state, _ in said("retry", node.name)] == ["queued"]
    [first, _] = released.json(engine, "reboot", *(other.name for other in others))
    assert said("cancel", others[0].name) == [("cancelled", "Cancelled")]
    released.cli(engine, "cancel", "--batch", first["batch"])
    assert engine.client.status(others[1].name).state == "cancelled"
    assert released.json(engine, "resume") == {"paused": False}
    engine.reaches(node, code="DrainTimeout")
    assert node.name in released.cli(engine, "cancel", node.name, exits=1).stderr
    assert [state for state, _ in said("release", node.name)] == ["failed"]
    assert [(one.marks, one.cordoned) for one in (node, *others)] == [([], False)] * 3
    assert_nothing_misread()


def use_the_client(node, other, event):
    """Runs in the release's Python, so it can use nothing else in this file."""
    import nodemend

    with nodemend.Client() as client:
        assert client.engine().workers == ("current",)
        assert client.select(f"kubernetes.io/hostname={node}") == [node]
        [preview] = client.preview([node], "reboot")
        assert (preview.verdict, preview.labels) == ("admitted", {"nodemend.io/reboot": "requested"})

        run = client.submit(node, "reboot", reason="XID 79", policy={"drain": {"timeout": "5m"}}, params={"via": "bmc"})
        *_, last = run.watch(45)
        assert (last.id, last.state, last.reason) == (run.id, "succeeded", "XID 79")
        assert last.timeline[-1].code == "RemediationSucceeded"
        assert client.history(node) == [last] == [client.status(node)]
        assert client.submit("no-such-node", "reboot").wait(45).code == "NodeNotFound"

        assert client.publish(event) == 1
        assert client.submit(other, "drain").wait(45).state == "held"  # it joins the fault's run
        assert [fault.action for fault in client.faults(other)] == ["drain"]
        assert [heard.agent for heard in client.events(other)] == [event["agent"]]
        assert client.park(other, reason="repair").state == "parked"
        assert client.retry(other).wait(45).state == "held"
        refusal = ""
        try:
            client.release(other)
        except nodemend.RefusedError as error:
            refusal = str(error)
        assert "--force" in refusal
        assert client.release(other, force=True).ended

        client.pause(reason="network work")
        batch = client.submit_batch([node, other], "reboot")
        assert client.cancel(node).state == "cancelled"
        assert "network work" in client.fleet().paused
        assert [run.node for run in client.runs()] == [other]
        assert client.batch(batch.id).cancel().counts == {"cancelled": 1}
        client.resume()
        assert client.submit_batch([node, other], "terminate").wait(45).counts == {"succeeded": 2}


def test_the_released_client_works(released, engine, cluster, tmp_path, assert_nothing_misread):
    node, other, script = cluster.node(), cluster.node(), tmp_path / "script.py"
    arguments = (node.name, other.name, xid(other.name, recommendedAction="CONTACT_SUPPORT"))
    script.write_text(f"{inspect.getsource(use_the_client)}\nuse_the_client{arguments!r}\n")
    until(lambda: engine.client.fleet().managed == 2)

    released.run(engine, script)

    assert [signal["action"] for signal in node.signals()] == ["reboot", "terminate"]
    assert (node.get(), other.get()) == (None, None)
    assert_nothing_misread()


@pytest.mark.parametrize(("cli", "served_by"), [("released", "current"), ("current", "released")])
def test_a_cli_examines_and_uses_the_other_engine(cli, served_by, versions, stopped, cluster, assert_nothing_misread):
    cli, node = versions[cli], cluster.node()
    stopped.configure({})
    versions[served_by].start(stopped)

    findings = {(one["check"], one["level"]) for one in cli.json(stopped, "doctor", "--config", stopped.config)}
    assert findings >= {("leader", "ok"), ("workers", "ok"), ("celery", "ok"), ("permissions", "ok")}
    assert [one["verdict"] for one in cli.json(stopped, "drain", node.name, "--dry-run")] == ["admitted"]
    [run] = cli.json(stopped, "drain", node.name, "--policy", "drain.timeout=5m", "--wait")
    assert run["code"] == "Drained"
    assert [(one["id"], one["code"]) for one in cli.json(stopped, "release", node.name)] == [(run["id"], "Released")]
    assert cli.json(stopped, "publish", "-", stdin=json.dumps(xid(node.name))) == {"accepted": 1}
    stopped.reaches(node, action="reboot", state="succeeded")
    assert "back in service" in cli.cli(stopped, "status", node.name).stdout
    assert_nothing_misread()
