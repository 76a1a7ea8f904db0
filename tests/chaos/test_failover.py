"""The engine, with everything that talks to Redis, outlasts each way in which Redis fails over or refuses."""

import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import urllib3

from nodemend._programs.child import free_port
from nodemend.workers.signals import RESTART
from tests.harness.engine import Engine
from tests.harness.redis_servers import SERVICE, Servers, sentinel_url
from tests.harness.waiting import freeze, until

_LINES_OF_AN_OUTAGE = 30


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def servers(sandbox, stack):
    return Servers(sandbox.programs, stack)


@pytest.fixture
def engine_on(sandbox, _engine, cluster, servers, stack):
    """Starts a controller, a worker and Flower on a URL."""
    _engine.stop()  # the one that tests share would keep the Lease

    def start(url):
        env = sandbox.environment() | {"NODEMEND_REDIS_URL": url}
        engine = Engine(SimpleNamespace(**vars(sandbox) | {"redis_url": url, "environment": lambda: env}))
        stack.callback(engine.far_end.close)
        stack.callback(lambda: print(engine.log.read_text()))
        stack.callback(lambda: [child.kill() for child in engine.children])
        engine.clear()
        engine.flower_port = free_port()
        engine.restart({"flower": {"port": engine.flower_port}})
        engine.spawn("flower").wait_until(lambda: flower(engine, "/api/workers?status=1"))
        return engine

    return start


def flower(engine, path):
    return urllib3.request("GET", f"http://127.0.0.1:{engine.flower_port}{path}", retries=False).json()


def probes(engine):
    return engine.get("/healthz").status, engine.get("/readyz").status


def assert_outlasts(engine, cluster, outage):
    """A run that waits for the platform, and a Client that waits for it, go through `outage`."""
    node = cluster.node(platform_acts_in=None)
    run = engine.submit(node)
    engine.reaches(node, code="AwaitingPlatform")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run.wait, 120)
        primary = outage()
        node.reboot()
        assert waiting.result().state == "succeeded"

    def shown_by_flower():
        later = engine.submit(cluster.node()).wait(45)
        assert later.state == "succeeded"
        assert primary.client.hexists("nodemend:v1:runs", later.id)
        return later.id in json.dumps(flower(engine, "/api/tasks"))

    until(lambda: primary.client.get("nodemend:v1:term") and probes(engine) == (200, 200))
    term = primary.client.get("nodemend:v1:term")
    until(lambda: primary.client.get("nodemend:v1:term") != term)
    until(shown_by_flower)
    until(lambda: engine.cli("worker", "--check").returncode == 0)
    assert len(node.signals()) == 1
    assert [child.exit_code for child in engine.children] == [None] * 3
    log = engine.log.read_text()
    assert "Traceback" not in log
    assert sum("[info" not in line for line in log.splitlines()) < _LINES_OF_AN_OUTAGE


FATES = {
    "becomes a replica": lambda old, new, address: old.follow(new),
    "becomes a replica of nothing": lambda old, new, address: old.client.replicaof("127.0.0.1", free_port()),
    "goes on as a primary": lambda old, new, address: None,
    "is killed": lambda old, new, address: old.kill(),
    "is frozen": lambda old, new, address: freeze(old),
    "is cut off": lambda old, new, address: address.silence(),
}


@pytest.mark.parametrize("fate", FATES)
def test_behind_one_address_the_old_primary(fate, engine_on, servers, cluster):
    old, new = servers.pair()
    address = servers.address(old)
    engine = engine_on(address.url)

    def fail_over():
        new.promote()
        FATES[fate](old, new, address)
        address.target = new
        return new

    assert_outlasts(engine, cluster, fail_over)


SENTINELS_CAUSES = {
    "a command": lambda old, sentinels: sentinels[1].client.sentinel_failover(SERVICE),
    "a kill": lambda old, sentinels: old.kill(),
    "a frozen host that has a Sentinel too": lambda old, sentinels: (freeze(old), freeze(sentinels[0])),
}


