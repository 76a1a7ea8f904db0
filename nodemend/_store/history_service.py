"""What the API shares through Redis: its heartbeat, the pools, the lemons, and answers from the history."""

import msgspec

from nodemend._records.questions import Answer, ApiStatus, Question
from nodemend._records.reports import Lemon
from nodemend._store import replies
from nodemend._store.connection import PREFIX, Redis

_STATUS = PREFIX + "api"  # of whichever replica wrote last
_LEMONS = PREFIX + "lemons"
_BEGAN = PREFIX + "history-began"  # so that a new database can tell that it replaces one
_POOLS = PREFIX + "pools"
_QUESTIONS = PREFIX + "questions"
_ANSWER = PREFIX + "answer:"
_QUESTIONS_KEPT, _KEPT_SECONDS = 64, 60


def post_status(redis: Redis, status: ApiStatus, seconds: float) -> None:
    redis.set(_STATUS, msgspec.json.encode(status), px=int(seconds * 1000))


def retire(redis: Redis, replica: str) -> None:
    """Another replica's status stays."""
    if (last := status(redis)) and last.replica == replica:
        redis.delete(_STATUS)


def status(redis: Redis) -> ApiStatus | None:
    """None if no API is running."""
    text = redis.get(_STATUS)
    return msgspec.json.decode(text, type=ApiStatus) if text else None


def post_pools(redis: Redis, pools: str) -> None:
    """As `Settings.pool_selectors` has them."""
    redis.set(_POOLS, pools, ex=_KEPT_SECONDS)


def pools(redis: Redis) -> str | None:
    """None if no controller has led lately."""
    found: str | None = redis.get(_POOLS)
    return found


def post_lemons(redis: Redis, found: list[Lemon]) -> None:
    redis.set(_LEMONS, msgspec.json.encode(found))


def lemons(redis: Redis) -> tuple[Lemon, ...]:
    return msgspec.json.decode(redis.get(_LEMONS) or "[]", type=tuple[Lemon, ...])


def note_began(redis: Redis, at: float) -> None:
    redis.set(_BEGAN, at)


def began(redis: Redis) -> float:
    return float(redis.get(_BEGAN) or 0)


def ask(redis: Redis, reply_to: str, question: Question) -> None:
    with redis.pipeline() as transaction:
        transaction.rpush(_QUESTIONS, msgspec.json.encode([reply_to, question]))
        transaction.ltrim(_QUESTIONS, -_QUESTIONS_KEPT, -1).expire(_QUESTIONS, _KEPT_SECONDS).execute()


def await_question(redis: Redis, seconds: float) -> tuple[str, Question] | None:
    """Raises msgspec.DecodeError."""
    popped = redis.blpop(_QUESTIONS, seconds)
    return msgspec.json.decode(popped[1], type=tuple[str, Question]) if popped else None


def answer(redis: Redis, reply_to: str, given: Answer) -> None:
    with redis.pipeline() as transaction:
        replies.push(transaction, _ANSWER + reply_to, given, _KEPT_SECONDS)
        transaction.execute()


def await_answer(redis: Redis, reply_to: str, seconds: float) -> Answer | None:
    return replies.pop(redis, _ANSWER + reply_to, Answer, seconds)
