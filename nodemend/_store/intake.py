"""The stream of requests and commands, and the answers to commands."""

import msgspec

from nodemend._messages import Command, Input, Reply, Request
from nodemend._store.connection import PREFIX, Redis

STREAM = PREFIX + "intake"
_REPLY = PREFIX + "reply:"
_REPLY_SECONDS = 300


def add(redis: Redis, given: Input) -> None:
    redis.xadd(STREAM, {"input": msgspec.json.encode(given)})


def decode(entry_id: str, fields: dict[str, str]) -> Input:
    """The entry's id is its time of acceptance. Raises msgspec.DecodeError."""
    given: Input = msgspec.json.decode(fields.get("input", ""), type=Request | Command)
    given.at = given.at or int(entry_id.partition("-")[0]) / 1000
    return given


def remove(redis: Redis, entry_id: str) -> None:
    redis.xdel(STREAM, entry_id)


def answer(redis: Redis, command_id: str, reply: Reply) -> None:
    redis.rpush(_REPLY + command_id, msgspec.json.encode(reply))
    redis.expire(_REPLY + command_id, _REPLY_SECONDS)


def await_answer(redis: Redis, command_id: str, seconds: float) -> Reply | None:
    popped = redis.blpop(_REPLY + command_id, seconds)
    return msgspec.json.decode(popped[1], type=Reply) if popped else None
