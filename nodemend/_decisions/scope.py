"""Which nodes nodemend may touch."""

from collections.abc import Iterable
from typing import NamedTuple

from nodemend._records.faults import Fault
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._values.codes import Code
from nodemend._values.selectors import matches
from nodemend.config.settings import Settings


class Exclusion(NamedTuple):
    code: Code
    why: str


def exclusion(node: Node, settings: Settings, *, force: bool = False) -> Exclusion | None:
    """Why the node is not managed. A person's `force` passes `ignore_labels`, and nothing else."""
    if not matches(settings.node_selector, node.labels):
        return Exclusion(Code.NOT_MANAGED, f"it does not match node_selector ({settings.node_selector})")
    if node.control_plane and not settings.include_control_plane:
        return Exclusion(Code.CONTROL_PLANE, "it is a control-plane node, and include_control_plane is off")
    return None if force else ignored(node, settings.ignore_labels)


def ignored(node: Node, ignore_labels: Iterable[str]) -> Exclusion | None:
    for wanted in ignore_labels:
        key, equals, value = wanted.partition("=")
        if key in node.labels and (not equals or node.labels[key] == value):
            return Exclusion(Code.IGNORED, f"it has the label {key}={node.labels[key]}, which ignore_labels matches")
    return None


def unhealthy(node: Node, run: Run | None, faults: Iterable[Fault]) -> bool:
    """Whether a managed node counts toward the breaker."""
    if run and run.underlying.state == "parked":
        return False
    return node.ready in ("False", "Unknown") or any(fault.counts for fault in faults)


def quarantined(run: Run | None) -> bool:
    return run is not None and run.state == "queued" and run.cordon == "ours" and not run.has_place
