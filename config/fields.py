"""The field types that settings and policies share."""

from functools import partial
from typing import Annotated, Any, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetCoreSchemaHandler,
    GetPydanticSchema,
    PlainSerializer,
    SecretStr,
)
from pydantic_core import core_schema

from nodemend._values import names, quantities, selectors
from nodemend._values.durations import format_duration, parse_duration
from nodemend.config import schema
from nodemend.config.documents import parse_document

T = TypeVar("T")


def _text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def as_mapping(value: object) -> object:
    """A variable holds a mapping as JSON or YAML, and a key with nothing under it is an empty one."""
    if isinstance(value, str):
        value = parse_document(value)
    return {} if value is None else value


def as_list(value: object) -> list[Any]:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = parse_document(value)
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def spelled_as(words: tuple[str, ...], value: object) -> object:
    """The word that `value` is in any letter case, else `value`."""
    if not isinstance(value, str | bool):
        return value
    typed = str(value).strip().lower()
    return next((word for word in words if word.lower() == typed), value)


def _any_case(literal: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
    return core_schema.no_info_before_validator_function(partial(spelled_as, get_args(literal)), handler(literal))


def _one_line(value: object) -> object:
    if isinstance(value, dict | list):
        raise ValueError("write a selector as kubectl takes it, such as 'pool=h100,zone in (a,b)'")
    return value


def _positive(seconds: float) -> float:
    if not seconds:
        raise ValueError("must be longer than 0s")
    return seconds


Text = Annotated[str, BeforeValidator(_text)]
Many = Annotated[list[T], BeforeValidator(as_list)]
Mapped = Annotated[T, BeforeValidator(as_mapping)]
AnyCase = Annotated[T, GetPydanticSchema(_any_case)]  # of a Literal
Duration = Annotated[float, BeforeValidator(parse_duration), PlainSerializer(format_duration), schema.DURATION]
Timeout = Annotated[Duration, AfterValidator(_positive), schema.TIMEOUT]
LabelKey = Annotated[Text, AfterValidator(names.label_key), schema.LABEL_KEY]
LabelValue = Annotated[Text, AfterValidator(names.label_value), schema.LABEL_VALUE]
Selector = Annotated[Text, BeforeValidator(_one_line), AfterValidator(selectors.selector), schema.SELECTOR]
Quantity = Annotated[Text, AfterValidator(quantities.quantity), schema.QUANTITY]
Limit = Annotated[Text, AfterValidator(quantities.limit), schema.LIMIT]
Name = Annotated[Text, AfterValidator(names.rule_name), schema.NAME]
LabelMatch = Annotated[Text, AfterValidator(names.label_match), schema.LABEL_MATCH]
Secret = Annotated[SecretStr, BeforeValidator(_text)]
Port = Annotated[int, Field(ge=1, le=65535)]


def duration(default: str, description: str) -> Any:
    """A duration field, whose default the schema shows as it is written."""
    return Field(default, description=description, validate_default=True)
