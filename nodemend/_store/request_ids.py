"""The requests that Redis has accepted lately, so that one which is sent again is not queued twice."""

from collections.abc import Callable

from nodemend._store.connection import PREFIX, Redis

_REQUEST = PREFIX + "request:"
KEPT_SECONDS = 7 * 86_400


def once(redis: Redis, key: str, content: str, queue: Callable[[Redis], None]) -> str | None:
    """Have `queue` fill a transaction, unless the key is known. Then its earlier content is returned.

    The key is watched, so of two tries only one takes effect, even if a Redis that had stalled runs the first one late.
    """

    def attempt(transaction: Redis) -> str | None:
        earlier: str | None = transaction.get(_REQUEST + key)
        if earlier is None:
            transaction.multi()
            transaction.set(_REQUEST + key, content, ex=KEPT_SECONDS)
            queue(transaction)
        return earlier

    found: str | None = redis.transaction(attempt, _REQUEST + key, value_from_callable=True)
    return found
