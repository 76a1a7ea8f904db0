"""The stream of requests, commands and health events, and the answers to commands."""

from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from nodemend._errors import OverloadedError
from nodemend._records.intake import Input, Reply, needed_version, newest_version
from nodemend._records.versions import FIRST
from nodemend._store import capacity, metrics, replies
from nodemend._store.connection import PREFIX, Redis
from nodemend._store.set_aside import note
from nodemend._store.stream_ids import position
from nodemend._values.names import node_name

BACKLOG = PREFIX + "backlog"  # the bytes of health events in the stream, by node and under "*"
ENTRIES = 50_000  # of health events; requests may take as many again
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


class EntryId(NamedTuple):
    stream: str
    id: str

    @property
    def time(self) -> tuple[int, int]:
        """The millisecond of its acceptance, and its order within that."""
        return position(self.id)


Fields = dict[str, str]


def stream(version: int) -> str:
    return f"nodemend:v{version}:intake"


def streams() -> list[str]:
    """All that this release can read."""
    return [stream(version) for version in range(FIRST, newest_version() + 1)]


def require_room(redis: Redis, entries: int, version: int = FIRST) -> None:
    """For requests. Commands always pass, since they are how a person ends a flood."""
    if redis.xlen(stream(version)) + entries > 2 * ENTRIES:
        raise OverloadedError("too many requests await the controller, which is behind or not running; try again later")


def add(redis: Redis, given: Input) -> None:
    redis.xadd(stream(needed_version(given)), {"input": msgspec.json.encode(given)})


def in_order(pages: Mapping[str, list[tuple[str, Fields]]], page_size: int) -> list[tuple[EntryId, Fields]]:
    """Merge one read of the streams. It stops at the end of a full page, since that stream may have earlier ones."""
    entries = [(EntryId(name, entry_id), fields) for name, page in pages.items() for entry_id, fields in page]
    ends = [EntryId(name, page[-1][0]).time for name, page in pages.items() if len(page) == page_size]
    if ends:
        entries = [entry for entry in entries if entry[0].time <= min(ends)]
    return sorted(entries, key=lambda entry: entry[0].time)


def decode(entry_id: EntryId, fields: Fields) -> Input:
    """Dates it by its entry's id. Raises msgspec.DecodeError.

    Health events have the microsecond as well, since their time is compared with their publishers' stamps.
    """
    given: Input = msgspec.json.decode(fields.get("input", ""), type=Input)
    millisecond, order = entry_id.time
    given.at = given.at or float(fields.get("at", 0)) or millisecond / 1000 + min(order, 999) / 1e6
    return given


def charged_to(fields: Fields) -> str | None:
    """The node of an entry of health events, which is known without decoding it."""
    with suppress(ValueError):
        return node_name(fields.get("charged", ""))
    return None


def remove(redis: Redis, entry_id: EntryId) -> None:
    redis.eval(_REMOVE, 2, entry_id.stream, BACKLOG, entry_id.id)


def set_aside(redis: Redis, entry_id: EntryId, content: str, error: str) -> None:
    """Keep the beginning of an entry that cannot be used, for someone to look at."""
    remove(redis, entry_id)  # by itself, since a full Redis refuses the rest
    with capacity.unless_full(), redis.pipeline() as transaction:
        transaction.xadd(
            POISON, {"input": content[:4096], "error": error[:1024]}, maxlen=_POISON_KEPT, approximate=False
        )
        metrics.POISON.add(transaction)
        note(transaction, f"input {entry_id.id}", f"it cannot be used: {error}")
        transaction.execute()


def answer(redis: Redis, command_id: str, reply: Reply) -> None:
    replies.push(redis, _REPLY + command_id, reply, _REPLY_SECONDS)


def await_answer(redis: Redis, command_id: str, seconds: float) -> Reply | None:
    return replies.pop(redis, _REPLY + command_id, Reply, seconds)
