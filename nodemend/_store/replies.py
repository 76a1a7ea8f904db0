"""An answer on its way to the one client that waits for it, in a list that expires."""

from typing import TypeVar

import msgspec

from nodemend._store.connection import Redis

T = TypeVar("T")


def push(redis: Redis, key: str, answer: object, seconds: int) -> None:
    """`redis` may be a pipeline."""
    redis.rpush(key, msgspec.json.encode(answer))
    redis.expire(key, seconds)


def pop(redis: Redis, key: str, kind: type[T], seconds: float) -> T | None:
    popped = redis.blpop(key, seconds)
    return msgspec.json.decode(popped[1], type=kind) if popped else None
