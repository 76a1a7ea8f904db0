"""The settings' JSON Schema, for editors and for the Helm chart.

It must take whatever the engine takes, and refuses as much of the rest as a schema can. It keeps to draft 7, and its
patterns to what both JavaScript and Go understand. `patternErrorMessage` is the keyword that editors show.
"""

import re
from collections.abc import Iterable
from typing import Any

from pydantic import WithJsonSchema
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

Schema = dict[str, Any]

_SCALAR = ["string", "number", "boolean"]
_NUMBER = r"\s*\+?[0-9_]*\.?[0-9_]*(?:[eE][-+]?[0-9]+)?\s*"
_MAPPING_AS_TEXT = r"[\s\S]*:[\s\S]*|\s*(?:\{\s*\}|\[\s*\]|~|null)?\s*"
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_KEY = rf"(?:[a-z0-9](?:[-a-z0-9.]*[a-z0-9])?/)?{_WORD}"
_TERM = (
    rf"\s*(?:!\s*{_KEY}|{_KEY}(?:\s*(?:==?|!=)\s*(?:{_WORD})?|\s*[<>]\s*[0-9]+|\s+(?:in|notin)\s*\([-\w.,\s]*\))?)\s*"
)
_PARTS = r"\s*(?:[0-9]+(?:\.[0-9]+)? *(?:[mM][sS]|[dhmsDHMS]) *)+\s*"
_MINUTES = r":[0-5][0-9](?::00)?"


def _written(pattern: str, what: str, types: list[str] = _SCALAR, **more: Any) -> Schema:
    return {"type": types, "pattern": f"^(?:{pattern})$", "patternErrorMessage": what, **more}


def must_be(schema: Schema, what: str) -> Schema:
    """Validators say little of a pattern or a `not` that fails. Of a `const` they say "value must be ..."."""
    return {"if": schema, "else": {"const": what}}


def _any_case(words: Iterable[str]) -> str:
    return "|".join(re.sub("[A-Za-z]", lambda letter: f"[{letter[0].upper()}{letter[0].lower()}]", w) for w in words)


def one_of(words: Iterable[str]) -> Schema:
    """In any letter case. YAML makes a boolean of True and False."""
    words = list(words)
    types = ["string", "boolean"] if "True" in words else ["string"]
    return _written(rf"\s*(?:{_any_case(words)})\s*", f"one of {', '.join(words)}", types, examples=words)


def days(names: Iterable[str], ranges: Iterable[str]) -> Schema:
    starts = (name[:2] + "".join(f"(?:{letter}" for letter in name[2:]) + ")?" * len(name[2:]) for name in names)
    day = rf"\s*(?:{_any_case(starts)})\.*\s*"
    return _written(
        rf"{day}(?:-{day})?|\s*(?:{_any_case(ranges)})\s*", "days, such as sat, mon-fri or weekends", ["string"]
    )


_A_DURATION = "a duration with a unit, such as 90s or 1h30m"
DURATION = WithJsonSchema(_written(rf"{_PARTS}|\s*0\s*", _A_DURATION, ["string", "integer"], minimum=0, maximum=0))
TIMEOUT = WithJsonSchema(
    _written(_PARTS, _A_DURATION, ["string"], allOf=[must_be({"pattern": "[1-9]"}, "longer than 0s")])
)
LABEL_KEY = WithJsonSchema(_written(_KEY, "a label key, such as example.com/name"))
LABEL_VALUE = WithJsonSchema(_written(f"(?:{_WORD})?", "a label value"))
LABEL_TEMPLATE = WithJsonSchema(_written(r"(?:[-\w.]|\{reason\})*", "a label value, which may contain {reason}"))
LABEL_MATCH = WithJsonSchema(_written(rf"\s*{_KEY}\s*(?:=\s*(?:{_WORD})?\s*)?", "key=value, or a key"))
NAME = WithJsonSchema(_written(_WORD, "a name of letters, digits, '-', '_' and '.'", maxLength=58))
PROVIDER = WithJsonSchema(_written(r"[\w.-]{1,63}", "a provider's name"))
METHOD = WithJsonSchema(
    _written(
        rf"\s*(?:{_any_case(['restart', 'power[-_ ]?cycle', 'terminate'])})\s*",
        "one of restart, power_cycle, terminate",
        ["string"],
    )
)
SELECTOR = WithJsonSchema(_written(rf"\s*|{_TERM}(?:,{_TERM})*", "a selector, such as pool=h100,zone in (a,b)"))
QUANTITY = WithJsonSchema(
    _written(
        r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?",
        "a quantity, such as 8, 500m or 64Gi",
        ["string", "number"],
        minimum=0,
    )
)
LIMIT = WithJsonSchema(
    _written(
        r"[0-9]{1,9}|(?:100(?:\.0+)?|0?[0-9]{1,2}(?:\.[0-9]+)?) ?%",
        "a count, or a percentage from 0% to 100%",
        ["string", "integer"],
        minimum=0,
    )
)
TIME = WithJsonSchema(
    _written(
        rf"\s*(?:(?:[01]?[0-9]|2[0-3]){_MINUTES}|24:00(?::00)?|(?:0?[1-9]|1[0-2])(?:{_MINUTES})? ?[aApP][mM])\s*",
        "a time of day, such as 17:30 or 5pm",
        ["string"],
    )
)

