"""Connecting to Redis, and the names of our keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from nodemend._errors import UnavailableError

PREFIX = "nodemend:v1:"
SOCKET_SECONDS = 4
# Scripts tell the time by Redis's clock, so that the processes' clocks need not agree.
LUA_NOW = "local time = redis.call('TIME'); local now = time[1] + time[2] / 1e6\n"

Redis = Any  # redis-py types each reply as a union with its asynchronous twin


def connect(url: str) -> Redis:
    """One immediate retry replaces a connection that went stale; callers decide about any more."""
    return redis.Redis.from_url(
        url,
        decode_responses=True,
        encoding_errors="replace",
        protocol=2,
        socket_timeout=SOCKET_SECONDS,
        socket_connect_timeout=2,
        retry=Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,)),
    )


def address(url: str) -> str:
    """Without the password."""
    parts = urlsplit(url)
    return parts.netloc.rpartition("@")[2] or parts.path


@contextmanager
def reaching(url: str) -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise UnavailableError(f"cannot use Redis at {address(url)}: {error}") from None
