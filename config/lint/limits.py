"""Limits, quantities and times that say something other than they seem to."""

import re
from collections.abc import Iterator
from decimal import Decimal

from nodemend._values.durations import format_duration
from nodemend._values.quantities import nodes_allowed, parse_quantity
from nodemend.config.lint.warning import SettingsWarning, policies
from nodemend.config.policy import Policy
from nodemend.config.pools import Pool
from nodemend.config.settings import Budget, Settings
from nodemend.config.time_zones import PLACE_OF
from nodemend.config.windows import Window

_NO_LIMIT = "For no limit, leave it out."
OF_ALL_NODES = "A percentage is of all managed nodes, not of the group. Write a count, such as 1."


def warnings(settings: Settings) -> Iterator[SettingsWarning]:
    yield from _budget(settings.budget)
    for prefix, policy in policies(settings):
        yield from _policy(prefix, policy)
    for number, window in enumerate(settings.windows):
        yield from _window(f"windows[{number}]", window)
    for pool in settings.pools:
        yield from _pool(pool)


def _pool(pool: Pool) -> Iterator[SettingsWarning]:
    where, budget = f"pool {pool.name}: ", pool.budget
    for limit in budget.max_concurrent:
        if not nodes_allowed(limit, 1):
            yield SettingsWarning(f"{where}budget.max_concurrent", f"{limit} admits no run at all", _NO_LIMIT)
    if budget.max_unhealthy is not None and not nodes_allowed(budget.max_unhealthy, 1):
        what = f"with {budget.max_unhealthy}, each fault opens the breaker and so holds its own run"
        yield SettingsWarning(f"{where}budget.max_unhealthy", what, _NO_LIMIT)
    for number, window in enumerate(pool.windows or ()):
        yield from _window(f"{where}windows[{number}]", window)


def _budget(budget: Budget) -> Iterator[SettingsWarning]:
    limits = [("max_concurrent", limit) for limit in budget.max_concurrent]
    limits += [(f"per_label.{key}", limit) for key, limit in budget.per_label.items()]
    for key, limit in limits:
        if not nodes_allowed(limit, 1):
            yield SettingsWarning(f"budget.{key}", f"{limit} admits no run at all", "For no limit, write 100%.")
    if not nodes_allowed(budget.max_unhealthy, 1):
        what = f"with {budget.max_unhealthy}, each fault opens the breaker and so holds its own run"
        yield SettingsWarning("budget.max_unhealthy", what, "For no breaker, write 100%.")
    for key, limit in budget.per_label.items():
        for overall in budget.max_concurrent:
            if _exceeds(limit, overall):
                what = f"{limit} never applies, since budget.max_concurrent allows only {overall}"
                yield SettingsWarning(f"budget.per_label.{key}", what, OF_ALL_NODES if "%" in limit else "Lower it.")
                break


def _exceeds(limit: str, other: str) -> bool:
    """In a fleet of any size."""
    same_unit = limit.endswith("%") == other.endswith("%")
    return same_unit and Decimal(limit.rstrip("%")) > Decimal(other.rstrip("%")) > 0


def _policy(prefix: str, policy: Policy) -> Iterator[SettingsWarning]:
    timeouts = {name: getattr(policy, name).timeout for name in ("drain", "volumes", "remediate", "verify", "fence")}
    timeouts |= {f"remediate.steps[{index}]": step.timeout for index, step in enumerate(policy.remediate.steps)}
    for name, seconds in timeouts.items():
        if seconds is not None and seconds < 1:
            what = f"{format_duration(seconds)} is less than a second"
            yield SettingsWarning(f"{prefix}{name}.timeout", what, "For minutes write m, as in 30m.")
    for resource, text in policy.verify.allocatable.items():
        in_bytes = resource in ("memory", "ephemeral-storage")
        quantity = parse_quantity(text)
        if (in_bytes and 0 < quantity < 2**20) or (resource != "cpu" and not in_bytes and quantity != int(quantity)):
            what = f"{text} means {quantity:f} {'bytes' if in_bytes else 'of them'}"
            fix = "Write a unit, as in 64Gi; m is a thousandth." if in_bytes else "Write a whole number."
            yield SettingsWarning(f"{prefix}verify.allocatable.{resource}", what, fix)


def _window(where: str, window: Window) -> Iterator[SettingsWarning]:
    afternoon = f"{int(window.end[:2]) + 12}{window.end[2:]}"
    if "01:00" <= window.end < window.start <= "12:00":
        what = f"it stays open from {window.start} until {window.end} on the next day"
        yield SettingsWarning(where, what, f"For the same day, write `end: {afternoon}`.")
    if place := PLACE_OF.get(window.timezone):
        yield SettingsWarning(
            where, f"{window.timezone} has no daylight saving time", f"Write a place, such as {place}."
        )
    if offset := re.fullmatch(r"Etc/GMT([-+])([1-9][0-9]?)", window.timezone):
        what = f"{window.timezone} is UTC{'-' if offset[1] == '+' else '+'}{offset[2]}, with the opposite sign"
        yield SettingsWarning(where, what, "Check the sign, or write a place, such as Europe/Berlin.")
