"""Reads kubelets' Leases, and counts the fleet for a fence. It asks the API server, since a watch can be stale."""

import threading
import time

from nodemend._decisions.admission import breaker
from nodemend._decisions.admission.fleet_state import FleetState
from nodemend._decisions.admission.limits import open_breaker
from nodemend._decisions.leases import Heartbeat, heartbeat
from nodemend._kube.cluster import NODE_LEASES, NODES, Cluster
from nodemend._kube.watch import list_all
from nodemend._records.objects import Node, NodeLease
from nodemend._store import shared_clock
from nodemend.config.settings import Settings

_SHARED_SECONDS = 0.5  # for which one count serves every fence of this worker


def read_heartbeat(cluster: Cluster, node: str) -> Heartbeat:
    lease = cluster.node_lease(node)
    return heartbeat(lease, cluster.clock()) if lease else Heartbeat()


class Census:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        self._settings, self._cluster = settings, cluster
        self._counting = threading.Lock()
        self._last: tuple[FleetState, float] | None = None

    def breaker(self, pool: str) -> str:
        """Why it is open, if it is."""
        with self._counting:
            if self._last is None or time.monotonic() - self._last[1] > _SHARED_SECONDS:
                self._last = self._count(), time.monotonic()
            reason = open_breaker(self._last[0], pool)
        return reason.why if reason else ""

    def _count(self) -> FleetState:
        api = self._cluster.api
        nodes, clock = list_all(api, NODES, Node).items, self._cluster.clock()
        overdue = {one.name for one in list_all(api, NODE_LEASES, NodeLease).items if heartbeat(one, clock).overdue}
        return breaker.count(nodes, overdue, self._settings, shared_clock.now())
