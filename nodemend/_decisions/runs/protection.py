"""Deletion protection: a protected Node that someone deletes is drained and terminated before it goes."""

from nodemend._decisions import scope
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import requests, transitions
from nodemend._decisions.runs.endings import final_state
from nodemend._decisions.stages import power
from nodemend._records.objects import Node, moment
from nodemend._records.run import Run, RunRequest
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code
from nodemend._values.digests import digest
from nodemend._values.selectors import matches
from nodemend.config.settings import Settings

_TIMED_OUT = (Code.DRAIN_TIMEOUT, Code.VOLUME_DETACH_TIMEOUT, Code.REMEDIATION_TIMEOUT)


LET_GO = "the deleted Node was let go, since its kubelet is unreachable"


def let_go_at(node: Node, run: Run) -> float | None:
    """A deleted Node whose machine is gone would stay for ever. One that a person has held or parked does stay."""
    ready = node.condition("Ready")
    if not (run.deletion and ready and ready.status == "Unknown") or run.state in ("held", "parked"):
        return None
    if run.state == "failed" and run.code in _TIMED_OUT:
        return run.since
    return max(moment(node.metadata.deletion_timestamp) or 0, ready.changed or 0) + run.policy.drain.timeout


def let_go(patch: NodePatch) -> float | None:
    """Returns when to look again, if it is not time yet."""
    run, node = patch.run, patch.node
    due = let_go_at(node, run) if run and patch.deletion_held else None
    if due is None or patch.now < due:
        return due
    patch.record_event(
        Code.LET_GO, f"{node.name}: {LET_GO}; check that its machine is gone", warning=True, durable=True
    )
    transitions.finish(patch, final_state(patch.live), Code.LET_GO, LET_GO)
    patch.cordoned = node.cordoned  # others' finalizers may keep it a while
    return None


def protect(patch: NodePatch, settings: Settings) -> None:
    node, run, selector = patch.node, patch.run, settings.protect_selector
    wanted = selector is not None and matches(selector, node.labels) and scope.exclusion(node, settings) is None
    patch.memory.protected = wanted and (patch.memory.protected or not node.deleting)
    if not patch.deletion_held or (run and run.deletion):
        return
    if run and run.state == "running" and run.signal and run.action == "terminate":
        return  # the platform deleted it, as we asked
    if run and power.owes_on(run):
        return
    request = RunRequest(
        id=digest(node.uid, node.version, "deletion"),
        action="terminate",
        reason="someone deleted the protected Node",
        by="deletion protection",
        created=patch.now,
    )
    spec = requests.spec_for(node, request, settings.policy_for(settings.pool_for(node.labels)), settings)
    spec.deletion, spec.demands = True, {"person": requests.demand(request)}
    if run and (run.signal or run.state not in UNDER_WAY):
        transitions.drop_next(patch)
        transitions.replace(patch, spec, final_state(run), Code.SUPERSEDED, "someone deleted the Node")
    else:
        requests.submit(patch, spec, {})
