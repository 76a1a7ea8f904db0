"""Receipts for errands that must survive a crash, such as an Event: the leader repeats each until it finds one."""

from collections.abc import Mapping

from nodemend._store.connection import PREFIX, Redis

_RECEIPT = PREFIX + "announced:"
SECONDS = 3600  # the API server's default lifetime of an Event; an older errand is dropped


def leave(redis: Redis, errand: str) -> None:
    redis.set(_RECEIPT + errand, 1, ex=SECONDS)


def outstanding(redis: Redis, ages: Mapping[str, float]) -> set[str]:
    """Of the errands with these ages, those that are neither done nor too old."""
    found = redis.mget([_RECEIPT + errand for errand in ages]) if ages else []
    return {errand for errand, receipt in zip(ages, found, strict=True) if not receipt and ages[errand] <= SECONDS}
