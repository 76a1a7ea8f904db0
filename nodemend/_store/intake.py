"""The stream of requests, commands and health events, and the answers to commands."""

import msgspec

from nodemend._records.intake import Input, Reply
from nodemend._store import metrics
from nodemend._store.connection import PREFIX, Redis

STREAM = PREFIX + "intake"
BACKLOG = PREFIX + "backlog"  # the bytes of health events in the stream, by node and under "*"
POISON = PREFIX + "poison"
_POISON_KEPT = 100
_REPLY = PREFIX + "reply:"
_REPLY_SECONDS = 300

_REMOVE = """
local entry = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1])[1]
if not entry then return end
redis.call('XDEL', KEYS[1], ARGV[1])
if entry[2][3] ~= 'charged' then return end
for _, field in ipairs({entry[2][4], '*'}) do
  if redis.call('HINCRBY', KEYS[2], field, -#entry[2][2]) <= 0 then redis.call('HDEL', KEYS[2], field) end
end
"""


def add(redis: Redis, given: Input) -> None:
    redis.xadd(STREAM, {"input": msgspec.json.encode(given)})


def decode(entry_id: str, fields: dict[str, str]) -> Input:
    """The entry's id is its time of acceptance, and its order within a millisecond. Raises msgspec.DecodeError.

    Health events have the microsecond as well, since their time is compared with their publishers' stamps.
    """
    given: Input = msgspec.json.decode(fields.get("input", ""), type=Input)
    millisecond, place = map(int, entry_id.split("-"))
    given.at = given.at or float(fields.get("at", 0)) or millisecond / 1000 + min(place, 999) / 1e6
    return given


def remove(redis: Redis, entry_id: str) -> None:
    redis.eval(_REMOVE, 2, STREAM, BACKLOG, entry_id)


def set_aside(redis: Redis, entry_id: str, content: str, error: str) -> None:
    """Keep the beginning of an entry that cannot be used, for someone to look at."""
    with redis.pipeline() as transaction:
        transaction.xadd(
            POISON, {"input": content[:4096], "error": error[:1024]}, maxlen=_POISON_KEPT, approximate=False
        )
        metrics.POISON.add(transaction)
        remove(transaction, entry_id)
        transaction.execute()


def answer(redis: Redis, command_id: str, reply: Reply) -> None:
    redis.rpush(_REPLY + command_id, msgspec.json.encode(reply))
    redis.expire(_REPLY + command_id, _REPLY_SECONDS)


def await_answer(redis: Redis, command_id: str, seconds: float) -> Reply | None:
    popped = redis.blpop(_REPLY + command_id, seconds)
    return msgspec.json.decode(popped[1], type=Reply) if popped else None
