"""The field types that settings and policies share."""

from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    WithJsonSchema,
    model_validator,
)

from nodemend._text import suggestion
from nodemend._values import names, quantities, selectors
from nodemend._values.durations import format_duration, parse_duration
from nodemend.config.documents import parse_document

T = TypeVar("T")


def _text(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, int | float) else value


def _mapping(value: object) -> object:
    """A variable holds a mapping as JSON or YAML, and a key with nothing under it is an empty one."""
    if isinstance(value, str):
        value = parse_document(value)
    return {} if value is None else value


def _list(value: object) -> object:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = parse_document(value)
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _one_line(value: object) -> object:
    if isinstance(value, dict | list):
        raise ValueError("write a selector as kubectl takes it, such as 'pool=h100,zone in (a,b)'")
    return value


def _positive(seconds: float) -> float:
    if not seconds:
        raise ValueError("must be longer than 0s")
    return seconds


Text = Annotated[str, BeforeValidator(_text, json_schema_input_type=str | int | bool)]
Many = Annotated[list[T], BeforeValidator(_list)]
Mapped = Annotated[T, BeforeValidator(_mapping)]
Duration = Annotated[
    float,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string", "examples": ["90s", "1h30m"]}),
]
Timeout = Annotated[Duration, AfterValidator(_positive)]
LabelKey = Annotated[Text, AfterValidator(names.label_key)]
LabelValue = Annotated[Text, AfterValidator(names.label_value)]
Selector = Annotated[Text, BeforeValidator(_one_line), AfterValidator(selectors.selector)]
Quantity = Annotated[Text, AfterValidator(quantities.quantity)]
Limit = Annotated[Text, AfterValidator(quantities.limit)]
Name = Annotated[Text, AfterValidator(names.rule_name)]
LabelMatch = Annotated[Text, AfterValidator(names.label_match)]
Secret = Annotated[SecretStr, BeforeValidator(_text)]
Port = Annotated[int, Field(ge=1, le=65535)]


def duration(default: str, description: str) -> Any:
    """A duration field, whose default the schema shows as it is written."""
    return Field(default, description=description, validate_default=True)


class Section(BaseModel):
    """A group of keys that refuses a mistyped one by naming the nearest."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        given = _mapping(given)
        known = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(given, dict):
            for key in given:
                if key not in known:
                    raise ValueError(f"unknown key {key!r}; {suggestion(str(key), known)}")
        elif not isinstance(given, cls):
            raise ValueError(f"expected a mapping with keys among {', '.join(known)}")
        return given
