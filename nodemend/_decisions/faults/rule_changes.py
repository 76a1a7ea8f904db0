"""Judges a node's open faults again once the rules are no longer those that opened them."""

from collections.abc import Iterator

from nodemend._decisions.faults import event_rules, recoveries
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import Context
from nodemend._records.fault_keys import type_of
from nodemend._records.faults import Evidence, Fault
from nodemend._records.health_events import ALERTMANAGER, Entity, HealthEvent
from nodemend._records.run import RunSpec
from nodemend._records.snapshots import ConditionMatch
from nodemend._records.times import past
from nodemend._values.actions import Action, strength
from nodemend._values.selectors import matches
from nodemend.config.rules import Rule


def rejudge(patch: NodePatch, context: Context) -> bool:
    """Returns whether anything is now asked for differently."""
    overruled = set()
    if any(fault.judged_by != context.rulings.digest for fault in patch.faults.values()):
        recoveries.regroup(patch)
        rules = [rule for rule in context.settings.rules if matches(rule.nodes, patch.node.labels)]
        for old in list(patch.faults.values()):
            new = _of_condition(old, rules, context) if old.condition else _of_event(old, rules, context)
            if new is None:
                del patch.faults[old.key]
                overruled.add(old.asker)
                continue
            if (new.action, new.binding, new.planned) != (old.action, old.binding, old.planned):
                new.handled, new.escalated = new.rebooted and new.action == old.action, None
                overruled.add(old.asker)
            elif old.escalated and not old.rebooted and (then := _escalation(patch, old, context)) != old.escalated:
                new.handled, new.escalated = False, then
                overruled.add(old.asker)
            patch.faults[old.key] = new
    specs = [spec for spec in (patch.run, patch.run and patch.run.next) if spec]
    unbound = [_unbind(patch, spec, overruled, context) for spec in specs]
    return bool(overruled) or any(unbound)


def _escalation(patch: NodePatch, fault: Fault, context: Context) -> Action | None:
    """A higher limit spares a machine, but does not reboot one that is held for a person."""
    repeats = context.settings.repeats
    if fault.escalated == "terminate" and len(patch.memory.reboots) < repeats.limit:
        return None
    return repeats.then


def _unbind(patch: NodePatch, spec: RunSpec, overruled: set[str], context: Context) -> bool:
    """A fault that has cleared binds its run only while the rule that said so stands."""
    demand, by_rule = spec.demands.get("binding"), context.rulings.by_rule
    if demand is None:
        return False
    if demand.rule_digest:
        stands = demand.rule_digest in by_rule.values()
    else:
        stands = any(demand.by == f"rule {name}" for name in by_rule)
    if stands and demand.by not in overruled:
        return False
    del spec.demands["binding"]
    for fault in patch.faults.values():
        if fault.binding and not fault.rebooted:
            fault.handled = False  # so that it binds the run again, under today's rule
    return True


def _of_condition(fault: Fault, rules: list[Rule], context: Context) -> Fault | None:
    assert fault.condition is not None
    seen = {fault.status} if fault.status else set(fault.condition.status)
    lasted = context.now - past(fault.since, context.now)
    for rule in rules:
        wanted = rule.condition
        if not (wanted and wanted.type == fault.condition.type and seen & set(wanted.status)):
            continue
        if wanted.lasting and lasted < wanted.lasting:
            continue
        if rule.action == "ignore":
            return None
        condition = ConditionMatch(type=wanted.type, status=wanted.status)
        return fault.model_copy(update=context.rulings.fields(rule.action, rule) | {"condition": condition})
    return None


def _of_event(fault: Fault, rules: list[Rule], context: Context) -> Fault | None:
    """Where too little of the event was kept to tell which rule is first, it gets the least that any might give."""
    event = _event_of(fault)
    rulings = [(event_rules.action_for(event, rule), rule) for rule in _candidates(fault, event, rules, context)]
    action, rule = min(rulings, key=lambda ruling: strength(ruling[0]) if ruling[0] else -1)
    if action is None and any(other for other, _ in rulings):
        action, rule = "cordon", None
    if rule is None and fault.evidence is None and event.agent != ALERTMANAGER:
        # A release that kept no evidence opened it. If a rule did, nothing says whether it was fatal.
        action = "cordon" if fault.rule else fault.action
    if action is None:
        return None
    return fault.model_copy(update=context.rulings.fields(action, rule, event.agent))


def _candidates(fault: Fault, event: HealthEvent, rules: list[Rule], context: Context) -> Iterator[Rule | None]:
    """The rules that may match, up to the first that does. The fault's own does, if it is unchanged."""
    cut = fault.evidence.cut if fault.evidence else []
    for rule in rules:
        if (match := rule.event) is None:
            continue
        own = context.rulings.by_rule[rule.name] == fault.rule_digest if fault.evidence else rule.name == fault.rule
        if own or event_rules.fits(event, match):
            yield rule
            return
        known = {
            "error_code": [] if "error_code" in cut else match.error_code,
            "entity_type": [] if "entity_types" in cut else match.entity_type,
            "metadata": {
                key: patterns
                for key, patterns in match.metadata.items()
                if key in event.metadata or "metadata" not in cut
            },
        }
        if cut and event_rules.fits(event, match.model_copy(update=known)):
            yield rule
    yield None


def _event_of(fault: Fault) -> HealthEvent:
    agent, component_class, check, _, code = fault.identity or ("", "", "", "", "")
    evidence = fault.evidence or Evidence()
    return HealthEvent(
        node_name="",
        agent=agent,
        component_class=component_class,
        check_name=check,
        is_fatal=evidence.is_fatal,
        recommended_action=evidence.recommended_action,
        custom_recommended_action=evidence.custom_recommended_action or "",
        error_code=evidence.error_code or list(filter(None, [code])),
        entities_impacted=[Entity(kind) for kind in evidence.entity_types or map(type_of, fault.entities)],
        metadata=evidence.metadata,
        drain_overrides={"skip": evidence.skips_drain},
    )
