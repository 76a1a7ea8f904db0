"""A worker's progress in asking the providers, on its way to `doctor`."""

import msgspec

from nodemend._records.examinations import Progress
from nodemend._store.connection import PREFIX, Redis

_PROGRESS = PREFIX + "reply:examined:"
_KEPT_SECONDS = 300


def post(redis: Redis, reply_to: str, progress: Progress) -> None:
    redis.rpush(_PROGRESS + reply_to, msgspec.json.encode(progress))
    redis.expire(_PROGRESS + reply_to, _KEPT_SECONDS)


def take(redis: Redis, reply_to: str, seconds: float) -> Progress | None:
    popped = redis.blpop(_PROGRESS + reply_to, seconds)
    return msgspec.json.decode(popped[1], type=Progress) if popped else None
