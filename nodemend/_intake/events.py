"""Checks health events against the format and its limits."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import IntEnum
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from nodemend._errors import InvalidInputError, TooLargeError
from nodemend._intake.documents import BATCH
from nodemend._records.health_events import HealthEvent, ProcessingStrategy, RecommendedAction
from nodemend._records.intake import OPEN_FAULTS
from nodemend._text import printable, suggestion
from nodemend._values.names import node_name

_FIELD_LENGTH = 1024
_MESSAGE_LENGTH = 32_768
METADATA_ENTRIES = 256
_CLOUD_EVENT = "com.nvidia.nvsentinel.health.v1"
_TEXTS = ("nodeName", "agent", "componentClass", "checkName", "customRecommendedAction", "id")
_OVERRIDES = ("quarantineOverrides", "drainOverrides")


@dataclass(frozen=True)
class Skipped:
    """A part of a batch that gave no event."""

    cause: Literal["invalid", "no node", "truncated"]
    what: str
    why: str
    number: int = 1


class _Overrides(msgspec.Struct):
    """NVSentinel's `force` is not read: no publisher may lift a budget or a PodDisruptionBudget."""

    skip: bool | None = None


def parse_batch(document: object) -> list[HealthEvent]:
    """One event, a list, `{"events": [...]}`, or CloudEvents that hold them. One bad event refuses them all."""
    if isinstance(document, Mapping) and "events" in document:
        document = document["events"]
    items = list(document) if isinstance(document, list | tuple) else [document]
    require_batch_size(len(items))
    return list(parse_each(items))


def parse_each(items: Iterable[object]) -> Iterator[HealthEvent]:
    return (parse_event(item, f"event {index}") for index, item in enumerate(items))


def require_batch_size(size: int) -> None:
    if size > BATCH:
        raise TooLargeError(f"a batch has at most {BATCH} events, and this one has {size}")


def parse_event(given: object, where: str) -> HealthEvent:
    try:
        fields = msgspec.to_builtins(given) if isinstance(given, HealthEvent) else _unwrapped(given)
        event = msgspec.convert(_normal(fields), HealthEvent, strict=False)
        return _checked(event)
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        raise InvalidInputError(printable(f"{where}: {error}".replace("`$.", "`"))[:500]) from None


def _unwrapped(given: object) -> Mapping[str, Any]:
    if isinstance(given, Mapping) and "specversion" in given:
        if given.get("type") != _CLOUD_EVENT:
            raise ValueError(f"type: a CloudEvent must be a {_CLOUD_EVENT}")
        given = given.get("data")
    if isinstance(given, Mapping) and "healthEvent" in given:  # a CloudEvent's data, which is the body in binary mode
        given = given["healthEvent"]
    if not isinstance(given, Mapping):
        raise ValueError("expected an object with nodeName and the other fields of a health event")
    return given


def _normal(given: Mapping[str, Any]) -> dict[str, Any]:
    """People leave `79` unquoted and a single value without its list; protobuf's JSON allows null for any field."""
    fields = {key: value for key, value in given.items() if value is not None}
    for key in fields.keys() & _TEXTS:
        fields[key] = _text(key, fields[key])
    fields["message"] = _text("message", fields.get("message", ""), _MESSAGE_LENGTH)
    fields["errorCode"] = [_text("errorCode", code) for code in _list("errorCode", fields)]
    fields["entitiesImpacted"] = [_entity(entity) for entity in _list("entitiesImpacted", fields)]
    if isinstance(metadata := fields.get("metadata"), Mapping):
        if len(metadata) > METADATA_ENTRIES:
            raise ValueError(f"metadata: more than {METADATA_ENTRIES} entries")
        fields["metadata"] = {
            _text("metadata", k): _text(f"metadata.{k}", v, _MESSAGE_LENGTH) for k, v in metadata.items()
        }
    if isinstance(stamp := fields.get("generatedTimestamp"), Mapping):  # as Go's encoding/json writes it
        fields["generatedTimestamp"] = _timestamp(stamp)
    for key in fields.keys() & _OVERRIDES:
        fields[key] = _overrides(key, fields[key])
    return fields


def _overrides(field: str, given: object) -> dict[str, bool]:
    try:
        skip = msgspec.convert(given, _Overrides, strict=False).skip
    except msgspec.ValidationError:
        raise ValueError(f'{field}: expected an object such as {{"skip": true}}') from None
    return {"skip": True} if skip else {}


def _checked(event: HealthEvent) -> HealthEvent:
    try:
        node_name(event.node_name)
    except ValueError as error:
        raise ValueError(f"nodeName: {error}") from None
    if event.generated_timestamp and event.generated_timestamp.tzinfo is None:
        raise ValueError("generatedTimestamp: it has no time zone; end it with Z or an offset")
    if (len(event.entities_impacted) or 1) * (len(event.error_code) or 1) > OPEN_FAULTS and not event.is_healthy:
        raise ValueError(f"entitiesImpacted and errorCode: together they name more than {OPEN_FAULTS} faults")
    return replace(
        event,
        recommended_action=_name("recommendedAction", event.recommended_action, RecommendedAction.UNKNOWN),
        processing_strategy=_name("processingStrategy", event.processing_strategy, ProcessingStrategy.STORE_ONLY),
    )


def _name(field: str, value: str | int, unknown: IntEnum) -> str:
    """Protobuf's enums are open: a number from a newer publisher is no error, and gets the cautious meaning."""
    members = type(unknown).__members__
    if isinstance(value, int) or value.isdecimal():
        return next((name for name, member in members.items() if member == int(value)), unknown.name)
    if value.upper() not in members:
        raise ValueError(f"{field}: {value[:80]!r} is not known; {suggestion(value[:80], members)}")
    return value.upper()


def _text(field: str, value: object, longest: int = _FIELD_LENGTH) -> str:
    if not isinstance(value, (str, int, float)):  # a union would be built at each call
        raise ValueError(f"{field}: expected text")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if len(text) > longest:
        raise ValueError(f"{field}: longer than {longest} characters")
    return printable(text)


def _list(field: str, fields: Mapping[str, Any]) -> list[Any]:
    value = fields.get(field, [])
    items = list(value) if isinstance(value, (list, tuple)) else [value]
    if len(items) > OPEN_FAULTS:
        raise ValueError(f"{field}: more than {OPEN_FAULTS} items")
    return items


def _entity(given: object) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise ValueError("entitiesImpacted: expected objects with entityType and entityValue")
    keys = [key for key in ("entityType", "entityValue") if given.get(key) is not None]
    return {key: _text(f"entitiesImpacted.{key}", given[key]) for key in keys}


def _timestamp(stamp: Mapping[str, Any]) -> datetime:
    try:
        return datetime.fromtimestamp(int(stamp.get("seconds", 0)) + int(stamp.get("nanos", 0)) / 1e9, UTC)
    except (ValueError, TypeError, OverflowError, OSError):
        raise ValueError("generatedTimestamp: not a time") from None