@pytest.mark.parametrize("cause", SENTINELS_CAUSES)
def test_sentinels_fail_over_after(cause, engine_on, servers, cluster):
    old, new = servers.pair()
    sentinels = servers.sentinels(old)
    engine = engine_on(sentinel_url(sentinels))

    def fail_over():
        SENTINELS_CAUSES[cause](old, sentinels)
        until(lambda: new.client.role()[0] == "master")
        return new

    assert_outlasts(engine, cluster, fail_over)
    assert "a task went to a worker and its answer came back" in engine.cli("doctor").stdout
    assert flower(engine, "/api/queues/length")["active_queues"]


def test_runs_go_on_while_all_sentinels_are_away(engine_on, servers, cluster):
    primary = servers.redis()
    sentinel = servers.sentinel(primary)
    engine = engine_on(sentinel_url([sentinel]))

    sentinel.kill()
    primary.client.client_kill_filter(_type="normal")

    assert engine.submit(cluster.node()).wait(45).state == "succeeded"
    assert probes(engine) == (200, 200)


def test_connections_that_go_silent_are_replaced_without_a_failover(engine_on, servers, cluster):
    primary = servers.redis()
    address = servers.address(primary)
    engine = engine_on(address.url)
    node = cluster.node(platform_acts_in=None)
    run = engine.submit(node)
    engine.reaches(node, code="AwaitingPlatform")

    address.silence()
    node.reboot()

    assert run.wait(90).state == "succeeded"
    until(lambda: engine.submit(cluster.node()).wait(45).id in json.dumps(flower(engine, "/api/tasks")))


def fail_to_save(server):
    (server.log.parent / "dump.rdb" / "in-the-way").mkdir(parents=True)
    server.client.config_set("save", "3600 1")
    server.client.bgsave()


def load_slowly(server):
    server.client.mset({f"ballast-{number}": os.urandom(600).hex() for number in range(3000)})
    server.client.save()
    server.kill()
    with (server.log.parent / "redis.conf").open("a") as config:
        config.write("key-load-delay 100000\nloading-process-events-interval-bytes 1024\n")
    server.start()


def load_at_once(server):
    server.kill()
    with (server.log.parent / "redis.conf").open("a") as config:
        config.write("key-load-delay 0\n")
    server.start()


