"""The standby's own script and the URL that the chart gives out, with real Redis servers and the engine."""

import json
import os
import signal
from contextlib import ExitStack

import psutil
import pytest
from redis import Redis

from nodemend import Client
from nodemend._store import connection
from tests.harness.waiting import PATIENCE, freeze, until
from tests.packaging.chart import Container

INTAKE = "nodemend:v1:intake"


class Pods:
    """Starts one pod of a component at a time."""

    def __init__(self, release, stack):
        self.release, self.stack = release, stack

    def container(self, component):
        return Container(self.release, until(lambda: self.release.pods(component))[0])

    def start(self, component):
        container = self.container(component)
        self.stack.enter_context(container.start())
        container.await_probes()
        if port := self.release.redis_ports.get(component):
            password = container.env["REDISCLI_AUTH"]
            container.redis = Redis("127.0.0.1", int(port), password=password, decode_responses=True, protocol=2)
            container.redis.config_set("repl-diskless-sync-delay", 0)
        return container

    def pair(self):
        main, standby = self.start("redis"), self.start("redis-standby")
        until(lambda: in_sync(standby))
        return main, standby

    def signals(self, node):
        """How many times a worker has asked the platform to reboot it."""
        entries = self.release.cluster.audit(f"system:serviceaccount:{self.release.namespace}:nodemend-worker")
        patches = [
            entry["requestObject"]["metadata"]
            for entry in entries
            if (entry["verb"], entry["responseStatus"]["code"]) == ("patch", 200)
            and entry["objectRef"]["name"] == node.name
        ]
        return sum(bool(patch.get("annotations", {}).get("nodemend.io/signal")) for patch in patches)

    @property
    def url(self):
        return self.container("worker").env["NODEMEND_REDIS_URL"]


@pytest.fixture
def pods(release, cluster):
    cluster.node()
    release.install(flower={"enabled": True}, settings={"lease": "3s", "drain": {"settle": "0s"}})
    with ExitStack() as stack:
        yield Pods(release, stack)


def in_sync(standby):
    return "connected" in standby.redis.role()


def has_taken_over(standby):
    return standby.redis.role()[0] == "master"


def doctor(controller):
    found = json.loads(controller.execute("nodemend", "doctor", "-o", "json").stdout)
    return "\n".join(f"{one['level']} {one['check']}: {one['message']}" for one in found)


FATES = {
    "killed": (lambda child: child.kill(), lambda child: child.start()),
    "hung": (freeze, lambda child: child.process.send_signal(signal.SIGCONT)),
}


@pytest.mark.parametrize("fate", FATES)
def test_a_run_goes_on_while_the_standby_takes_over_and_hands_back(fate, pods, cluster):
    lose, bring_back = FATES[fate]
    main, standby = pods.pair()
    engine = [pods.start(component) for component in ("controller", "worker", "flower")]
    client, node = Client(pods.url), cluster.node(platform_acts_in=None)
    earlier = client.submit(cluster.node().name, "reboot").wait(PATIENCE)
    pod = node.guarded_pod()
    run = client.submit(node.name, "reboot")
    node.event("DrainBlocked")
    assert "ok redis standby" in (said := doctor(engine[0]))
    assert "holds both Redis and its standby" in said

    lose(main.child)
    cluster.open_budget()

    until(lambda: pods.signals(node))
    assert (has_taken_over(standby), pod.get()) == (True, None)
    assert client.status(earlier.node).id == earlier.id
    assert "has taken over" in doctor(engine[0])

    bring_back(main.child)
    until(lambda: not has_taken_over(standby))
    node.reboot()

    assert run.wait(PATIENCE).state == "succeeded"
    later = client.submit(cluster.node().name, "reboot").wait(PATIENCE)
    assert (later.state, main.redis.hexists("nodemend:v1:runs", later.id)) == ("succeeded", True)
    until(lambda: standby.redis.hexists("nodemend:v1:runs", later.id))
    until(lambda: main.redis.execute_command("PUBSUB", "NUMPAT") and not standby.redis.pubsub_numpat())
    assert pods.signals(node) == 1
    for container in engine:
        container.await_probes()
        assert "Traceback" not in container.child.log.read_text()


def test_a_request_that_the_standby_served_is_not_run_again_when_the_main_redis_brings_it_back(pods, cluster):
    main, standby = pods.pair()
    client, node = Client(pods.url), cluster.node()
    run = client.submit(node.name, "reboot")
    until(lambda: standby.redis.xlen(INTAKE))
    main.child.kill()
    until(lambda: has_taken_over(standby))
    controller, _ = pods.start("controller"), pods.start("worker")
    assert run.wait(PATIENCE).state == "succeeded"
    controller.child.kill()  # so that only the Node remembers the request

    main.child.start()
    until(lambda: in_sync(standby))
    assert main.redis.xlen(INTAKE) == 1
    controller.child.start()

    until(lambda: not main.redis.xlen(INTAKE))
    assert run.wait(PATIENCE).state == "succeeded"
    assert (pods.signals(node), node.marks, client.runs()) == (1, [], [])


def test_a_standby_that_starts_without_the_main_redis_takes_over_empty_until_that_comes(pods):
    standby, redis = pods.start("redis-standby"), connection.connect(pods.url)
    until(lambda: has_taken_over(standby))
    standby.await_probes()
    redis.set("name", "standby")

    main = pods.start("redis")

    until(lambda: in_sync(standby))
    assert redis.set("name", "main", get=True) is None
    assert main.redis.get("name") == "main"


def test_the_standby_stays_a_replica_through_short_outages_and_a_new_password(pods):
    main, standby = pods.pair()

    def refusals():
        return main.redis.info("stats")["acl_access_denied_auth"]

    def pings():
        return main.redis.info("commandstats")["cmdstat_ping"]["calls"]

    for _ in range(2):
        main.redis.client_pause(4000)
        before = pings()  # which waits for the pause to end
        until(lambda before=before: pings() > before)
    main.redis.config_set("requirepass", "rotated")
    until(lambda: refusals() > 6)

    assert "cmdstat_replicaof" not in standby.redis.info("commandstats")


@pytest.mark.parametrize("target", ["its first process", "its Redis"])
def test_the_standbys_container_ends_with(target, pods):
    standby = pods.start("redis-standby")
    server = standby.redis.info("server")["process_id"]

    if target == "its Redis":
        os.kill(server, signal.SIGKILL)
    else:
        standby.child.process.terminate()

    until(lambda: standby.child.exit_code is not None)
    assert standby.child.exit_code == (137 if target == "its Redis" else 0)
    assert not psutil.pid_exists(server)
