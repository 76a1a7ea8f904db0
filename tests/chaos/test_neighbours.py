"""No one object, input, watch or slow call stops the rest, and the engine recovers when Redis does."""

import json
import threading
import time
from contextlib import suppress

import msgspec
import pytest

from nodemend import Client, OverloadedError, UnavailableError
from nodemend._kube.api import ApiError
from nodemend._kube.cluster import NODES
from nodemend._records.intake import Query, Request
from nodemend._records.ledger import Ledger
from nodemend._sandbox.objects import pod_spec
from nodemend._store import intake
from tests.harness.cluster import LEDGER
from tests.harness.engine import xid
from tests.harness.waiting import until
from tests.harness.webhooks import hanging_webhook


def await_webhook(engine, cluster, asked):
    """The API server takes a moment to begin calling it."""

    def called():
        node = cluster.node()
        node.pod()
        engine.submit(node).wait(45)
        return asked

    until(called)


@pytest.mark.parametrize("resource", ["pods/eviction", "nodes"])
def test_a_webhook_that_hangs_makes_its_nodes_slow_and_no_other(engine, cluster, resource):
    slow = [cluster.node(name=f"slow-{cluster.namespace}-{number}") for number in range(20)]
    for node in slow:
        node.pod(node.name)

    with hanging_webhook(cluster.sandbox, [resource], 12, lambda name: name.startswith("slow-")) as asked:
        await_webhook(engine, cluster, asked)
        runs = [engine.submit(node, "drain") for node in slow]
        until(lambda: {node.name for node in slow} <= set(asked))
        other, late = cluster.node(), cluster.node()
        other.pod()
        late.guarded_pod()
        others = [engine.submit(other), engine.submit(late, drain={"timeout": "1s"})]

        assert [run.wait(45).code for run in others] == ["RemediationSucceeded", "DrainTimeout"]
        assert not cluster.writes("nodes" if resource == "nodes" else "pods", slow[0].name), "it was meant to be slow"
        assert {run.wait(90).code for run in runs} == {"Drained"}

    assert "cannot reach the API server" not in engine.log.read_text()


def test_an_eviction_that_hangs_does_not_hold_its_own_deadline(engine, cluster):
    node = cluster.node()
    pod = node.pod("slow")

    with hanging_webhook(cluster.sandbox, ["pods/eviction"], 30, lambda name: name == "slow") as asked:
        await_webhook(engine, cluster, asked)
        run = engine.submit(node, drain={"timeout": "1s"}).wait(45)

        assert (run.code, "has not answered yet" in run.message, pod.untouched) == ("DrainTimeout", True, True)


def test_the_slow_evictions_of_one_owners_pods_do_not_add_up(engine, cluster):
    node, owner = cluster.node(), {"apiVersion": "example.com/v1", "kind": "Set", "name": "web", "uid": "1"}
    pods = [f"slow-{number}" for number in range(6)]
    for name in pods:
        node.pod(name, {"ownerReferences": [owner | {"controller": True}]})

    with hanging_webhook(cluster.sandbox, ["pods/eviction"], 30, lambda name: name in pods) as asked:
        await_webhook(engine, cluster, asked)
        run = engine.submit(node, "drain")
        until(lambda: set(pods) <= set(asked))

    assert run.wait(45).code == "Drained"


def test_force_needs_no_list_of_budgets(stopped, cluster, proxy):
    proxy.refuse = lambda request: 403 if request.path.endswith("/poddisruptionbudgets") else None
    stopped.start(env=proxy.env)
    node = cluster.node()
    node.guarded_pod()

    assert stopped.submit(node, drain={"timeout": "2s", "on_timeout": "force"}).wait(45).state == "succeeded"


def test_a_ledger_that_is_slow_to_write_still_admits(engine, cluster):
    with hanging_webhook(cluster.sandbox, ["configmaps"], 3, lambda _: True) as asked:
        await_webhook(engine, cluster, asked)

        assert engine.submit(cluster.node()).wait(60).state == "succeeded"


