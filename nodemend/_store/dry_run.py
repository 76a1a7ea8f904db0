"""The annotations that an engine with `dry_run` would have written."""

from nodemend._store.connection import PREFIX, Redis

_NODE = PREFIX + "rehearsal:"
_KEPT_SECONDS = 30 * 86_400


def load(redis: Redis, node: str) -> dict[str, str]:
    return dict(redis.hgetall(_NODE + node))


def keep(redis: Redis, node: str, annotations: dict[str, str]) -> None:
    with redis.pipeline() as transaction:
        transaction.delete(_NODE + node)
        if annotations:
            transaction.hset(_NODE + node, mapping=annotations).expire(_NODE + node, _KEPT_SECONDS)
        transaction.execute()
