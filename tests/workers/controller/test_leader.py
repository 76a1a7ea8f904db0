"""When the leader's parts look again, and what they outlast."""

import math
import threading
import time
from concurrent.futures import wait

import pytest

from nodemend._intake.events import parse_batch
from nodemend._kube.api import Api, ApiError, Failure
from nodemend._kube.cluster import Cluster
from nodemend._kube.ledger import LedgerConfigMap
from nodemend._records.intake import HealthEvents, Request
from nodemend._records.ledger import Ledger, Place
from nodemend._records.memory import Event
from nodemend._store import shared_clock
from nodemend._store.schedule import REPORTS
from nodemend.config.settings import Settings
from nodemend.workers.controller import admission_queue
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.events import EventRecorder
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.ledger_writer import LedgerWriter
from nodemend.workers.controller.reconciler import Reconciler
from nodemend.workers.signals import stop_if_a_thread_crashes
from nodemend.workers.startup import Connections
from tests.harness.cluster import LEDGER
from tests.harness.engine import xid
from tests.harness.waiting import until


def a_reconciler(settings, connections, cache):
    writer = LedgerWriter(LedgerConfigMap(connections.cluster.api, "default"), lambda: None, dry_run=False)
    budget = BudgetLedger(writer, cache, settings, "leader")
    return Reconciler(settings, connections, cache, Inputs(connections.redis), budget, lambda: None)


def test_a_recheck_that_is_overdue_does_not_spin_the_loop_while_its_node_backs_off(stopped, cluster):
    settings = Settings()
    cache, connections = Cache(settings), Connections(Cluster(cluster.api), "", stopped.redis)
    reconciler = a_reconciler(settings, connections, cache)
    reconciler.decider.recheck_at["gpu-7"] = 1
    assert reconciler.idle_seconds() == 0

    for _ in range(10):
        reconciler.workqueue.back_off("gpu-7", ApiError("PATCH", Failure(403)))

    assert reconciler.idle_seconds() == math.inf


@pytest.mark.parametrize(
    ("newcomer", "first", "cordoned"), [("same", 0, False), ("other zone", 0, True), ("fault", -1, True)]
)
def test_a_newcomer_joins_the_back_of_a_long_line_only_if_it_belongs_there(
    stopped, cluster, monkeypatch, newcomer, first, cordoned
):
    """With the looks at the whole line, which would mend a mistake, put off."""
    monkeypatch.setattr(admission_queue, "_SECONDS_A_RUN", 60)
    stopped.clear()
    settings = Settings(budget={"per_label": {"zone": 1}})
    cache, connections = Cache(settings), Connections(Cluster(cluster.api), "", stopped.redis)
    monkeypatch.setattr("nodemend.workers.controller.reconciler._PATIENCE", 45)
    monkeypatch.setattr("nodemend.workers.controller.ledger_writer._PATIENCE", 45)
    reconciler = a_reconciler(settings, connections, cache)
    inputs = reconciler.inputs
    reconciler.load_ledger()

    def arrive(name, kind=Request, **fields):
        until(lambda: not connections.cluster.node(name).spec.taints)  # or the control plane's write would conflict
        cache.update(connections.cluster.node(name))
        inputs.pending[name]["1-0"] = kind(id=name, node=name, at=time.time(), **fields)
        reconciler.workqueue.mark([name])
        admission = reconciler.turn()[1]
        inputs.done(name, ["1-0"])
        return admission

    names = [cluster.node().name for _ in range(110)]
    for name in names:
        arrive(name, action="cordon")
    last = cluster.node({"zone": "b"} if newcomer == "other zone" else {})
    fault = {"kind": HealthEvents, "events": parse_batch([xid(last.name)])}

    admission = arrive(last.name, **fault if newcomer == "fault" else {"action": "cordon"})

    assert (admission.order[0], last.cordoned) == ([*names[1:], last.name][first], cordoned)
    assert len(admission.order) == (100 if newcomer == "same" else 110)


def test_many_places_whose_nodes_went_unseen_are_freed_for_a_run_that_waits(stopped, cluster):
    cluster.api.request("POST", LEDGER.rpartition("/")[0], {"metadata": {"name": "nodemend-ledger"}})
    stopped.restart({"budget": {"max_concurrent": 200}})
    run = stopped.submit(node := cluster.node())
    stopped.reaches(node, code="LedgerUnavailable")
    gone = {f"uid-{n}": Place(node=f"gone-{n}", run=f"run-{n}", action="drain") for n in range(200)}

    cluster.objects.patch(LEDGER, {"data": {"ledger.json": Ledger(places=gone).encode()}})

    assert run.wait(45).state == "succeeded"


@pytest.fixture
def recorder(stopped, proxy):
    connections = Connections(Cluster(Api.connect(kubeconfig=proxy.kubeconfig)), "", stopped.redis)
    return EventRecorder(connections, Settings())


@pytest.mark.parametrize("status", [403, 200], ids=["by the API server", "by a gateway"])
def test_an_event_that_is_refused_is_tried_again_ever_less_often(recorder, proxy, monkeypatch, status):
    began, tried = time.time(), []
    proxy.refuse = lambda _: tried.append(round(shared_clock.now() - began)) or status
    recorder.ensure("gpu-7", "uid", Event(run="refused", reason="RemediationFailed", message="", at=began))

    for second in range(800):
        monkeypatch.setattr(shared_clock, "now", lambda second=second: began + second + 0.001)
        recorder.retry_pending()
        wait(recorder._unwritten.copy())

    assert tried == [15, 30, 60, 120, 240, 480, 780]


def test_a_term_ends_although_its_events_cannot_be_written(recorder, proxy):
    answer = threading.Event()
    proxy.refuse = lambda _: answer.wait(45) and 500
    event = Event(run="slow", reason="RemediationStarted", message="")
    writes = [recorder.record("gpu-7", "uid", event) for _ in range(12)]
    until(lambda: sum(write.running() for write in writes) == 4)

    recorder.close()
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
