"""Our out-of-service taint. It comes and goes in one write with the annotation which says that it is ours."""

from msgspec.structs import replace

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.stages.fence import TAINT, taint_on
from nodemend._records.fencing import Fenced
from nodemend._text import rfc3339


def add(patch: NodePatch, by: str, provider: str, lease: str) -> None:
    """Someone else's serves as well, and stays theirs."""
    old, taint = patch.fenced, taint_on(patch.node)
    patch.fenced = Fenced(at=patch.now, boot_id=patch.node.boot_id, by=by, provider=provider, lease=lease)
    if old and not old.powered_on:
        patch.fenced = old.model_copy()
    if taint is None:
        patch.fenced.taint_added = rfc3339(patch.now)
        patch.taints.append(replace(TAINT, time_added=patch.fenced.taint_added))
    elif old and old.owns(taint):
        patch.fenced.taint_added = old.taint_added


def lift(patch: NodePatch) -> None:
    if ours := patch.fenced:
        patch.taints = [taint for taint in patch.taints if not ours.owns(taint)]
        patch.fenced = None
