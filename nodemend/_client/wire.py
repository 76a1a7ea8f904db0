"""Answers as the API sends them. A run is the CLI's JSON, and on request the rest of what a `Run` has."""

from dataclasses import fields
from types import GenericAlias
from typing import Any, get_type_hints

from msgspec import UNSET, Struct, UnsetType, defstruct
from msgspec.structs import asdict

from nodemend._client.results import NOT_IN_JSON, Run, Source, TimelineEntry


def _struct(kind: type, **types: Any) -> Any:
    hints = get_type_hints(kind) | types
    names = [one.name for one in fields(kind) if not one.name.startswith("_")]
    members = [(name, hints[name] | UnsetType, UNSET) if name in NOT_IN_JSON else (name, hints[name]) for name in names]
    return defstruct(kind.__name__, members, kw_only=True)


WireEntry = _struct(TimelineEntry)
WireRun: Any = _struct(Run, timeline=GenericAlias(list, WireEntry), notes=dict[str, str])


class Batch(Struct):
    batch: str
    items: list[WireRun]


class Steered(Struct):
    """A node's run, or why the controller has declined the command."""

    node: str
    run: WireRun | None
    refusal: str | None


class Problem(Struct):
    """Any answer but a success."""

    error: str
    code: str


def run_from_wire(wire: Any, source: Source) -> Run:
    given = _given(wire)
    given["timeline"] = tuple(TimelineEntry(**_given(entry)) for entry in wire.timeline)
    return Run(**given, _source=source)


def _given(wire: Any) -> dict[str, Any]:
    return {name: value for name, value in asdict(wire).items() if value is not UNSET}
