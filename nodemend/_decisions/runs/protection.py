"""Deletion protection: a protected Node that someone deletes is drained and terminated before it goes."""

from nodemend._decisions import scope
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import requests, transitions
from nodemend._records.fault_keys import digest
from nodemend._records.run import RunRequest
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code
from nodemend._values.selectors import matches
from nodemend.config.settings import Settings


def protect(patch: NodePatch, settings: Settings) -> None:
    node, run, selector = patch.node, patch.run, settings.protect_selector
    wanted = selector is not None and matches(selector, node.labels) and scope.exclusion(node, settings) is None
    patch.memory.protected = wanted and (patch.memory.protected or not node.deleting)
    if not patch.deletion_held or (run and run.deletion):
        return
    if run and run.state == "running" and run.signal and run.action == "terminate":
        return  # the platform deleted it, as we asked
    request = RunRequest(
        id=digest(node.uid, node.version, "deletion"),
        action="terminate",
        reason="someone deleted the protected Node",
        by="deletion protection",
        created=patch.now,
    )
    spec = requests.spec_for(node, request, settings, settings)
    spec.deletion, spec.demands = True, {"person": requests.demand(request)}
    if run and (run.signal or run.state not in UNDER_WAY):
        transitions.drop_next(patch)
        transitions.replace(patch, spec, requests.final_state(run), Code.SUPERSEDED, "someone deleted the Node")
    else:
        requests.submit(patch, spec, {})
