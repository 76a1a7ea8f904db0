"""What the records in Kubernetes share: how they are written, and how one that cannot be read is told apart."""

import operator
from typing import Annotated, TypeVar

import msgspec
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.alias_generators import to_camel

from nodemend._records import versions
from nodemend._records.times import END_OF_TIME
from nodemend._values.problems import explain

# Bounded, so that a damaged record fails as it is read and not in the middle of a sentence about it.
Time = Annotated[float, Field(ge=0, le=END_OF_TIME)]


# For a field that an older controller lacks. That would write the record again just to drop it, and wake the run.
IF_SET = Field(exclude_if=operator.not_)


class Stored(BaseModel):
    """A record or a part of one. Keys that it does not know are ignored."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, allow_inf_nan=False)

    def encode(self) -> str:
        return self.model_dump_json(by_alias=True, exclude_none=True)


class Record(Stored):
    """What is stored by itself, in an annotation or a ConfigMap."""

    version: int = versions.FIRST

    def encode(self) -> str:
        self.version = self.needed_version()
        return super().encode()

    def needed_version(self) -> int:
        return versions.needed(self)


class UnreadableError(Exception):
    """A record is damaged, or comes from a newer release."""

    def __init__(self, message: str, *, newer: bool = False) -> None:
        super().__init__(message)
        self.newer = newer


R = TypeVar("R", bound=Record)


def decode(model: type[R], text: str, what: str, *, up_to: int = versions.FIRST) -> R:
    """`up_to` is for a record that can need a higher version than its fields do."""
    try:
        version = msgspec.json.decode(text, type=versions.Versioned).version
        if version > max(versions.newest(model), up_to):
            raise UnreadableError(f"{what} has format {version}, from a newer nodemend", newer=True)
        return model.model_validate_json(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UnreadableError(f"{what} is corrupt ({error})") from None
    except ValidationError as error:
        raise UnreadableError(f"{what} is corrupt ({explain(error, most=1)})") from None
