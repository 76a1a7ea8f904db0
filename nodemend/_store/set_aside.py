"""Inputs that lately had no effect and that a person should know of, for `status` and `doctor`."""

import msgspec

from nodemend._store.connection import LUA_NOW, PREFIX, Redis
from nodemend._text import printable, shorten

_NOTES = PREFIX + "aside"  # a sorted set, so that a repeat only moves its entry
KEPT = 20
SHOWN_SECONDS = 3600

_NOTE = (
    LUA_NOW
    + """
local added = redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, -ARGV[2] - 1)
return added
"""
)
_RECENT = LUA_NOW + "return redis.call('ZRANGE', KEYS[1], now - ARGV[1], '+inf', 'BYSCORE')"


def note(redis: Redis, what: str, why: str) -> bool:
    """Returns whether it is news. Only the latest are kept."""
    entry = msgspec.json.encode([shorten(printable(text), 300) for text in (what, why)])
    return bool(redis.eval(_NOTE, 1, _NOTES, entry, KEPT))


def forget(redis: Redis, what: str) -> None:
    for entry in redis.zrange(_NOTES, 0, -1):
        if msgspec.json.decode(entry)[0] == what:
            redis.zrem(_NOTES, entry)


def recent(redis: Redis) -> dict[str, str]:
    return dict(msgspec.json.decode(entry) for entry in redis.eval(_RECENT, 1, _NOTES, SHOWN_SECONDS))
