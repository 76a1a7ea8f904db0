"""The extended resources, such as GPUs, that a node had when it was last healthy.

A device that fails often leaves `allocatable` before its fault is reported. It then still shows in `capacity`, unless
its plugin has restarted; so the controller also remembers, for a while, what a node offered before a loss.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from nodemend._records.objects import Node
from nodemend._values.quantities import parse_quantity

REMEMBERED_SECONDS = 3600
_KEPT = 32

Resources = dict[str, str]


class Peak(NamedTuple):
    resources: Resources
    lost_at: float


def amount(text: str) -> Decimal:
    """Of a quantity in a Node's status. One that cannot be an amount offers nothing."""
    try:
        return parse_quantity(text)
    except ValueError:
        return Decimal(0)


def offered(node: Node) -> Resources:
    status = node.status
    names = [name for name in status.allocatable if _is_extended(name)]
    return most(
        *({name: given[name] for name in names if name in given} for given in (status.allocatable, status.capacity))
    )


def most(*several: Mapping[str, str]) -> Resources:
    found: Resources = {}
    for resources in several:
        for name, text in resources.items():
            if amount(text) > amount(found.get(name, "0")):
                found[name] = text
    return dict(sorted(found.items())[:_KEPT])


def peak_after(before: Node, node: Node, peak: Peak | None, now: float) -> Peak | None:
    """A node that gains a resource as it loses another was reconfigured, as by MIG, and has lost nothing."""
    if before.status.allocatable == node.status.allocatable:
        return peak
    has, had = offered(node), expected(before, peak, now)
    if has == had or most(had, has) != had:
        return None
    return Peak(had, now)


def expected(node: Node, peak: Peak | None, now: float) -> Resources:
    if peak and (now - peak.lost_at < REMEMBERED_SECONDS or node.ready != "True"):
        return most(peak.resources, offered(node))
    return offered(node)


def _is_extended(name: str) -> bool:
    domain, slash, _ = name.partition("/")
    return bool(slash) and not f".{domain}".endswith(".kubernetes.io")
