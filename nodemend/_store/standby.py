"""Chooses between the main Redis and its standby.

The standby decides: it makes itself a primary while it misses the main Redis, and a replica again afterwards. Clients
use it if, and only if, it says that it is a primary. So they agree with each other, even if some can reach both.
"""

import math
import time
from contextlib import suppress
from typing import Any, NamedTuple

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from nodemend.config.urls import REDIS_PORT

_TIMEOUT_SECONDS = 1
_SILENT_SECONDS = 4  # from one look to the next, so that only the looks wait for a standby that hangs


class Role(NamedTuple):
    is_primary: bool
    in_sync: bool  # it is a replica, with a copy and a working link


class Standby:
    def __init__(self, address: tuple[str, int], main_options: dict[str, Any], *, tls: bool) -> None:
        self.address = address
        self._main: tuple[str, int] = main_options["host"], main_options.get("port", REDIS_PORT)
        self._options: dict[str, Any] = main_options | {"host": address[0], "port": address[1], "ssl": tls}
        self._silent_until = -math.inf

    def primary(self) -> tuple[str, int]:
        if time.monotonic() >= self._silent_until:
            with suppress(RedisError):
                if self.role().is_primary:
                    return self.address
        return self._main

    def ask_again_if_silent(self) -> None:
        if time.monotonic() < self._silent_until:
            with suppress(RedisError):
                self.role()

    def role(self) -> Role:
        """Over a new connection, since an old one may lead to a standby that has been replaced."""
        client: Any = Redis(
            decode_responses=True,
            protocol=2,
            socket_timeout=_TIMEOUT_SECONDS,
            socket_connect_timeout=_TIMEOUT_SECONDS,
            retry=Retry(NoBackoff(), 0),
            **self._options,
        )
        try:
            with client:
                role, *details = client.role()
        except RedisError:
            self._silent_until = time.monotonic() + _SILENT_SECONDS
            raise
        self._silent_until = -math.inf
        return Role(is_primary=role == "master", in_sync="connected" in details)
