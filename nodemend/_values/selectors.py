"""Kubernetes label selectors, evaluated here because the controller answers from its own cache."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from nodemend._values.names import label_key, label_value

_LONGEST = 4096
_TERMS = re.compile(r",(?![^()]*\))")
_TERM = re.compile(
    r"(?P<absent>!)?\s*(?P<key>[^\s=!<>(),]+)"
    r"(?:\s*(?P<sign>==|!=|=|<|>)\s*(?P<value>[^\s=!<>(),]*)|\s+(?P<word>in|notin)\s*\((?P<values>[^()]*)\))?"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if value is None or not value.isdigit():
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


def matches(selector: str, labels: Mapping[str, str]) -> bool:
    return all(requirement.holds(labels) for requirement in _parse(selector))


def selector(text: str) -> str:
    """Return `text` if it is a selector."""
    _parse(text)
    return text.strip()


def satisfiable(*selectors: str) -> bool:
    """Whether any set of labels could match them all."""
    wanted = [requirement for text in selectors for requirement in _parse(text)]
    return all(_passing(requirement.key, wanted, wanted) for requirement in wanted)


def implies(narrow: str, wide: str) -> bool:
    """Whether all labels that match `narrow` also match `wide`."""
    given = _parse(narrow)
    return all(
        wanted.holds(labels) for wanted in _parse(wide) for labels in _passing(wanted.key, given, [*given, wanted])
    )


def _passing(key: str, wanted: Sequence[Requirement], known: Sequence[Requirement]) -> list[dict[str, str]]:
    """The ways to have or lack a label that meet `wanted`: one for each case that `known` can tell apart."""
    values = {value for requirement in known if requirement.key == key for value in requirement.values}
    numbers = {str(int(value) + step) for value in values if value.isdigit() for step in (-1, 1)}
    cases = [{}, *({key: value} for value in {*values, *numbers, "any other"})]
    return [labels for labels in cases if all(one.holds(labels) for one in wanted if one.key == key)]


@lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[Requirement, ...]:
    if len(text) > _LONGEST:
        raise ValueError(f"a selector has at most {_LONGEST} characters")
    return tuple(_requirement(term.strip()) for term in _TERMS.split(text)) if text.strip() else ()


def _requirement(term: str) -> Requirement:
    found = _TERM.fullmatch(term)
    if not found or (found["absent"] and (found["sign"] or found["word"])):
        raise ValueError(
            f"{term!r} is not a selector term; separate terms such as pool=h100, pool!=cpu, "
            "zone in (a,b), gpu or !gpu with commas"
        )
    key, operator = label_key(found["key"]), found["sign"] or found["word"]
    if not operator:
        return Requirement(key, "DoesNotExist" if found["absent"] else "Exists")
    values = tuple(label_value(value.strip()) for value in (found["values"] or found["value"] or "").split(","))
    if operator in "<>" and not values[0].isdigit():
        raise ValueError(f"{term!r} needs a whole number after {operator}")
    return Requirement(key, _OPERATORS[operator], values)
