"""What the rules make of a health event."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from itertools import product

from nodemend._records.health_events import ALERTMANAGER, HealthEvent
from nodemend._values.actions import Action
from nodemend._values.selectors import matches
from nodemend.config.rules import EventMatch, Rule
from nodemend.config.settings import Settings

_REBOOTS = ("COMPONENT_RESET", "RESTART_VM", "RESTART_BM")


def acts(event: HealthEvent) -> bool:
    return event.processing_strategy in ("UNSPECIFIED", "EXECUTE_REMEDIATION")


def judge(event: HealthEvent, labels: Mapping[str, str], settings: Settings) -> tuple[Action | None, Rule | None]:
    """The action for an unhealthy event, and the rule that gave it."""
    if not acts(event) or event.is_healthy or event.quarantine_overrides.get("skip"):
        return None, None
    fitting = (rule for rule in settings.rules if rule.event and fits(event, rule.event))
    rule = next((rule for rule in fitting if matches(rule.nodes, labels)), None)
    return action_for(event, rule), rule


def action_for(event: HealthEvent, rule: Rule | None) -> Action | None:
    """Only a rule terminates a machine. An event that forbids the drain gets a cordon, since all else needs one."""
    action: Action
    if rule:
        if rule.action == "ignore":
            return None
        action = rule.action
    elif not event.is_fatal or event.agent == ALERTMANAGER:
        return None
    elif event.recommended_action in _REBOOTS:
        action = "reboot"
    else:
        action = "drain"
    return "cordon" if event.drain_overrides.get("skip") else action


def fits(event: HealthEvent, match: EventMatch) -> bool:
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
