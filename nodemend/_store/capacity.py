"""How full Redis is. A full one refuses every write that takes memory, and still lets keys be deleted."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis import ResponseError

from nodemend._store.connection import Redis

FOR_EVENTS = 0.75  # of `maxmemory`; the rest is for the runs, so that a backlog of events stops none of them


def limit(redis: Redis) -> int:
    """`maxmemory`; 0 if there is none. Raises ResponseError if our user may not ask."""
    return int(redis.info("memory").get("maxmemory", 0))


def used(redis: Redis) -> float:
    """The share of `maxmemory`; 0 if there is none, or if our user may not ask."""
    try:
        memory = redis.info("memory")
    except ResponseError:
        return 0
    if not (most := memory.get("maxmemory")):
        return 0
    return float((memory["used_memory"] - memory.get("mem_not_counted_for_evict", 0)) / most)


def problem(share: float) -> str | None:
    if share < FOR_EVENTS:
        return None
    refused = "nothing can be stored, and runs stand still" if share >= 1 else "health events are refused"
    return f"Redis is {min(share, 1):.0%} full, so {refused}; raise its maxmemory if that lasts"


def is_full(error: Exception) -> bool:
    """Scripts and Celery each wrap Redis's refusal in an error of their own."""
    return "'maxmemory'" in str(error)


@contextmanager
def unless_full() -> Iterator[None]:
    try:
        yield
    except ResponseError as error:
        if not is_full(error):
            raise
