"""Receivers of notifications. Their URLs are secrets, so no message quotes one."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr, WithJsonSchema, field_validator

from nodemend._records.notifications import EVENTS
from nodemend._text import suggestion
from nodemend.config import schema
from nodemend.config.fields import Many, Name, Secret, Text
from nodemend.config.sections import Check, Section
from nodemend.config.urls import is_http_url

_ADDRESSES = ("url", "url_file", "apprise", "apprise_file")
_A_SECRET = re.compile(r"\s*([\w+.-]+:/|whsec_\S{24})")  # a URL, or a key of Standard Webhooks


def http_url(text: str) -> str:
    text = text.strip()
    if not is_http_url(text):
        raise ValueError(
            "must be an http:// or https:// URL; one with another scheme, such as slack://, is for `apprise`"
        )
    return text


def _event(text: str) -> str:
    if (event := text.strip().lower().replace("-", "_")) not in EVENTS:
        raise ValueError(f"{text!r} is not an event; {suggestion(text, EVENTS)}")
    return event


_Event = Annotated[
    Text,
    AfterValidator(_event),
    WithJsonSchema(schema.one_of(dict.fromkeys([*EVENTS, *(event.replace("_", "-") for event in EVENTS)]))),
]


class Receiver(Section):
    name: Name = Field(description="A unique name, of at most 58 characters.")
    events: Many[_Event] = Field(
        ["failed", "held", "parked"], min_length=1, description="The events that the receiver is told of."
    )
    url: Secret | None = Field(None, description="An `http://` or `https://` URL, to which CloudEvents are posted.")
    url_file: Path | None = Field(None, description="A file with that URL.")
    secret_file: Path | None = Field(None, description="A file with the secret that signs each CloudEvent.")
    ca_file: Path | None = Field(None, description="The authorities to trust for `url`, in place of the system's.")
    apprise: Secret | None = Field(None, description="An Apprise URL, for chat or paging.")
    apprise_file: Path | None = Field(None, description="A file with that URL.")

    @property
    def is_chat(self) -> bool:
        return bool(self.apprise or self.apprise_file)

    @field_validator("url")
    @classmethod
    def _http(cls, url: SecretStr | None) -> SecretStr | None:
        return SecretStr(http_url(url.get_secret_value())) if url else None

    @field_validator("url_file", "apprise_file", "secret_file")
    @classmethod
    def _not_the_secret(cls, path: Path | None) -> Path | None:
        """Errors name a file."""
        if path and _A_SECRET.match(str(path)):
            raise ValueError("must name a file, and not be its content; `url` and `apprise` take a URL itself")
        return path

    def checks(self) -> list[Check]:
        return [self._one_address, self._only_for_cloudevents]

    def _one_address(self) -> Iterator[str]:
        if sum(bool(getattr(self, key)) for key in _ADDRESSES) != 1:
            yield f"a receiver needs exactly one of {', '.join(_ADDRESSES)}"

    def _only_for_cloudevents(self) -> Iterator[str]:
        if self.is_chat and (self.secret_file or self.ca_file):
            yield "secret_file and ca_file are for CloudEvents, and have no effect on Apprise"
