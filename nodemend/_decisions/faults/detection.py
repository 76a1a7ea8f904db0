"""Takes a node's events and conditions into its open faults, or says why they start nothing."""

from nodemend._decisions.faults import conditions, health_events
from nodemend._decisions.result import Context, EventEffect, ReconcileResult
from nodemend._decisions.scope import Exclusion
from nodemend._records.fault_keys import digest, summary
from nodemend._records.intake import HealthEvents, Request
from nodemend._records.objects import Node


def hear(
    result: ReconcileResult, node: Node | None, given: HealthEvents, excluded: Exclusion | None, context: Context
) -> None:
    """A recovery counts on any node: a run may have started before the node stopped being managed."""
    patch, settings = result.patch, context.settings
    for event in given.events:
        at = health_events.time_of(event, given.at)
        skip_id = digest(node.uid if node else given.node, event.agent, event.check_name) if excluded else ""
        if patch and (event.is_healthy or not excluded):
            effect = health_events.apply(patch, event, at, result.last_seen, settings)
        else:
            action, rule = health_events.judge(event, node.labels if node else {}, settings)
            effect = "skipped" if action else "noted"
            if action and excluded:
                by = f"rule {rule.name}" if rule else event.agent or "a health event"
                request = Request(id=skip_id, node=given.node, action=action, reason=summary(event), by=by, at=at)
                result.skip(request, excluded, episode="")
        if event.is_healthy and excluded:
            result.skips_over.add(skip_id)
        result.heard.append(EventEffect(event, at, effect))


def look(result: ReconcileResult, node: Node, excluded: Exclusion | None, context: Context) -> None:
    if excluded and excluded.code == "NotManaged":  # none of our business
        return
    reading = conditions.read(node, context.settings, context.matching_since, context.now)
    result.matching_since, result.recheck = reading.matching_since, reading.recheck
    if result.patch and not excluded:
        conditions.open_faults(result.patch, reading.faults)
    watched = {conditions.key_for(rule.condition.type) for rule in context.settings.rules if rule.condition}
    skipped = {fault.key: fault for fault in reading.faults} if excluded else {}
    result.skips_over |= {digest(node.uid, key) for key in watched - skipped.keys()}
    for key, fault in skipped.items():
        assert excluded is not None
        assert fault.condition is not None
        found = node.condition(fault.condition.type)
        asked = {"action": fault.action, "reason": fault.what, "by": f"rule {fault.rule}"}
        request = Request(id=digest(node.uid, key), node=node.name, at=context.now, **asked)  # type: ignore[arg-type]
        result.skip(request, excluded, episode=str(found and found.last_transition_time))
