"""A warning about the settings, and the places in them that several checks visit."""

from collections.abc import Iterator
from typing import NamedTuple

from nodemend._text import printable
from nodemend.config.policy import Policy
from nodemend.config.rules import ConditionMatch
from nodemend.config.settings import Settings


class SettingsWarning(NamedTuple):
    where: str
    what: str
    fix: str

    @property
    def message(self) -> str:
        return printable(f"{self.where}: {self.what}")

    def __str__(self) -> str:
        return f"{self.message}. {printable(self.fix)}"


def policies(settings: Settings) -> Iterator[tuple[str, Policy]]:
    """Each with what goes before the name of one of its keys."""
    yield "", settings
    yield from ((f"pool {pool.name}: policy.", pool.policy) for pool in settings.pools)
    yield from ((f"rule {rule.name}: policy.", rule.policy) for rule in settings.rules)


def conditions(settings: Settings) -> Iterator[tuple[str, ConditionMatch]]:
    yield from ((f"rule {rule.name}", rule.condition) for rule in settings.rules if rule.condition)
    yield from ((f"gate {gate.name}", condition) for gate in settings.gates for condition in gate.conditions)


def selectors(settings: Settings) -> Iterator[tuple[str, str]]:
    """Those that choose among the managed nodes."""
    found = [("protect_selector", settings.protect_selector or "")]
    found += [(f"pool {pool.name}: nodes", pool.nodes) for pool in settings.pools]
    found += [(f"rule {rule.name}: nodes", rule.nodes) for rule in settings.rules]
    found += [(f"gate {gate.name}: nodes", gate.nodes) for gate in settings.gates]
    return ((where, selector) for where, selector in found if selector)
