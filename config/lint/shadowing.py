"""Rules, and values of rules, that never count because earlier rules match first."""

import math
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import product

from nodemend._text import some
from nodemend._values.selectors import implies
from nodemend.config.lint.patterns import texts
from nodemend.config.lint.warning import SettingsWarning
from nodemend.config.rules import Rule
from nodemend.config.settings import Settings

_MOST_CASES = 1000
_IN_EVERY_EVENT = ("agent", "componentClass", "checkName", "customRecommendedAction")


def warnings(settings: Settings) -> Iterator[SettingsWarning]:
    rules = [(rule, _wanted(rule)) for rule in settings.rules]
    for position, (rule, wanted) in enumerate(rules):
        if math.prod(map(len, wanted.values())) > _MOST_CASES:
            continue
        earlier = [(one, theirs) for one, theirs in rules[:position] if _comes_first(one, rule, settings)]
        # A case has one value of each key. It goes to the first rule that matches all that the case does.
        cases = [dict(zip(wanted, values, strict=True)) for values in product(*wanted.values())]
        takers = [next((one for one, theirs in earlier if _covers(theirs, case)), None) for case in cases]
        if all(takers):
            names = some({taker.name for taker in takers if taker})
            fix = "Put the longest `for` first." if rule.condition else "Put the narrower rule first."
            yield SettingsWarning(f"rule {rule.name}", f"it never counts, since {names} matches first", fix)
        elif rule.event:
            yield from _lost_values(rule, wanted, list(zip(cases, takers, strict=True)))


def _lost_values(
    rule: Rule, wanted: dict[str, list[str]], taken: list[tuple[dict[str, str], Rule | None]]
) -> Iterator[SettingsWarning]:
    for key in texts(rule.event) if rule.event else ():
        for value in wanted[key]:
            takers = [taker for case, taker in taken if case[key] == value]
            if all(taker and taker.action != rule.action for taker in takers):
                what = f"{value!r} never counts, since {some({one.name for one in takers if one})} matches it first"
                yield SettingsWarning(f"rule {rule.name}: event.{key}", what, "Keep it in one of the rules.")


def _wanted(rule: Rule) -> dict[str, list[str]]:
    if rule.condition:
        return {"status": list(rule.condition.status)}
    assert rule.event
    fatal = [True, False] if rule.event.is_fatal is None else [rule.event.is_fatal]
    return {key: ["*"] for key in _IN_EVERY_EVENT} | texts(rule.event) | {"isFatal": list(map(str, fatal))}


def _comes_first(earlier: Rule, later: Rule, settings: Settings) -> bool:
    """Whether `earlier` is asked wherever and whenever `later` is."""
    if earlier.condition and later.condition:
        in_time = (
            earlier.condition.type == later.condition.type and earlier.condition.lasting <= later.condition.lasting
        )
    else:
        in_time = bool(earlier.event and later.event)
    return in_time and (implies(later.nodes, earlier.nodes) or implies(settings.node_selector, earlier.nodes))


def _covers(wanted: dict[str, list[str]], case: dict[str, str]) -> bool:
    return all(key in case and any(_includes(one, case[key]) for one in wanted[key]) for key in wanted)


def _includes(wide: str, narrow: str) -> bool:
    """Both have wildcards. A ? stands for one character, and so not for a *."""
    return fnmatchcase(narrow, re.sub(r"[?[]", lambda found: "[!*]" if found[0] == "?" else "[[]", wide))
