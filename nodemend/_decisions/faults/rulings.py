"""What a fault keeps of the rule that judged it, and how to tell that the rules have changed since."""

from typing import Any

from nodemend._records.health_events import ALERTMANAGER
from nodemend._values.actions import Action
from nodemend._values.digests import digest
from nodemend.config.rules import Rule
from nodemend.config.settings import Settings


class Rulings:
    """For one set of settings."""

    def __init__(self, settings: Settings) -> None:
        meaning = {"event", "condition", "nodes", "action", "cancel_on_recovery"}
        self.by_rule = {rule.name: digest(rule.model_dump_json(include=meaning)) for rule in settings.rules}
        each = ((rule.name, self.by_rule[rule.name], rule.planned, rule.wait_for_recovery) for rule in settings.rules)
        self.digest = digest(*each, settings.repeats.limit, settings.repeats.then)

    def fields(self, action: Action, rule: Rule | None, agent: str = "") -> dict[str, Any]:
        """Those of a Fault that come from its rule."""
        binding = agent == ALERTMANAGER
        if rule and rule.cancel_on_recovery is not None:
            binding = not rule.cancel_on_recovery
        return {
            "action": action,
            "rule": rule.name if rule else "",
            "awaits_recovery": bool(rule and rule.event and rule.wait_for_recovery),
            "binding": binding,
            "planned": bool(rule and rule.planned),
            "judged_by": self.digest,
            "rule_digest": self.by_rule[rule.name] if rule else None,
        }
