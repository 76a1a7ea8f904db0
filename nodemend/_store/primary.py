"""Keeps all of a process's connections, Celery's too, on the Redis that is the primary now.

A failover need not break a connection. The old primary may go on answering reads as a replica, take writes as if
nothing had happened, or say nothing at all. Only a new connection shows where the URL leads now. So each new connection
asks its server who it is, and if that is a primary, all connections to any other server are shut down. Whoever uses or
waits on one of those gets a ConnectionError, and connects again.

`Primary.look` makes a connection for just that purpose. The engine's processes call it from a thread. A Client has no
thread, and looks before a command if the last look is not recent. A look that fails changes nothing, so connections
that work outlast an outage of DNS or of the Sentinels.
"""

import math
import os
import re
import socket
import time
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import redis
from redis.connection import AbstractConnection, parse_url
from redis.exceptions import OutOfMemoryError

from nodemend._store.sentinels import Sentinels
from nodemend._store.standby import Standby
from nodemend.config.urls import sentinel_url, standby_address

LOOK_SECONDS = 2
_LEAST_VERSION = (6, 2)
# Redis 6.2 gives an error from inside a script no code of its own, so these go by the text.
_DEMOTED = ("against a read only replica", "instance state changed", "Link with MASTER is down")
_FULL = "command not allowed when used memory"


class TooOldError(redis.RedisError):
    pass


class Server(NamedTuple):
    address: str
    run_id: str  # new at each start of Redis; empty if our user may not call INFO


class Primary:
    """What one URL leads to."""

    def __init__(self, url: str) -> None:
        by_sentinel = sentinel_url(url)
        self.options: dict[str, Any] = parse_url(by_sentinel.rest if by_sentinel else url)  # type: ignore[no-untyped-call]
        base = self.options.pop("connection_class", redis.Connection)
        self.connection_class: Any = type(base.__name__, (_Connection, base), {"primary": self})
        self.tls = base is redis.SSLConnection
        self.tls_options = {key: value for key, value in self.options.items() if key.startswith("ssl_")}
        self.sentinels = Sentinels(by_sentinel, {"ssl": self.tls} | self.tls_options) if by_sentinel else None
        self.options.pop("standby", None)
        standby = standby_address(url)
        self.standby = Standby(standby, self.options, tls=self.tls) if standby else None
        self.server: Server | None = None  # the last primary that was reached
        self.followed = False  # whether a thread does the looking
        self._looked_at = -math.inf
        self._connections: WeakValueDictionary[int, _Connection] = WeakValueDictionary()

    def look(self) -> None:
        self._looked_at = time.monotonic()  # so that other threads do not look too
        if self.standby:
            self.standby.ask_again_if_silent()
        connection = self.connection_class(protocol=2, socket_timeout=1, socket_connect_timeout=1, **self.options)
        with suppress(redis.RedisError):
            connection.connect()
        connection.disconnect()
        self._looked_at = time.monotonic()

    def look_if_due(self) -> None:
        if not self.followed and time.monotonic() - self._looked_at > LOOK_SECONDS:
            self.look()

    def add(self, connection: "_Connection", *, is_primary: bool) -> None:
        self._looked_at = time.monotonic()
        self._connections[id(connection)] = connection
        if is_primary:
            self.server = connection.server
            for reference in self._connections.valuerefs():
                if (other := reference()) and other.server != connection.server:
                    other.shut_down()


@cache
def primary_at(url: str) -> Primary:
    return Primary(url)


class _Connection(AbstractConnection):
    """Mixed into redis-py's class for TCP, TLS or a Unix socket."""

    primary: Primary
    server: Server | None = None

    def connect(self) -> None:
        """A pool calls this each time that it hands the connection out."""
        if self.is_connected:
            self.primary.look_if_due()
        super().connect()  # type: ignore[no-untyped-call]

    def connect_check_health(self, check_health: bool = True, retry_socket_connect: bool = True) -> None:
        if not self.is_connected:
            self.server = None
            if locator := self.primary.sentinels or self.primary.standby:
                self.host, self.port = locator.primary()
                self.primary.options.update(host=self.host, port=self.port)
        super().connect_check_health(check_health, retry_socket_connect)

    def on_connect_check_health(self, check_health: bool = True) -> None:
        super().on_connect_check_health(check_health)
        info = self._info()
        _require_version(info.get("redis_version"))
        if info.get("redis_mode") == "sentinel":
            raise redis.ConnectionError(f"{self._address()} is a Sentinel; write redis+sentinel://host:port/service")
        if info.get("master_link_status") == "down":
            raise redis.ConnectionError(f"{self._address()} is a replica, and has lost its primary")
        self.server = Server(self._address(), info.get("run_id", ""))
        self.primary.add(self, is_primary=info.get("role") != "slave")

    def read_response(self, *arguments: Any, **keywords: Any) -> Any:
        try:
            reply = super().read_response(*arguments, **keywords)
        except redis.ResponseError as error:
            self._raise_if_demoted_or_full(error)
            raise
        if isinstance(reply, list):  # a transaction's errors are among its results
            for result in reply:
                if isinstance(result, redis.ResponseError):
                    self._raise_if_demoted_or_full(result)
        return reply

    def shut_down(self) -> None:
        """Unlike `disconnect`, this is safe from any thread. After a fork, the parent's sockets are left alone."""
        if self.server and (sock := self._sock) and self.pid == os.getpid():
            with suppress(OSError):
                socket.socket.shutdown(sock, socket.SHUT_RDWR)  # an SSLSocket's own method would drop its encryption

    def _raise_if_demoted_or_full(self, error: redis.ResponseError) -> None:
        if any(words in str(error) for words in _DEMOTED):
            self.disconnect()  # type: ignore[no-untyped-call]
            raise redis.ConnectionError(f"{self._address()} is a read-only replica, not the primary") from None
        if _FULL in str(error) and not isinstance(error, OutOfMemoryError):
            raise OutOfMemoryError(str(error)) from None

    def _address(self) -> str:
        return str(self._host_error())  # type: ignore[no-untyped-call]

    def _info(self) -> dict[str, str]:
        """Empty if our user may not call INFO."""
        self.send_command("INFO", check_health=False)  # type: ignore[no-untyped-call]
        try:
            text = self.read_response(disable_decoding=True).decode(errors="replace")
        except redis.ResponseError as error:
            if error.status_code == "BUSY":
                raise
            return {}
        return dict(re.findall(r"^(\w+):(\S*)", text, re.MULTILINE))


def _require_version(version: str | None) -> None:
    if version and tuple(map(int, re.findall(r"\d+", version))) < _LEAST_VERSION:
        least = ".".join(map(str, _LEAST_VERSION))
        raise TooOldError(f"it is version {version}, and nodemend needs Redis {least} or later")
