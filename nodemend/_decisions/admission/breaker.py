"""The breaker as a fence sees it, just before the power-off.

When a network fails, Kubernetes marks its nodes one after another. So here a node also counts if its Lease is overdue.
"""

from collections import Counter
from collections.abc import Container, Iterable
from contextlib import suppress

from nodemend._decisions import node_records, scope
from nodemend._decisions.admission.fleet_state import FleetState
from nodemend._records import keys
from nodemend._records.base import UnreadableError
from nodemend._records.objects import Node
from nodemend.config.settings import Settings


def count(nodes: Iterable[Node], overdue: Container[str], settings: Settings, now: float) -> FleetState:
    managed: Counter[str] = Counter()
    unhealthy: Counter[str] = Counter()
    for node in nodes:
        if scope.exclusion(node, settings) is None:
            pool = settings.pool_for(node.labels)
            managed[pool] += 1
            unhealthy[pool] += _unhealthy(node, overdue=node.name in overdue)
    return FleetState(
        settings, now, managed.total(), unhealthy.total(), managed_by_pool=managed, unhealthy_by_pool=unhealthy
    )


def _unhealthy(node: Node, *, overdue: bool) -> bool:
    if node.labels.get(keys.STATE_LABEL) == "parked":
        return False
    faults = []
    with suppress(UnreadableError):
        faults = node_records.read_faults(node)
        if node.labels.get(keys.STAGE_LABEL, "").startswith("verify"):  # only then can another run lie under it
            run = node_records.read_run(node)
            if run and run.underlying.state == "parked":
                return False
    return overdue or scope.unhealthy(node, None, faults)
