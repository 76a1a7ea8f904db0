"""One version leaves a node in every state, and the other takes them all over."""

import json
import re
from base64 import b64decode
from difflib import unified_diff
from pprint import pformat
from types import SimpleNamespace

import pytest

from tests.handover.manual import KARPENTER, OPT_OUTS, remove_newer_marks
from tests.harness.checker.taints import PENDING
from tests.harness.cluster import FINALIZERS
from tests.harness.waiting import until

PLACES = 14  # as many as `leave_runs` fills
SETTINGS = {
    "budget": {"max_concurrent": PLACES},
    "protect_selector": "protected",
    "rules": [{"name": "deadlock", "condition": {"type": "KernelDeadlock"}, "action": "reboot"}],
    "gates": [{"name": "gpu", "nodes": "gated", "conditions": [{"type": "Driver"}], "taint": {"key": "a.example/gpu"}}],
}
BURN_IN = {"burn-in": "passed"}
NO_PLATFORM = {"platform_acts_in": None}

# Each node's state and code as the first version leaves it, and as its run must end.
LEFT_AND_ENDED = {
    "finished": ("succeeded RemediationSucceeded", "succeeded RemediationSucceeded"),
    "terminated": ("succeeded RemediationSucceeded", "succeeded RemediationSucceeded"),
    "blocked": ("running DrainBlocked", "succeeded RemediationSucceeded"),
    "attached": ("running VolumesAttached", "succeeded RemediationSucceeded"),
    "signalled": ("running AwaitingPlatform", "succeeded RemediationSucceeded"),
    "followed": ("running AwaitingPlatform", "succeeded Rebooted"),
    "in_celery": ("running AwaitingPlatform", "succeeded RemediationSucceeded"),
    "called": ("running PlatformWorking", "succeeded RemediationSucceeded"),
    "verifying": ("running NodeUnhealthy", "succeeded RemediationSucceeded"),
    "deadlocked": ("running NodeUnhealthy", "succeeded RemediationSucceeded"),
    "cordoned": ("held Cordoned", "succeeded Released"),
    "drained": ("held Drained", "succeeded Released"),
    "faulty": ("held Drained", "succeeded Recovered"),
    "timed_out": ("failed RemediationTimeout", "succeeded RemediationSucceeded"),
    "failed": ("failed PlatformError", "failed PlatformError"),
    "parked": ("parked Parked", "cancelled Released"),
    "quarantined": ("queued Paused", "succeeded RemediationSucceeded"),
    "queued": ("queued Paused", "succeeded RemediationSucceeded"),
    "batched": ("queued Paused", "cancelled Cancelled"),
    "batched_too": ("queued Paused", "cancelled Cancelled"),
}
LEFT = {role: left for role, (left, _) in LEFT_AND_ENDED.items()}
ENDED = {role: ended for role, (_, ended) in LEFT_AND_ENDED.items()}
UNSIGNALLED = {"cordoned", "drained", "faulty", "parked", "batched", "batched_too", "gated"}
WAITS = [
    ("DrainBlocked", "drain"),
    ("VolumesAttached", "detach_volumes"),
    ("AwaitingPlatform", "remediate"),
    ("PlatformWorking", "remediate"),
    ("NodeUnhealthy", "verify"),
]


def add_nodes(cluster):
    """All before the first run, since a new Node would free the terminated one's place."""
    special = dict.fromkeys(("signalled", "followed", "in_celery", "called", "timed_out", "failed"), NO_PLATFORM)
    special["attached"] = {"volumes_detach_in": None}
    special["gated"] = {"labels": {"gated": "true"}}
    special["protected"] = {"labels": {"protected": "true"}}
    nodes = SimpleNamespace()
    for role in (*LEFT, "gated", "protected", "in_intake"):
        name = f"{role.replace('_', '-')}.{cluster.namespace}"
        setattr(nodes, role, cluster.node(name=name, **special.get(role, {})))
    nodes.blocked.guarded_pod()
    nodes.attached.pod_with_volume()
    nodes.drained.pod()
    return nodes


def summary(run):
    return run and f"{run.state} {run.code}"


def timeless(run):
    """Without what changes as a run waits."""
    return run.to_dict() | {"timeline": None, "message": re.sub(r" for [\dms]+;", ";", run.message)}


def await_equal(look, wanted):
    def difference():
        sides = [pformat(side, width=200).splitlines(keepends=True) for side in (wanted, look())]
        return "".join(unified_diff(*sides, "wanted", "found"))

    until(lambda: look() == wanted, difference)


