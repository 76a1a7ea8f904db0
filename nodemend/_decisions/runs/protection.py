"""Deletion protection: a protected Node that someone deletes is drained and terminated before it goes."""

from nodemend._decisions import scope
from nodemend._decisions.node_patch import Change
from nodemend._decisions.runs import requests, transitions
from nodemend._records.fault_keys import digest
from nodemend._records.intake import UNDER_WAY
from nodemend._records.run import Ask
from nodemend._values.selectors import matches
from nodemend.config.settings import Settings


def protect(change: Change, settings: Settings) -> None:
    node, run, selector = change.node, change.run, settings.protect_selector
    wanted = selector is not None and matches(selector, node.labels) and scope.exclusion(node, settings) is None
    change.memory.protected = wanted and (change.memory.protected or not node.deleting)
    if not change.deletion_held or (run and run.deletion):
        return
    if run and run.state == "running" and run.signal and run.action == "terminate":
        return  # the platform deleted it, as we asked
    ask = Ask(
        id=digest(node.uid, node.version, "deletion"),
        action="terminate",
        reason="someone deleted the protected Node",
        by="deletion protection",
        created=change.now,
    )
    plan = requests.plan_for(node, ask, {}, settings)
    plan.deletion, plan.demands = True, {"person": requests.demand(ask)}
    if run and (run.signal or run.state not in UNDER_WAY):
        transitions.drop_next(change)
        transitions.replace(change, plan, requests.final_state(run), "Superseded", "someone deleted the Node")
    else:
        requests.submit(change, plan, {})
