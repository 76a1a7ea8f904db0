"""Where the history is kept, for how long, and which machines it calls lemons."""

from functools import partial
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, PlainSerializer, SecretStr, field_validator

from nodemend._values.durations import LONGEST_PAST, format_duration, parse_duration
from nodemend.config import schema
from nodemend.config.fields import AnyCase, Secret, Timeout, duration
from nodemend.config.sections import Section

_FORMS = "write sqlite:////absolute/path.db or postgresql://user:password@host/database"
_Keep = Annotated[
    float,
    BeforeValidator(partial(parse_duration, longest=LONGEST_PAST)),
    PlainSerializer(format_duration),
    schema.TIMEOUT,
]


class History(Section):
    url: Secret | None = Field(
        None, description="An `sqlite:///` or `postgresql://` URL. By default it is an SQLite file."
    )
    keep: _Keep = duration("400d", "How long the history keeps what has ended. At most `3650d`.")

    @field_validator("url")
    @classmethod
    def _known(cls, url: SecretStr | None) -> SecretStr | None:
        """No message quotes it, since it may hold a password."""
        if not (text := url.get_secret_value().strip() if url else ""):
            return None
        scheme, _, rest = text.partition("://")
        if scheme.lower() == "sqlite":
            if not rest.startswith("/") or rest.partition("?")[0] in ("/", "/:memory:"):
                raise ValueError(f"it names no file; {_FORMS}")
            return SecretStr(f"sqlite://{rest}")
        if scheme.lower() not in ("postgresql", "postgres", "postgresql+psycopg") or not rest:
            raise ValueError(f"not a URL of SQLite or PostgreSQL; {_FORMS}")
        try:
            parts = urlsplit(text)
            usable = parts.port != 0 and parts.netloc.count("@") <= 1 and not parts.fragment
        except ValueError:
            usable = False
        if not usable:
            raise ValueError("its host or port is malformed; in a password, write @ as %40, / as %2F and # as %23")
        return SecretStr(f"postgresql://{rest}")

    @field_validator("keep")
    @classmethod
    def _something(cls, seconds: float) -> float:
        if not seconds:
            raise ValueError("must be longer than 0s")
        return seconds


class Lemons(Section):
    faults: int = Field(3, ge=1, le=1000, description="How many faults make a lemon; those that overlap count as one.")
    within: Timeout = duration("28d", "The time within which those faults count.")
    then: AnyCase[Literal["report", "drain"]] = Field(
        "report", description="Whether a lemon is only reported, or also drained."
    )
