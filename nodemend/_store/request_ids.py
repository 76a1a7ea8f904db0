"""The requests that Redis has accepted lately, so that one which is sent again is not queued twice."""

from collections.abc import Callable
from contextlib import suppress

from redis import WatchError

from nodemend._store.connection import PREFIX, Redis

_REQUEST = PREFIX + "request:"
KEPT_SECONDS = 7 * 86_400


def once(redis: Redis, key: str, content: str, queue: Callable[[Redis], None]) -> str | None:
    """Have `queue` fill a transaction, unless the key is known. Then its earlier content is returned.

    The key is watched, so of two tries only one takes effect, even if a Redis that had stalled runs the first one late.
    """

    def attempt() -> str | None:
        with redis.pipeline() as transaction:
            transaction.watch(_REQUEST + key)
            earlier: str | None = transaction.get(_REQUEST + key)
            if earlier is None:
                transaction.multi()
                transaction.set(_REQUEST + key, content, ex=KEPT_SECONDS)
                queue(transaction)
                transaction.execute()
            return earlier

    with suppress(WatchError):  # another try came first, or the connection broke
        return attempt()
    try:
        return attempt()
    except WatchError as error:
        raise error.__context__ or error from None
