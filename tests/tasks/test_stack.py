"""Watches, errors from the API server, health checks, and the stamp on Redis."""

import json
import signal
import sys
import urllib.error
import urllib.request
from base64 import b64decode

import pytest

from nodemend._programs.child import free_port
from nodemend.tasks.app import QUEUE, app, use_redis
from tests.harness.waiting import freeze, until


def probe(engine, path):
    try:
        return (
            urllib.request.build_opener(urllib.request.ProxyHandler({}))
            .open(f"http://127.0.0.1:{engine.port}{path}")
            .status
        )
    except urllib.error.HTTPError as error:
        return error.code
    except OSError:
        return None


@pytest.mark.parametrize("fault", ["410", "silence"])
def test_a_broken_watch_lists_again_and_misses_no_change(stopped, cluster, proxy, fault):
    stopped.start(env=proxy.env)
    rebooting, deleted = cluster.node(platform_acts_in=None), cluster.node()
    runs = [stopped.submit(rebooting), stopped.submit(deleted, "cordon").wait(45)]
    stopped.reaches(rebooting, code="AwaitingPlatform")

    proxy.stall_watches()
    rebooting.reboot()
    deleted.remove()
    if fault == "410":
        proxy.expire_watches()

    assert runs[0].wait(45).state == "succeeded"
    stopped.reaches(deleted, code="NodeDeleted")
    assert ("the watch got 410" if fault == "410" else "timed out") in stopped.log.read_text()


def test_errors_are_retried_with_one_event_for_each_cause_and_the_deadline_still_ends_the_stage(
    stopped, cluster, proxy
):
    stopped.start(env=proxy.env)
    node, doomed, refused = cluster.node(), cluster.node(), []
    node.pod()

    def refuse(request):
        if doomed.name in request.query.get("fieldSelector", ""):
            return 403
        if request.path.endswith("/eviction") and len(refused) < 3:
            refused.append(500 if len(refused) < 2 else 429)
            return refused[-1]
        return None

    proxy.refuse = refuse
    run, failing = stopped.submit(node), stopped.submit(doomed, drain={"timeout": "1s", "on_timeout": "continue"})

    assert run.wait(45).state == "succeeded"
    assert ["got 500" in event["note"] for event in node.events("StageRetrying")] == [True, False]
    stopped.client.submit(doomed.name, "reboot", policy={"remediate": {"timeout": "1s"}})
    assert (failing.wait(45).state, doomed.signals()) == ("failed", [])
    assert "got 403" in failing.refresh().message


def test_events_that_cannot_be_written_stop_no_run_and_the_outcome_is_made_up_for(stopped, cluster, proxy):
    proxy.refuse = lambda request: 500 if request.path.endswith("/events") else None
    stopped.start(env=proxy.env)
    node = cluster.node(platform_acts_in=None)
    assert stopped.submit(node, remediate={"timeout": "1s"}).wait(45).state == "failed"
    assert node.events() == []

    stopped.restart()

    assert node.event("RemediationTimeout")
    assert node.event("RemediationFailed")


def test_a_worker_that_is_alive_but_no_longer_consumes_fails_its_health_check(engine):
    engine.tampered = True

    def healthy():
        return engine.cli("worker", "--check").returncode == 0

    assert healthy()
    freeze(engine.worker)
    until(lambda: not healthy())
    engine.worker.process.send_signal(signal.SIGCONT)
    until(healthy)

    use_redis(engine.sandbox.redis_url)
    app.control.cancel_consumer(QUEUE)

    until(lambda: not healthy())
    assert engine.worker.exit_code is None


def test_flower_is_told_where_a_chain_stops_without_the_workers_timer(stopped, cluster):
    stopped.configure({})
    untimed = "import nodemend.tasks.flower_events as events; events._FLUSH_SECONDS = 3600; import nodemend.__main__"
    stopped.worker = stopped.spawn("worker", program=[sys.executable, "-c", untimed])
    stopped.controller = stopped.spawn("controller")
    stopped.await_ready()
    node, told = cluster.node(platform_acts_in=None), []

    with stopped.redis.pubsub(ignore_subscribe_messages=True) as channel:
        channel.psubscribe("*celeryev/task.*")

        def waits_for_the_platform():
            while message := channel.get_message():
                told.extend(json.loads(b64decode(json.loads(message["data"])["body"])))
            return any("waiting on the platform" in event.get("exception", "") for event in told)

        stopped.submit(node)
        until(waits_for_the_platform, lambda: told)


def test_the_controller_waits_for_redis_alive_but_not_ready(stopped, cluster):
    stopped.configure({})
    stopped.sandbox.redis.kill()
    try:
        stopped.worker, stopped.controller = stopped.spawn("worker"), stopped.spawn("controller")
        until(lambda: stopped.log.read_text().count("cannot use Redis") >= 2)
        assert (probe(stopped, "/healthz"), probe(stopped, "/readyz")) == (200, 503)
    finally:
        stopped.lose_redis()

    until(lambda: probe(stopped, "/readyz") == 200)
    assert stopped.submit(cluster.node()).wait(45).state == "succeeded"


def test_the_processes_wait_for_the_api_server(stopped, cluster, proxy):
    proxy.refuse = lambda _: 503
    stopped.configure({})
    stopped.worker, stopped.controller = (stopped.spawn(part, env=proxy.env) for part in ("worker", "controller"))
    until(lambda: stopped.log.read_text().count("got 503") >= 2)

    proxy.refuse = lambda _: None

    assert stopped.submit(cluster.node()).wait(45).state == "succeeded"


@pytest.mark.parametrize("command", [["controller"], ["worker"], ["up"], ["status", "--context", "sandbox"]])
def test_a_redis_that_serves_another_cluster_is_refused(stopped, command):
    stopped.redis.set("nodemend:cluster", "another-cluster")
    port = ["--set", f"http.port={free_port()}"] if command == ["controller"] else []

    result = stopped.cli(*command, *port)

    assert result.returncode == 1
    assert "this Redis serves the cluster whose kube-system UID is another-cluster" in result.stderr
    assert "Traceback" not in result.stderr