def leave_runs(engine, nodes, spool):
    """Returns each node's run by its role, and under `next` the one that follows."""
    client = engine.client
    engine.submit(nodes.finished).wait(45)
    engine.submit(nodes.parked, "drain").wait(45)
    client.park(nodes.parked.name, reason="needs a technician")

    policy = {"drain": {"timeout": "47m"}, "verify": {"labels": BURN_IN}}
    engine.submit(nodes.blocked, reason="kernel 6.8", params={"method": "power-cycle"}, **policy)
    engine.submit(nodes.verifying, verify={"labels": BURN_IN})
    engine.submit(nodes.called, params={"spool": str(spool)}, remediate={"provider": "spool"})
    engine.submit(nodes.timed_out, remediate={"timeout": "1s"})
    engine.submit(nodes.terminated, "terminate")
    engine.submit(nodes.cordoned, "cordon")
    engine.submit(nodes.drained, "drain")
    for node in (nodes.attached, nodes.signalled, nodes.followed, nodes.in_celery, nodes.failed):
        engine.submit(node)
    engine.publish(nodes.faulty, recommendedAction="CONTACT_SUPPORT")
    nodes.deadlocked.condition("KernelDeadlock", "True")
    failing = engine.reaches(nodes.failed, code="AwaitingPlatform")
    nodes.failed.annotate({"nodemend.io/error": f"{failing.id}: the BMC does not answer"})
    engine.reaches(nodes.followed, code="AwaitingPlatform")
    following = engine.submit(nodes.followed, "terminate")

    await_equal(lambda: len(client.fleet().places), PLACES)
    engine.publish(nodes.quarantined)
    engine.submit(nodes.queued)
    engine.reaches(nodes.queued, code="BudgetFull")
    until(lambda: client.fleet().quarantined)
    client.pause(reason="upgrade")
    client.submit_batch([nodes.batched.name, nodes.batched_too.name], "reboot")

    def latest():
        return {role: client.status(getattr(nodes, role).name) for role in LEFT}

    await_equal(lambda: {role: summary(run) for role, run in latest().items()}, LEFT)
    places = {run.node: run.state for run in client.runs() if run.state in ("running", "held", "failed")}
    await_equal(lambda: client.fleet().places, places | {nodes.terminated.name: "terminated"})
    assert summary(following.refresh()) == "queued Following"
    assert (nodes.gated.taints, nodes.protected.finalizers) == (["a.example/gpu"], FINALIZERS)
    return latest() | {"next": following}


def shown(engine, nodes, redis_kept):
    """What users see, apart from the two nodes that move on in the handover, and what only Redis has if that goes."""
    client, moving = engine.client, {nodes.in_celery.name, nodes.in_intake.name}
    left_out = moving if redis_kept else moving | {nodes.terminated.name}
    seen = {"fleet": client.fleet().to_dict()}
    for added in (
        "max_parked",
        "rolls",
        "lemons",
        "other_places",
    ):  # the release lacks these, and so cannot report them
        del seen["fleet"][added]
    seen["fleet"]["places"].pop(nodes.in_celery.name, None)
    for kind, runs in (("live", client.runs()), ("history", client.history())):
        seen |= {(kind, run.id): timeless(run) for run in runs if run.node not in left_out}
    for role, node in vars(nodes).items():
        if node.name not in left_out:
            run, faults = client.status(node.name), client.faults(node.name)
            seen["status", role] = run and run.id
            seen["faults", role] = [(f.what, f.action, f.rule, f.since, f.dismissed) for f in faults]
            if redis_kept:
                seen["events", role] = client.events(node.name), [fault.last_seen for fault in faults]
            if found := node.get():
                taints = [taint for taint in found["spec"].get("taints", []) if taint["key"] != PENDING]
                spec = found["spec"] | {"taints": taints}  # a rollback removes that one
                seen["node", role] = spec, node.labels, node.finalizers, sorted(set(node.marks) - {OPT_OUTS})
    return seen


def queue_a_task(engine, node):
    """With no worker running, the task that would finish the node's run stays in Celery's queue."""
    node.reboot()
    boot_id = node.get()["status"]["nodeInfo"]["bootID"].encode()
    until(lambda: any(boot_id in b64decode(json.loads(m)["body"]) for m in engine.redis.lrange("nodemend", 0, -1)))


def write_each_stage(engine, node):
    """The task's Node may be stale. A write that stood for several stages would then need a controller to try again."""
    key = f"nodemend:v1:step:{node.name}"
    engine.redis.hset(key, "memo", json.dumps(json.loads(engine.redis.hget(key, "memo")) | {"write_each": True}))


def steps_that_waited(engine):
    metrics = engine.metrics()
    return [metrics.get(("nodemend_stage_retries_total", *wait), 0) for wait in WAITS]


