"""Bounds how often something is done for one node, so that a neighbour that keeps undoing it costs little."""

import time

from cachetools import FIFOCache

_KEPT = 10_000


class Throttle:
    """A token bucket for each node."""

    def __init__(self, burst: int, seconds_each: float) -> None:
        self._slack, self._seconds_each = (burst - 1) * seconds_each, seconds_each
        self._full_at: FIFOCache[str, float] = FIFOCache(_KEPT)

    def allows(self, name: str) -> bool:
        return name not in self._full_at or self._full_at[name] - self._slack <= time.monotonic()

    def spend(self, name: str) -> None:
        now = time.monotonic()
        self._full_at[name] = max(self._full_at.pop(name, now), now) + self._seconds_each
