"""The engine's one clock, which is Redis's: a deadline that one process sets, another reads."""

import time

from nodemend._store.connection import Redis

_TOLERANCE = 0.1  # seconds, so that the clock does not jump at every comparison

_offset = 0.0


def now() -> float:
    return time.time() + _offset


def follow(redis: Redis) -> None:
    global _offset
    asked, (seconds, micros), answered = now(), redis.time(), now()
    theirs = seconds + micros / 1e6
    if not asked - _TOLERANCE <= theirs <= answered + _TOLERANCE:
        _offset += theirs - (asked + answered) / 2
