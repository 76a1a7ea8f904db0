"""What was allowed for one pool is no longer asked for once its node has left that pool, up to the signal."""

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import batches
from nodemend._decisions.scope import Exclusion
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code
from nodemend.config.pools import DEFAULT
from nodemend.config.settings import Settings


def withdraw(patch: NodePatch, settings: Settings) -> Exclusion | None:
    """Returns why, if it did. `downgrade` then lowers or ends the run."""
    run = patch.run
    if run is None or run.signal or patch.fenced or run.state not in UNDER_WAY:
        return None
    if not ((asked := run.demands.get("person")) and asked.pool):
        return None
    if (pool := settings.pool_for(patch.node.labels) or DEFAULT) == asked.pool:
        return None
    why = f"the node has moved to the pool {pool}, and {asked.by} was allowed this only in {asked.pool}"
    for batch in [key for key, one in run.batched.asks.items() if one.pool == asked.pool] if run.batched else ():
        batches.withdraw(patch, batch, why)
    if patch.run and patch.run.state in UNDER_WAY:
        left = patch.run.demands.get("person")
        if left and left.pool == asked.pool:
            del patch.run.demands["person"]
            if left.covers and left.covers.pool in ("", pool):
                patch.run.demands["person"] = left.covers
            patch.run.batched, patch.run.direct = None, False
    return Exclusion(Code.POOL_CHANGED, why)
