"""Takes a node's events and conditions into its open faults, or says why they start nothing."""

from nodemend._decisions.faults import condition_rules, event_rules, health_events
from nodemend._decisions.result import Context, EventEffect, ReconcileResult
from nodemend._decisions.scope import Exclusion
from nodemend._records.fault_keys import summary
from nodemend._records.faults import Fault
from nodemend._records.health_events import HealthEvent
from nodemend._records.intake import HealthEvents, Request
from nodemend._records.objects import Node
from nodemend._values.codes import Code
from nodemend._values.digests import digest


def take_events(
    result: ReconcileResult, node: Node | None, given: HealthEvents, excluded: Exclusion | None, context: Context
) -> None:
    """A recovery counts on any node: a run may have started before the node stopped being managed."""
    for event in given.events:
        at = health_events.time_of(event, min(given.at, context.now))
        if result.patch and (event.is_healthy or not excluded):
            effect = health_events.apply(result.patch, event, at, result.last_seen, context)
        else:
            assert excluded is not None
            effect = _skip_event(result, node, event, at, excluded, context)
        if event.is_healthy and excluded:
            result.skips_over.add(_skip_id(result, node, event))
        result.health_events.append(EventEffect(event, at, effect))


def _skip_event(
    result: ReconcileResult, node: Node | None, event: HealthEvent, at: float, excluded: Exclusion, context: Context
) -> str:
    action, rule = event_rules.judge(event, node.labels if node else {}, context.settings)
    if action is None:
        return "noted"
    by = event.agent or "a health event"
    if rule:
        by = f"rule {rule.name}"
    skip_id = _skip_id(result, node, event)
    request = Request(id=skip_id, node=result.name, action=action, reason=summary(event), by=by, at=at)
    result.skip(request, excluded, episode="")
    return "skipped"


def _skip_id(result: ReconcileResult, node: Node | None, event: HealthEvent) -> str:
    return digest(node.uid if node else result.name, event.agent, event.check_name)


def take_conditions(result: ReconcileResult, node: Node, excluded: Exclusion | None, context: Context) -> None:
    if excluded and excluded.code == Code.NOT_MANAGED:  # none of our business
        return
    scan = condition_rules.scan_node(node, result.patch.before if result.patch else None, context)
    result.matching_since, result.recheck = scan.matching_since, scan.recheck
    cleared = {condition_rules.key_for(rule.condition.type) for rule in context.settings.rules if rule.condition}
    if excluded:
        for fault in scan.faults:
            _skip_fault(result, node, fault, excluded)
            cleared.discard(fault.key)
    elif result.patch:
        condition_rules.open_faults(result.patch, scan.faults)
    result.skips_over |= {digest(node.uid, key) for key in cleared}


def _skip_fault(result: ReconcileResult, node: Node, fault: Fault, excluded: Exclusion) -> None:
    assert fault.condition is not None
    found, skip_id = node.condition(fault.condition.type), digest(node.uid, fault.key)
    request = Request(id=skip_id, node=node.name, action=fault.action, reason=fault.what, by=fault.asker, at=result.now)
    result.skip(request, excluded, episode=str(found and found.last_transition_time))
