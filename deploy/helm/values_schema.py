"""Writes the part of the chart's values.schema.json that describes `settings`. `make schema` runs it."""

import json
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from nodemend.config.schema import AsTyped, Schema, must_be
from nodemend.config.settings import Settings

FILE = Path(__file__).parent / "nodemend/values.schema.json"

_PREFIX = "settings."
_FOR_EDITORS = ("title", "default", "description", "examples")
_THE_CHARTS_OWN = {
    "redis_url": "set redis.urlSecret",
    "namespace": "it is the release's",
    "http": "see the values under intake",
    "grpc": "set intake.grpc",
    "flower": "see the values under flower",
    "api": "see the values under api",
}


def generated() -> str:
    """The file as it is, with the definitions whose names start with `settings` made anew."""
    settings = Settings.model_json_schema(ref_template=f"#/definitions/{_PREFIX}{{model}}", schema_generator=AsTyped)
    parts = settings.pop("$defs")
    for key, advice in _THE_CHARTS_OWN.items():
        settings["properties"][key] = {"const": f"left out: settings.{key} belongs to the chart; {advice}"}
    parts["Window"]["properties"]["timezone"] |= _time_zones()
    made = {"settings": settings | {"type": "object"}}  # as text, the templates could not read it
    made |= {_PREFIX + name: part for name, part in parts.items() if name not in ("Http", "Grpc", "Flower", "Api")}
    chart = json.loads(FILE.read_text())
    kept = {name: part for name, part in chart["definitions"].items() if not name.startswith("settings")}
    chart["definitions"] = kept | {name: _for_helm(part) for name, part in made.items()}
    return _formatted(chart, 0) + "\n"


def _time_zones() -> Schema:
    """Only Go reads this pattern, so it can ignore letter case."""
    zones = sorted([*files("tzdata").joinpath("zones").read_text().split(), "localtime"])
    names = "|".join(re.sub("_", "[_ ]", zone).replace("+", r"\+") for zone in zones)
    what = "an IANA time zone, such as America/Los_Angeles"
    return {"type": "string", "pattern": rf"(?i)^\s*(?:{names})\s*$", "patternErrorMessage": what}


def _for_helm(schema: Any) -> Any:
    """Helm ignores `patternErrorMessage`, and would print the pattern."""
    if isinstance(schema, list):
        return list(map(_for_helm, schema))
    if not isinstance(schema, dict):
        return schema
    made = {key: _for_helm(value) for key, value in schema.items() if key not in _FOR_EDITORS}
    if "patternErrorMessage" in made:
        form = {"type": made.pop("type"), "pattern": made.pop("pattern")}
        made |= must_be(form, made.pop("patternErrorMessage"))
    return made


def _formatted(value: Any, depth: int) -> str:
    """On one line where that is short."""
    line, indent = json.dumps(value), "  " * depth
    if len(indent + line) <= 100 or not isinstance(value, dict | list):
        return line
    if isinstance(value, dict):
        items = [f"{json.dumps(key)}: {_formatted(item, depth + 1)}" for key, item in value.items()]
    else:
        items = [_formatted(item, depth + 1) for item in value]
    body = ",\n".join(f"{indent}  {item}" for item in items)
    return f"{line[0]}\n{body}\n{indent}{line[-1]}"


if __name__ == "__main__":
    FILE.write_text(generated())
