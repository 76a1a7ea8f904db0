"""When the leader's parts look again, and what they outlast."""

import math
import threading
import time
from concurrent.futures import wait

import pytest

from nodemend._decisions.ledger import Ledger, Place
from nodemend._decisions.record import Notice
from nodemend._kube.api import Api, ApiError, Failure
from nodemend._kube.cluster import Cluster
from nodemend._kube.ledger import LedgerFile
from nodemend._store import shared_time
from nodemend._store.schedule import REPORTS
from nodemend.config.settings import Settings
from nodemend.workers.controller.hearing.inbox import Inbox
from nodemend.workers.controller.hearing.view import View
from nodemend.workers.controller.reconciling.places import Places
from nodemend.workers.controller.reconciling.reconciler import Reconciler
from nodemend.workers.controller.reporting.announcing import Announcer
from nodemend.workers.signals import stop_if_a_thread_crashes
from nodemend.workers.startup import Connections
from tests.harness.cluster import LEDGER
from tests.harness.waiting import until


def test_a_recheck_that_is_overdue_does_not_spin_the_loop_while_its_node_backs_off(stopped, cluster):
    settings = Settings()
    view, connections = View(settings), Connections(Cluster(cluster.api), "", stopped.redis)
    places = Places(LedgerFile(cluster.api, "default"), view, settings, "leader")
    reconciler = Reconciler(settings, connections, view, Inbox(stopped.redis), places)
    reconciler.planner.recheck_at["gpu-7"] = 1
    assert reconciler.pause() == 0

    for _ in range(10):
        reconciler.work.back_off("gpu-7", ApiError("PATCH", Failure(403)))

    assert reconciler.pause() == math.inf


def test_many_places_whose_nodes_went_unseen_are_freed_for_a_run_that_waits(stopped, cluster):
    cluster.api.request("POST", LEDGER.rpartition("/")[0], {"metadata": {"name": "nodemend-ledger"}})
    stopped.restart({"budget": {"max_concurrent": 200}})
    run = stopped.submit(node := cluster.node())
    stopped.reaches(node, code="LedgerUnavailable")
    gone = {f"uid-{n}": Place(node=f"gone-{n}", run=f"run-{n}", action="reboot") for n in range(200)}

    cluster.objects.patch(LEDGER, {"data": {"ledger.json": Ledger(places=gone).encode()}})

    assert run.wait(45).state == "succeeded"


@pytest.fixture
def announcer(stopped, proxy):
    connections = Connections(Cluster(Api.connect(kubeconfig=proxy.kubeconfig)), "", stopped.redis)
    return Announcer(connections, Settings())


def test_an_event_that_is_refused_is_tried_again_ever_less_often(announcer, proxy, monkeypatch):
    began, tried = time.time(), []
    proxy.refuse = lambda _: tried.append(round(shared_time.now() - began)) or 403
    announcer.owe("gpu-7", "uid", Notice(run="refused", reason="RemediationFailed", message="", at=began))

    for second in range(800):
        monkeypatch.setattr(shared_time, "now", lambda second=second: began + second + 0.001)
        announcer.settle()
        wait(announcer._unwritten.copy())

    assert tried == [15, 30, 60, 120, 240, 480, 780]


def test_a_term_ends_although_its_events_cannot_be_written(announcer, proxy):
    answer = threading.Event()
    proxy.refuse = lambda _: answer.wait(45) and 500
    notice = Notice(run="slow", reason="RemediationStarted", message="")
    writes = [announcer.announce("gpu-7", "uid", notice) for _ in range(10)]

    announcer.close()
    answer.set()

    assert sum(write.cancelled() for write in writes) == 8


def test_a_thread_that_crashes_ends_the_process_with_its_error():
    stop = threading.Event()

    with pytest.raises(RuntimeError, match="a thread crashed") as caught, stop_if_a_thread_crashes(stop):  # noqa: PT012
        threading.Thread(target=lambda: 1 / 0).start()
        assert stop.wait(45)

    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_a_report_that_cannot_be_read_stops_no_run(engine, cluster):
    engine.redis.xadd(REPORTS, {"report": "{"})
    until(lambda: "report that cannot be read" in engine.log.read_text())

    assert engine.submit(cluster.node()).wait(45).state == "succeeded"


def test_a_controller_leads_again_after_a_gateway_has_answered_for_the_api_server(stopped, cluster, proxy):
    stopped.start(env=proxy.env)
    proxy.refuse = lambda request: 200 if "/leases/" in request.path else None
    until(lambda: "a reply that is not the API server's" in stopped.log.read_text())

    proxy.refuse = lambda _: None

    assert stopped.submit(cluster.node()).wait(45).state == "succeeded"
