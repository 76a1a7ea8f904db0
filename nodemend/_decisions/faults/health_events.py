"""Faults that health events open and clear."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import islice, product

from nodemend._decisions.node_patch import NodePatch
from nodemend._records.fault_keys import Identity, identities, key_of, part, summary
from nodemend._records.faults import Fault
from nodemend._records.health_events import ALERTMANAGER, HealthEvent
from nodemend._records.intake import OPEN_FAULTS
from nodemend._values.actions import Action, strength
from nodemend._values.selectors import matches
from nodemend.config.rules import EventMatch, Rule
from nodemend.config.settings import Settings

_REBOOTS = ("COMPONENT_RESET", "RESTART_VM", "RESTART_BM")
_HEALTHY, _ANY = "healthy:", "\n"  # no entity or code has a raw newline
_ACTS = ("UNSPECIFIED", "EXECUTE_REMEDIATION")


def time_of(event: HealthEvent, accepted: float) -> float:
    if event.generated_timestamp is None:
        return accepted
    return max(min(event.generated_timestamp.timestamp(), accepted), 0)


def judge(event: HealthEvent, labels: dict[str, str], settings: Settings) -> tuple[Action | None, Rule | None]:
    """The action for an unhealthy event, and the rule that gave it. Only a rule terminates a machine."""
    if event.processing_strategy not in _ACTS or event.is_healthy:
        return None, None
    for rule in settings.rules:
        if rule.event and _fits(event, rule.event) and matches(rule.nodes, labels):
            if rule.action == "ignore":
                return None, rule
            return rule.action, rule
    if not event.is_fatal or event.agent == ALERTMANAGER:
        return None, None
    if event.recommended_action in _REBOOTS:
        return "reboot", None
    return "drain", None


def apply(patch: NodePatch, event: HealthEvent, at: float, last_seen: dict[str, float], settings: Settings) -> str:
    """Returns what became of the event, for the history. `last_seen` is brought up to date."""
    if event.is_healthy and event.processing_strategy in _ACTS:
        return _recover(patch, event, at, last_seen)
    action, rule = judge(event, patch.node.labels, settings)
    if action is None:
        return "ignored" if rule else "noted"
    if at < max(patch.node.created, patch.memory.repaired):
        return "stale"
    effects = {_open(patch, _fault(event, identity, action, rule, at), last_seen) for identity in identities(event)}
    return next(effect for effect in ("overflow", "opened", "repeated", "stale") if effect in effects)


def _open(patch: NodePatch, fault: Fault, last_seen: dict[str, float]) -> str:
    known = patch.faults.get(fault.key)
    if fault.since < max(patch.memory.recovered.get(fault.key, 0), _last_healthy(fault, last_seen)):
        return "stale"
    if known is None and not _make_room(patch, fault):
        return "overflow"
    last_seen[fault.key] = max(fault.since, last_seen.get(fault.key, 0) if known else 0)
    if known is not None:
        returned = known.since < patch.memory.repaired
        if known.dismissed or not (returned or strength(fault.action) > strength(known.action)):
            return "repeated"
    patch.faults[fault.key] = fault
    return "opened"


def worth_keeping(patch: NodePatch, last_seen: dict[str, float]) -> dict[str, float]:
    """The times of open faults, and of the latest recoveries: one can overtake the fault that it follows."""
    recoveries = sorted((key for key in last_seen if key.startswith(_HEALTHY)), key=last_seen.__getitem__)
    return {key: last_seen[key] for key in (*recoveries[-OPEN_FAULTS:], *(patch.faults.keys() & last_seen.keys()))}


def _last_healthy(fault: Fault, last_seen: dict[str, float]) -> float:
    assert fault.identity is not None
    agent, kind, check, entity, code = fault.identity
    scopes = product((entity, _ANY), (code, _ANY))
    return max(last_seen.get(_HEALTHY + key_of((agent, kind, check, *scope)), 0) for scope in scopes)


def _make_room(patch: NodePatch, fault: Fault) -> bool:
    """Intake refuses new faults for a full node. Of those that were already on their way, the stronger ones stay."""
    from_events = [known for known in patch.faults.values() if known.identity]
    if len(from_events) < OPEN_FAULTS:
        return True
    weakest = min(from_events, key=lambda known: (not known.dismissed, strength(known.action)))
    if weakest.dismissed or strength(weakest.action) < strength(fault.action):
        del patch.faults[weakest.key]
        return True
    return False


def _recover(patch: NodePatch, event: HealthEvent, at: float, last_seen: dict[str, float]) -> str:
    check = (part(event.agent), part(event.component_class), part(event.check_name))
    entities = {identity[3] for identity in identities(event) if event.entities_impacted}
    codes = {part(code) for code in event.error_code}
    effect, memory = "healthy", patch.memory
    for entity, code in islice(product(entities or [_ANY], codes or [_ANY]), OPEN_FAULTS):
        key = _HEALTHY + key_of((*check, entity, code))
        last_seen[key] = max(at, last_seen.get(key, 0))
    for fault in list(patch.faults.values()):
        if not fault.identity or fault.identity[:3] != check:
            continue
        if (entities and fault.identity[3] not in entities) or (codes and fault.identity[4] not in codes):
            continue
        if at < max(fault.since, last_seen.get(fault.key, 0)):
            if effect == "healthy":
                effect = "stale"
            continue
        del patch.faults[fault.key]
        memory.recovered = dict([*memory.recovered.items(), (fault.key, at)][-OPEN_FAULTS:])
        effect = "cleared"
    return effect


def _fault(event: HealthEvent, identity: Identity, action: Action, rule: Rule | None, at: float) -> Fault:
    binding = event.agent == ALERTMANAGER
    if rule and rule.cancel_on_recovery is not None:
        binding = not rule.cancel_on_recovery
    return Fault(
        key=key_of(identity),
        what=summary(event, identity),
        action=action,
        rule=rule.name if rule else "",
        since=at,
        identity=identity,
        awaits_recovery=bool(rule and rule.wait_for_recovery),
        binding=binding,
        planned=bool(rule and rule.planned),
    )


def _fits(event: HealthEvent, match: EventMatch) -> bool:
    wanted: list[tuple[list[str], Iterable[str]]] = [
        (match.agent, [event.agent]),
        (match.component_class, [event.component_class]),
        (match.check_name, [event.check_name]),
        (match.error_code, event.error_code),
        (match.entity_type, [entity.entity_type for entity in event.entities_impacted]),
        (match.recommended_action, [str(event.recommended_action)]),
        (match.custom_recommended_action, [event.custom_recommended_action]),
        *(
            (patterns, [event.metadata[key]] if key in event.metadata else [])
            for key, patterns in match.metadata.items()
        ),
    ]
    return match.is_fatal in (None, event.is_fatal) and all(
        any(fnmatchcase(value, pattern.replace("[", "[[]")) for value, pattern in product(values, patterns))
        for patterns, values in wanted
        if patterns
    )
