"""Which nodes nodemend may touch."""

from typing import NamedTuple

from nodemend._decisions.objects import Node
from nodemend.config.selectors import matches
from nodemend.config.settings import Settings


class Exclusion(NamedTuple):
    code: str
    why: str


def exclusion(node: Node, settings: Settings) -> Exclusion | None:
    """Why the node is not managed."""
    if not matches(settings.node_selector, node.labels):
        return Exclusion("NotManaged", f"it does not match node_selector ({settings.node_selector})")
    if node.control_plane and not settings.include_control_plane:
        return Exclusion("ControlPlane", "it is a control-plane node, and include_control_plane is off")
    return None
