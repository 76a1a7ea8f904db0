"""A worker's progress in asking the providers, on its way to `doctor`."""

from nodemend._records.examinations import Progress
from nodemend._store import replies
from nodemend._store.connection import PREFIX, Redis

_PROGRESS = PREFIX + "reply:examined:"
_KEPT_SECONDS = 300


def post(redis: Redis, reply_to: str, progress: Progress) -> None:
    replies.push(redis, _PROGRESS + reply_to, progress, _KEPT_SECONDS)


def take(redis: Redis, reply_to: str, seconds: float) -> Progress | None:
    return replies.pop(redis, _PROGRESS + reply_to, Progress, seconds)
