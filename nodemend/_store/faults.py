"""Open faults as clients see them, when each was last seen, and the history of health events."""

from collections.abc import Iterable, Mapping

import msgspec

from nodemend._records.status import HealthEventEntry, OpenFault
from nodemend._store.connection import PREFIX, Redis

_OPEN = PREFIX + "faults"  # node name -> its open faults
_SEEN = PREFIX + "seen:"  # a hash per node: fault key -> time
_HISTORY = PREFIX + "heard:"  # a sorted set per node, so that a repeat only moves its entry
HISTORY_KEPT = 50
_KEPT_SECONDS = 30 * 86_400


def post(redis: Redis, node: str, faults: list[OpenFault]) -> None:
    if faults:
        redis.hset(_OPEN, node, msgspec.json.encode(faults))
    else:
        redis.hdel(_OPEN, node)


def nodes(redis: Redis) -> set[str]:
    return set(redis.hkeys(_OPEN))


def texts(redis: Redis) -> dict[str, str]:
    """By node. One differs whenever that node's open faults do."""
    return dict(redis.hgetall(_OPEN))


def open_on(redis: Redis, names: list[str]) -> dict[str, list[OpenFault]]:
    found = zip(names, redis.hmget(_OPEN, names), strict=True)
    return {name: msgspec.json.decode(text or "[]", type=list[OpenFault]) for name, text in found}


def last_seen(redis: Redis, node: str) -> dict[str, float]:
    return {key: float(at) for key, at in redis.hgetall(_SEEN + node).items()}


def keep_last_seen(redis: Redis, node: str, times: Mapping[str, float]) -> None:
    redis.delete(_SEEN + node)
    if times:
        redis.hset(_SEEN + node, mapping=times)
        redis.expire(_SEEN + node, _KEPT_SECONDS)


def remember(redis: Redis, node: str, entries: Iterable[tuple[HealthEventEntry, float]]) -> None:
    latest = {msgspec.json.encode(entry): at for entry, at in entries}
    redis.zadd(_HISTORY + node, dict(list(latest.items())[-HISTORY_KEPT:]), gt=True)
    redis.zremrangebyrank(_HISTORY + node, 0, -HISTORY_KEPT - 1)
    redis.expire(_HISTORY + node, _KEPT_SECONDS)


def history(redis: Redis, node: str) -> list[tuple[HealthEventEntry, float]]:
    """Oldest first."""
    entries = redis.zrange(_HISTORY + node, 0, -1, withscores=True)
    return [(msgspec.json.decode(text, type=HealthEventEntry), at) for text, at in entries]


def forget(redis: Redis, node: str) -> None:
    redis.delete(_SEEN + node, _HISTORY + node)