@pytest.mark.parametrize("status", [403, 200], ids=["refused", "ends at once"])
@pytest.mark.parametrize("resource", ["poddisruptionbudgets", "pods", "volumeattachments", "nodes"])
def test_a_broken_watch_is_named_and_stops_nothing(stopped, cluster, proxy, resource, status):
    tries = []

    def refuse(request):
        if request.path.endswith(f"/{resource}") and "watch" in request.query:
            tries.append(time.monotonic())
            return status
        return None

    proxy.refuse = refuse
    stopped.configure({})
    stopped.worker, stopped.controller = stopped.spawn("worker"), stopped.spawn("controller", env=proxy.env)
    stopped.await_ready()
    faulty, cancelled, late = (cluster.node(volumes_detach_in=None) for _ in range(3))
    faulty.pod_with_volume()
    for node, name in ((cancelled, "a"), (late, "b")):
        node.guarded_pod(name)

    stopped.publish(faulty)
    runs = [stopped.submit(cancelled), stopped.submit(late, drain={"timeout": "2s"})]
    stopped.reaches(cancelled, code="DrainBlocked")

    assert (stopped.client.cancel(cancelled.name).state, runs[1].wait(45).code) == ("cancelled", "DrainTimeout")
    assert f"{cluster.namespace}-data" in stopped.reaches(faulty, code="VolumesAttached").message
    faulty.behave(volumes_detach_in=0)
    stopped.reaches(faulty, state="succeeded")
    until(lambda: f"the watch of {resource}" in stopped.client.fleet().set_aside)
    assert f"the watch of {resource}" in stopped.cli("doctor", "-o", "json").stdout
    assert len(tries) < 10 + 3 * (tries[-1] - tries[0])


def test_a_ledger_that_cannot_be_written_holds_only_admission(stopped, cluster, proxy):
    stopped.start(env=proxy.env)
    rebooting, late, queued, faulty = (cluster.node(platform_acts_in=None) for _ in range(4))
    runs = [stopped.submit(rebooting), stopped.submit(late, remediate={"timeout": "5s"})]
    for node in (rebooting, late):
        stopped.reaches(node, code="AwaitingPlatform")
    tries = []
    proxy.refuse = lambda request: (request.method, request.path) == ("PUT", LEDGER) and (tries.append(1) or 403)

    waiting = stopped.submit(queued, "cordon")
    stopped.reaches(queued, code="LedgerUnavailable")
    stopped.publish(faulty)
    rebooting.behave(platform_acts_in=0)

    assert [run.wait(45).code for run in runs] == ["RemediationSucceeded", "RemediationTimeout"]
    assert (faulty.cordoned, queued.cordoned, len(tries) < 20) == (True, False, True)
    proxy.refuse = lambda _: None
    assert waiting.wait(45).state == "held"


@pytest.mark.parametrize("policy", [{"drain": 5}, {"drain": {"timeout": []}}, {"nope": {}}, {"verify": None}], ids=str)
def test_an_input_that_no_client_would_send_is_refused_and_the_leader_stays(engine, cluster, policy):
    node, leader = cluster.node(), engine.client.engine().controller
    engine.catch_up(cluster)
    request = Request(id=f"odd-{node.name}", node=node.name, action="explode", policy=policy)

    for given in (Query(id="q", about="preview", names=[node.name], request=request), request):
        engine.redis.xadd(intake.stream(1), {"input": msgspec.json.encode(given)})
    request = msgspec.structs.replace(request, action="reboot")
    engine.redis.xadd(
        intake.stream(1),
        {"input": msgspec.json.encode(Query(id="r", about="preview", names=[node.name], request=request))},
    )

    assert until(lambda: intake.await_answer(engine.redis, "q", 1)).previews[0].code == "InvalidRequest"
    assert until(lambda: intake.await_answer(engine.redis, "r", 1)).previews
    engine.reaches(node, code="InvalidRequest")
    assert engine.client.engine().controller == leader


def test_objects_with_years_and_depths_that_python_lacks_stop_nothing(engine, cluster):
    fields = {}
    for _ in range(400):
        fields = {"f:a": fields}
    deep = json.dumps(fields)[:-402] * 3 + "{}" + "}" * 1200
    managed = '[{"manager": "a", "operation": "Update", "apiVersion": "v1", "fieldsType": "FieldsV1", "fieldsV1": %s}]'
    node, odd = cluster.node(), cluster.node()
    metadata = {"managedFields": msgspec.Raw((managed % deep).encode())}
    cluster.api.request("POST", cluster.pods_path, {"metadata": {"name": "deep"}, "spec": pod_spec(nodeName=node.name)})
    served = cluster.api.request("PATCH", f"{cluster.pods_path}/deep", {"metadata": metadata}).data
    odd.condition("Old", "True", lastTransitionTime="0000-01-01T00:00:00Z")

    assert served.count(b"f:a") >= 1200
    assert [engine.submit(one, "drain").wait(45).code for one in (node, odd)] == ["Drained"] * 2
    assert engine.client.fleet().set_aside == {}
    cluster.begin_audit()  # the checker's own JSON parser has the same limit
    engine.client.accepted.clear()


def requests_for(cluster, verb, resource):
    return [
        one for one in cluster.audit() if (one["verb"], one.get("objectRef", {}).get("resource")) == (verb, resource)
    ]


