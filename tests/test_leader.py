"""When the leader's parts look again."""

import math

from nodemend._decisions.ledger import Ledger, Place
from nodemend._kube.api import ApiError, Failure
from nodemend._kube.cluster import Cluster
from nodemend._kube.ledger import LedgerFile
from nodemend.config.settings import Settings
from nodemend.workers.controller.hearing.inbox import Inbox
from nodemend.workers.controller.hearing.view import View
from nodemend.workers.controller.reconciling.places import Places
from nodemend.workers.controller.reconciling.reconciler import Reconciler
from nodemend.workers.startup import Connections
from tests.harness.cluster import LEDGER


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
