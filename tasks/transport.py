"""Kombu's transport for Redis, over connections that follow the primary."""

from contextlib import suppress
from typing import Any

from kombu.transport import TRANSPORT_ALIASES
from kombu.transport import redis as stock
from redis.exceptions import OutOfMemoryError, ResponseError


class Channel(stock.Channel):
    def queue_bind(self, *arguments: Any, **keywords: Any) -> None:
        """A worker can consume from a full Redis, as tasks and events reach it without the stored bindings."""
        with suppress(OutOfMemoryError):
            super().queue_bind(*arguments, **keywords)

    def maybe_refresh_binding_expiry(self) -> None:
        """Kombu would log a traceback each second for as long as Redis refuses."""
        with suppress(ResponseError):
            super().maybe_refresh_binding_expiry()  # type: ignore[misc]  # newer than its stubs


class Transport(stock.Transport):
    Channel = Channel


def install(connection_class: Any) -> None:
    Channel.connection_class = Channel.connection_class_ssl = connection_class


TRANSPORT_ALIASES["redis"] = f"{__name__}:Transport"