def finish_runs(engine, cluster, nodes, version, batch):
    """Returns the runs that this starts."""
    client = engine.client
    version.cli(engine, "cancel", "--batch", batch)
    client.resume()
    for node in (nodes.cordoned, nodes.drained, nodes.parked):
        client.release(node.name)
    retried = client.retry(nodes.failed.name)
    for node in (nodes.signalled, nodes.followed, nodes.failed):
        node.behave(platform_acts_in=0)
    cluster.open_budget()
    nodes.attached.behave(volumes_detach_in=0)
    nodes.called.reboot()
    nodes.timed_out.reboot()
    nodes.verifying.label(BURN_IN)
    nodes.deadlocked.condition("KernelDeadlock", "False")
    engine.publish(nodes.faulty, isHealthy=True, isFatal=False)
    nodes.gated.condition("Driver", "True")
    nodes.protected.delete()
    assert "burn-in" in engine.reaches(nodes.blocked, code="NodeUnhealthy").message  # so its policy came along
    nodes.blocked.label(BURN_IN)
    return {"retried": retried, "protected": engine.reaches(nodes.protected, action="terminate")}


@pytest.mark.parametrize("redis", ["kept", "emptied"])
@pytest.mark.parametrize(("first", "second"), [("released", "current"), ("current", "released")])
def test_runs_in_every_state_are_handed_over(
    first, second, redis, versions, stopped, cluster, tmp_path, assert_nothing_misread
):
    first, second, redis_kept, client = versions[first], versions[second], redis == "kept", stopped.client
    nodes, spool = add_nodes(cluster), tmp_path / "spool"
    stopped.configure(SETTINGS)
    first.start(stopped)
    runs = leave_runs(stopped, nodes, spool)
    before, calls = shown(stopped, nodes, redis_kept), spool.read_text()
    assert [role for role in LEFT if before.get(("faults", role))] == ["deadlocked", "faulty", "quarantined"]
    assert "upgrade" in before["fleet"]["paused"]
    assert set(calls.splitlines()) == {f"reboot {nodes.called.name} {runs['called'].id}"}

    stopped.worker.stop()
    waited = steps_that_waited(stopped) if redis_kept else [0] * len(WAITS)
    queue_a_task(stopped, nodes.in_celery)
    stopped.controller.stop()
    assert (stopped.worker.exit_code, stopped.controller.exit_code) == (0, 0)
    stopped.stop()
    write_each_stage(stopped, nodes.in_celery)
    if not redis_kept:
        stopped.redis.flushall()
    [request] = first.json(stopped, "reboot", nodes.in_intake.name)
    assert request["code"] == "Accepted"
    if second.name == "released":
        remove_newer_marks(cluster)
    second.start_worker(stopped)
    if redis_kept:  # no controller runs, so only the first version's message can do this
        await_equal(lambda: nodes.in_celery.marks, [])
    second.start_controller(stopped)
    stopped.await_ready()

    # What a kept Redis shows proves nothing until the second version has looked at each waiting run itself.
    until(lambda: all(now > then for now, then in zip(steps_that_waited(stopped), waited, strict=True)))
    runs["in_intake"] = stopped.reaches(nodes.in_intake, id=request["id"], code="Paused")
    stopped.reaches(nodes.in_celery, id=runs["in_celery"].id, state="succeeded")
    await_equal(lambda: shown(stopped, nodes, redis_kept), before)
    for version in (first, second):
        listed = version.json(stopped, "status")["runs"]
        assert {run["id"]: run["state"] for run in listed} == {run.id: run.state for run in client.runs()}

    runs |= finish_runs(stopped, cluster, nodes, second, runs["batched"].batch)

    await_equal(client.runs, [])
    ended = ENDED | dict.fromkeys(["next", "in_intake", "retried", "protected"], "succeeded RemediationSucceeded")
    if not redis_kept and second.name == "released":
        del ended["terminated"]
    history = {run.id: run for run in client.history()}
    assert {role: summary(history.pop(runs[role].id, None)) for role in ended} == ended
    assert history == {}
    if redis_kept:
        timeline = runs["blocked"].to_dict()["timeline"]
        assert runs["blocked"].refresh().to_dict()["timeline"][: len(timeline)] == timeline

    signals = {role: [] if role in UNSIGNALLED else [runs[role].id] for role in vars(nodes)}
    signals["followed"].append(runs["next"].id)
    signals["failed"].append(runs["retried"].id)
    assert {role: [signal["runId"] for signal in node.signals()] for role, node in vars(nodes).items()} == signals
    assert nodes.blocked.signals()[0]["params"] == {"method": "power-cycle"}
    assert spool.read_text() == calls

    gone = [nodes.terminated, nodes.followed, nodes.protected]
    assert [node.get() for node in gone] == [None] * 3
    await_equal(lambda: client.fleet().places, {nodes.terminated.name: "terminated", nodes.followed.name: "terminated"})
    await_equal(lambda: nodes.gated.taints, [])
    for role, node in vars(nodes).items():
        if node not in gone:
            marks = ["nodemend.io/gate-gpu"] if node is nodes.gated else []
            assert (node.marks, node.cordoned, client.faults(node.name)) == (marks, False, []), role
            assert (KARPENTER in node.annotations, node.taints) == (False, []), role
    assert client.fleet().paused is None
    assert_nothing_misread()
