"""Receipts for writes that must survive a crash, such as an Event: the leader repeats each until it finds one."""

from collections.abc import Mapping

from nodemend._store.connection import PREFIX, Redis

_RECEIPT = PREFIX + "announced:"
SECONDS = 3600  # the API server's default lifetime of an Event; an older write is dropped


def leave(redis: Redis, name: str) -> None:
    redis.set(_RECEIPT + name, 1, ex=SECONDS)


def outstanding(redis: Redis, ages: Mapping[str, float]) -> set[str]:
    """Of the writes with these ages, those that are neither done nor too old."""
    found = redis.mget([_RECEIPT + name for name in ages]) if ages else []
    return {name for name, receipt in zip(ages, found, strict=True) if not receipt and ages[name] <= SECONDS}