REFUSALS = {
    "is a read-only replica": (lambda server, other: server.follow(other), lambda server: server.promote()),
    "NOREPLICAS": (
        lambda server, other: server.client.config_set("min-replicas-to-write", 1),
        lambda server: server.client.config_set("min-replicas-to-write", 0),
    ),
    "MISCONF": (lambda server, other: fail_to_save(server), lambda server: server.client.config_set("save", "")),
    "is loading": (lambda server, other: load_slowly(server), load_at_once),
    "has not answered": (
        lambda server, other: freeze(server),
        lambda server: server.process.send_signal(signal.SIGCONT),
    ),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_nothing_is_ready_and_all_is_alive_while_redis_takes_no_writes(words, engine_on, servers, cluster):
    server, other = servers.redis(), servers.redis()
    engine, (refuse, cure) = engine_on(server.url), REFUSALS[words]

    def refuse_for_a_while():
        refuse(server, other)
        until(lambda: words in engine.get("/readyz").data.decode(), lambda: engine.get("/readyz").data)
        until(lambda: engine.cli("worker", "--check").returncode == 1)
        until(lambda: "Redis is away" in engine.log.read_text())
        assert probes(engine) == (200, 503)
        cure(server)
        server.wait_until(server.client.ping)
        return server

    assert_outlasts(engine, cluster, refuse_for_a_while)


def test_a_worker_starts_on_a_full_redis_and_passes_its_check(stopped, cluster):
    stopped.start()
    stopped.stop()
    stopped.redis.config_set("maxmemory", 1)
    try:
        stopped.worker, stopped.controller = stopped.spawn("worker"), stopped.spawn("controller")
        until(lambda: stopped.cli("worker", "--check").returncode == 0)
        stopped.controller.wait_until(lambda: probes(stopped) == (200, 200))
    finally:
        stopped.redis.config_set("maxmemory", 0)

    assert stopped.submit(cluster.node()).wait(45).state == "succeeded"
    assert "Traceback" not in stopped.log.read_text()


def sabotaged(statements):
    return [sys.executable, "-c", f"import time; {statements}; import nodemend.__main__"]


CONSUMER = "from nodemend.workers.consumer import ReconnectingConsumer as C"
WORKER_FAULTS = {
    "its consumer hangs": (f"{CONSUMER}; C._flush = lambda *_: time.sleep(3600)", RESTART, "has taken no task"),
    "its consumer never starts": (f"{CONSUMER}; C.connect = lambda _: time.sleep(3600)", RESTART, "has taken no task"),
    "its consumer crashes": (f"{CONSUMER}; C.connect = lambda _: 1 / 0", RESTART, "consumer has failed"),
    "its heartbeat crashes": (
        "from nodemend.tasks.runtime import Runtime; Runtime.renew_leases = lambda _: 1 / 0",
        1,
        "ZeroDivisionError",
    ),
}


@pytest.mark.parametrize("fault", WORKER_FAULTS)
def test_a_worker_exits_and_says_why_if(fault, stopped):
    statements, status, words = WORKER_FAULTS[fault]
    stopped.configure({"lease": "1s"})

    worker = stopped.spawn("worker", program=sabotaged(statements))

    assert worker.process.wait(60) == status
    assert words in stopped.log.read_text()


CONTROLLER_FAULTS = {
    "the election": "from nodemend._kube.lease import Lease; Lease.hold = lambda _: time.sleep(3600)",
    "the main thread": "from nodemend.workers.controller.leader import Leader; Leader.lead = lambda *_: time.sleep(99)",
}


@pytest.mark.parametrize("part", CONTROLLER_FAULTS)
def test_a_controller_is_not_alive_once_it_is_stuck_in(part, stopped):
    stopped.configure({})
    impatient = "from nodemend.workers.controller import probes; probes._SLOWEST_TURN = 0"

    controller = stopped.spawn("controller", program=sabotaged(f"{impatient}; {CONTROLLER_FAULTS[part]}"))

    controller.wait_until(lambda: probes(stopped) == (503, 503))
    assert stopped.get("/healthz").data.decode() == f"{part} is stuck\n"


def test_up_runs_on_sentinels_and_redis_with_tls_and_passwords_of_their_own(stopped, servers, cluster):
    cert, tls = servers.certificate()
    login = {"ssl": True, "ssl_ca_certs": cert}
    primary = servers.redis(*tls, "requirepass d@ta", password="d@ta", **login)
    watcher = [f"sentinel auth-pass {SERVICE} d@ta", "requirepass w&tch"]
    port = servers.sentinel(primary, *tls, *watcher, password="w&tch", **login).port
    url = f"rediss+sentinel://:d%40ta@127.0.0.1:{port}/{SERVICE}/2?sentinel_password=w%26tch&ssl_ca_certs={cert}"
    stopped.flower_port, stopped.env = free_port(), (env := stopped.env) | {"NODEMEND_REDIS_URL": url}
    try:
        stopped.configure({"flower": {"port": stopped.flower_port}})
        up = stopped.spawn("up")
        up.wait_until(lambda: stopped.cli("worker", "--check").returncode == 0)
        assert stopped.cli("reboot", cluster.node().name, "--wait").returncode == 0
        up.wait_until(lambda: flower(stopped, "/api/workers?refresh=1"))
        shown = json.dumps(flower(stopped, "/api/workers")) + stopped.cli("doctor").stdout
        up.stop()
    finally:
        stopped.env = env

    assert "db2" in primary.client.info("keyspace")
    assert not any(secret in shown + stopped.log.read_text() for secret in ("d@ta", "d%40ta", "w&tch", "w%26tch"))
