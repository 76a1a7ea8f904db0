"""The engine's one clock, which is Redis's: a deadline that one process sets, another reads."""

import time

from nodemend._store.connection import Redis

_TOLERANCE = 0.1  # seconds, so that the clock does not jump at every comparison

_offset = 0.0


def now() -> float:
    return time.time() + _offset


def follow(redis: Redis) -> float:
    """Returns the seconds by which the clock has jumped."""
    global _offset
    asked, (seconds, micros), answered = now(), redis.time(), now()
    theirs = seconds + micros / 1e6
    if asked - _TOLERANCE <= theirs <= answered + _TOLERANCE:
        return 0
    jump: float = theirs - (asked + answered) / 2
    _offset += jump
    return jump