_NOT_BLANK = must_be({"not": {"enum": [None, "", [], {}]}}, "given, since a blank would match every event")
NO_BLANKS: Schema = {"allOf": [{"additionalProperties": _NOT_BLANK | {"additionalProperties": _NOT_BLANK}}]}


def rule_checks(refused_for_ready: Iterable[str]) -> Schema:
    def action(words: Iterable[str]) -> Schema:
        return {"properties": {"action": {"pattern": one_of(words)["pattern"]}}}

    def given(key: str) -> Schema:
        return {"required": [key], "properties": {key: {"not": {"type": "null"}}}}

    advice = "given a status, such as [False, Unknown]: Ready with the default, True, matches healthy nodes"
    ready = must_be(
        {"anyOf": [{"required": ["status"]}, {"properties": {"type": {"not": {"const": "Ready"}}}}]}, advice
    )
    return {
        "allOf": [
            {"if": {"type": "object"}, "then": {"oneOf": [given("event"), given("condition")]}},
            {"if": action(["ignore"]), "else": {"properties": {"event": {"minProperties": 1}}}},
            {"if": action(refused_for_ready), "then": {"properties": {"condition": ready}}},
        ]
    }


class AsTyped(GenerateJsonSchema):
    """Widens each plain type to what `fields.py` and pydantic convert to it."""

    def str_schema(self, schema: core_schema.StringSchema) -> Schema:
        return super().str_schema(schema) | {"type": _SCALAR}

    def bool_schema(self, schema: core_schema.BoolSchema) -> Schema:
        words = ["true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "1", "0"]
        return _written(_any_case(words), "true or false", ["boolean", "string", "integer"], minimum=0, maximum=1)

    def int_schema(self, schema: core_schema.IntSchema) -> Schema:
        return super().int_schema(schema) | _written(_NUMBER, "a whole number", ["integer", "string"])

    def float_schema(self, schema: core_schema.FloatSchema) -> Schema:
        return super().float_schema(schema) | _written(
            f"{_NUMBER}|{_any_case(['inf'])}", "a number", ["number", "string"]
        )

    def literal_schema(self, schema: core_schema.LiteralSchema) -> Schema:
        return one_of(schema["expected"])

    def list_schema(self, schema: core_schema.ListSchema) -> Schema:
        """Or one item alone, or the whole list as text."""
        whole = super().list_schema(schema)
        alone = dict(whole["items"])
        if pattern := alone.get("pattern"):
            item = rf"\s*{pattern[1:-1]}?\s*"
            alone["pattern"] = rf"^(?:{item}(?:,{item})*|\s*\[[\s\S]*)$"
        if "type" in alone and not whole.get("minItems"):
            alone["type"] = [*alone["type"], "null"]
        return {"if": {"type": "array"}, "then": whole, "else": alone}

    def dict_schema(self, schema: core_schema.DictSchema) -> Schema:
        keys, values = self.generate_inner(schema["keys_schema"]), self.generate_inner(schema["values_schema"])
        return _mapping() | {"propertyNames": keys, "additionalProperties": values}

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        return super().model_schema(schema) | _mapping()

    def nullable_schema(self, schema: core_schema.NullableSchema) -> Schema:
        """Without `anyOf`, whose errors list every alternative."""
        return {"if": {"type": "null"}, "else": self.generate_inner(schema["schema"])}


def _mapping() -> Schema:
    return _written(_MAPPING_AS_TEXT, "a mapping", ["object", "string", "null"])
