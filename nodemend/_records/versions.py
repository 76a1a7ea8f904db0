"""How a stored format grows without breaking the release before it.

Two releases run side by side during an upgrade, and the older one comes back in a rollback. It ignores the keys that
it does not know, and leaves alone whatever has a version above its own. So a new field is one of two kinds:

- An older engine may ignore it, and even drop it, and still finish the run. It needs no mark.
- An older engine would act wrongly without it. It is marked: `skip: Annotated[list[str], Since(2)] = []`.

Each value is written with the lowest version that holds it: 1, unless a marked field differs from its default. So the
version follows what a run uses, and not which release wrote it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, get_args

import msgspec

FIRST = 1


@dataclass(frozen=True)
class Since:
    version: int


class Versioned(msgspec.Struct):
    """All that can be read of a format whose version is not known yet."""

    version: int = FIRST


class Field(NamedTuple):
    name: str
    since: int
    default: Any
    types: tuple[type, ...]  # the stored classes that its value can hold


def needed(value: object) -> int:
    """The lowest version that holds this value."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return max(map(needed, value), default=FIRST)
    kind: type = type(value)
    if newest(kind) == FIRST:
        return FIRST
    held = [(field, getattr(value, field.name)) for field in fields(kind)]
    return max((max(field.since, needed(own)) for field, own in held if own != field.default), default=FIRST)


def needed_for_keys(kind: type, given: object) -> int:
    """The same for some of a class's keys, as JSON. A key counts even with its default, since it overrides."""
    if not isinstance(given, dict):
        return FIRST
    version = FIRST
    for field in fields(kind):
        if field.name in given:
            value = given[field.name]
            items = value if isinstance(value, list) else [value]
            version = max(version, field.since, *(needed_for_keys(one, item) for one in field.types for item in items))
    return version


@cache
def newest(kind: type) -> int:
    """The highest version of this format that this release can read."""
    version, seen, unseen = FIRST, {kind}, [kind]
    while unseen:
        for field in fields(unseen.pop()):
            version = max(version, field.since)
            unseen += set(field.types) - seen
            seen.update(field.types)
    return version


@cache
def fields(kind: type) -> list[Field]:
    """Of a msgspec struct or a pydantic model. Any other class has none."""
    if issubclass(kind, msgspec.Struct):
        return [_field(one.name, one.default, [one.type], one.default_factory) for one in msgspec.structs.fields(kind)]
    declared = getattr(kind, "model_fields", {})
    return [_field(name, one.default, [one.annotation, *one.metadata]) for name, one in declared.items()]


def _field(name: str, default: Any, annotations: list[Any], default_factory: Any = msgspec.NODEFAULT) -> Field:
    if default_factory is not msgspec.NODEFAULT:
        default = default_factory()
    parts = list(_flatten(annotations))
    since = max((part.version for part in parts if isinstance(part, Since)), default=FIRST)
    return Field(name, since, default, tuple(part for part in parts if isinstance(part, type)))


def _flatten(annotations: Any) -> Iterator[Any]:
    for annotation in annotations:
        yield annotation
        yield from _flatten(get_args(annotation))