def test_events_for_unknown_names_cost_few_reads(engine, cluster):
    engine.tampered = True
    for healthy in (True, False):
        engine.client.publish([xid(f"ghost-{number}", isHealthy=healthy) for number in range(2000)])
    node = cluster.node()
    engine.publish(node, recommendedAction="NONE")

    engine.reaches(node, state="held")
    assert len(requests_for(cluster, "get", "nodes")) < 100


def test_an_unrelated_budget_wakes_no_drain(engine, cluster):
    nodes = [cluster.node() for _ in range(3)]
    for number, node in enumerate(nodes):
        node.guarded_pod(f"db-{number}")
        engine.submit(node)
        engine.reaches(node, code="DrainBlocked")
    elsewhere = cluster.node()
    for number in range(3):
        elsewhere.pod(f"web-{number}", {"labels": {"app": "web"}})
    cluster.budget("web", "web", 1)
    before, path = len(cluster.audit()), f"{cluster.budgets_path}/web"

    for number in range(40):
        cluster.objects.patch(path, {"spec": {"minAvailable": number % 2}})
        until(lambda number=number: cluster.objects.get(path)["status"]["desiredHealthy"] == number % 2)
    engine.catch_up(cluster)

    assert sum("/eviction" in one["requestURI"] for one in cluster.audit()[before:]) <= 2 * len(nodes)


@pytest.mark.settings(rules=[{"name": "hung", "condition": {"type": "Hung"}, "action": "cordon"}])
@pytest.mark.parametrize("when", ["after the signal", "with a standing condition"])
def test_a_controller_that_keeps_lifting_the_cordon_costs_few_writes(engine, cluster, when):
    node, over = cluster.node(platform_acts_in=None), threading.Event()
    if when == "after the signal":
        run = engine.submit(node, remediate={"timeout": "10s"})
        engine.reaches(node, code="AwaitingPlatform")
    else:
        node.condition("Hung", "True")
    began, before = time.monotonic(), len(cluster.writes("nodes", node.name))

    def lift():
        while not over.wait(0.005):
            with suppress(ApiError):
                cluster.api.request("PATCH", f"{NODES}/{node.name}", {"spec": {"unschedulable": None}})

    (other := threading.Thread(target=lift)).start()
    try:
        until(lambda: len(cluster.writes("nodes", node.name)) >= before + 13)
        assert time.monotonic() - began > 2, "after a burst of ten, it writes once in two seconds"
        if when == "after the signal":
            assert run.wait(45).state == "failed"
    finally:
        over.set()
        other.join()


@pytest.mark.parametrize("backlog", ["events", "requests"])
def test_a_redis_that_is_full_of_our_own_backlog_is_worked_off(stopped, cluster, backlog):
    stopped.start()
    noisy, faulty, client = cluster.node(), cluster.node(), Client(stopped.sandbox.redis_url)
    stopped.stop()
    client.publish(xid(faulty.name))
    if backlog == "events":
        client.publish([xid(noisy.name, isFatal=False, message="x" * 30_000)] * 130)
    else:
        client.submit_batch([f"ghost-{n}" for n in range(800)], "reboot", params={"note": "x" * 4000})
    stopped.redis.config_set("maxmemory", stopped.redis.info("memory")["used_memory"] - (1 << 20))

    try:
        with pytest.raises(OverloadedError, match="maxmemory"):
            client.publish(xid(noisy.name))
        with pytest.raises(UnavailableError, match="maxmemory"):
            client.submit(noisy.name, "reboot")
        assert "Redis is 100% full" in stopped.cli("status").stdout
        stopped.restart()

        stopped.reaches(faulty, state="succeeded")
        stopped.await_intake()
        until(lambda: not client.runs())
    finally:
        stopped.redis.config_set("maxmemory", 0)


def test_what_a_fast_redis_clock_left_behind_holds_nothing_up(stopped, cluster):
    """The ledger's pause and the stream's last id are ten minutes ahead."""
    ahead, node = time.time() + 600, cluster.node()
    ledger = Ledger(paused="paused by ada", pause_changed=(ahead, "fast")).encode()
    cluster.objects.create(
        LEDGER.rpartition("/")[0], {"metadata": {"name": "nodemend-ledger"}, "data": {"ledger.json": ledger}}
    )
    stopped.restart({})

    stopped.client.resume()
    until(lambda: not stopped.client.fleet().paused)
    stopped.redis.xdel(intake.stream(1), stopped.redis.xadd(intake.stream(1), {"a": "b"}, id=f"{int(ahead * 1000)}-0"))
    run = stopped.submit(node).wait(45)

    assert (run.state, run.created.timestamp() < ahead - 300) == ("succeeded", True)
