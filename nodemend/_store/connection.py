"""Connecting to Redis, and the names of our keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from nodemend._errors import UnavailableError
from nodemend._store.primary import Server, primary_at
from nodemend.config.urls import host_and_port, sentinel_url, standby_address

PREFIX = "nodemend:v1:"
SOCKET_SECONDS = 4
_CONNECTIONS_AT_MOST = 1024  # each thread that is busy may need one
# Scripts tell the time by Redis's clock, so that the processes' clocks need not agree.
LUA_NOW = "local time = redis.call('TIME'); local now = time[1] + time[2] / 1e6\n"

Redis = Any  # redis-py types each reply as a union with its asynchronous twin


def connect(url: str) -> Redis:
    """One immediate retry replaces a connection that went stale; callers decide about any more."""
    primary = primary_at(url)
    pool = redis.ConnectionPool(
        connection_class=primary.connection_class,
        decode_responses=True,
        encoding_errors="replace",
        max_connections=_CONNECTIONS_AT_MOST,
        protocol=2,
        socket_timeout=SOCKET_SECONDS,
        socket_connect_timeout=2,
        retry=Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,)),
        **primary.options,
    )
    return redis.Redis.from_pool(pool)


def require_writable(client: Redis) -> None:
    """Raises if Redis is a replica, cannot save, or has too few replicas. A Redis that is only full still deletes."""
    client.delete(PREFIX + "never-set")


def server(client: Redis) -> Server | None:
    """The primary that this process last reached. A failover or a restart changes it, even if no command failed."""
    found: Server | None = client.connection_pool.connection_class.primary.server
    return found


def address(url: str) -> str:
    """Without the password."""
    if sentinel := sentinel_url(url):
        return ",".join(host_and_port(*where) for where in sentinel.sentinels) + f"/{sentinel.service}"
    parts = urlsplit(url)
    main = parts.netloc.rpartition("@")[2] or parts.path
    if standby := standby_address(url):
        return f"{main} or its standby {host_and_port(*standby)}"
    return main


@contextmanager
def reaching(url: str) -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise UnavailableError(f"cannot use Redis at {address(url)}: {error}") from None
