"""The stream of changes from which the API keeps its history and its live view.

The engine adds to it in the transactions that make those changes, and never waits for a reader. A reader keeps the id
of the last entry that it took. While that entry is still there, so are all after it. If it is gone, because the journal
was trimmed or Redis has lost data, the reader knows that it has missed something. It then takes the present state from
the statuses and from the hash of nodes here.

An entry's first field says what it is. One about a run has only the run's id, since its status is in Redis anyway.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from redis import ResponseError

from nodemend._records.journal import AuditRecord, Interruption, NodeState
from nodemend._store import capacity
from nodemend._store.connection import PREFIX, Redis
from nodemend._store.stream_ids import position

STREAM = PREFIX + "journal"
_NODES = PREFIX + "journal-nodes"  # Node UID -> its last NodeState
_WHOLE = PREFIX + "journal-whole"  # set once a leader has brought that hash in line with the cluster
_KEPT_AT = PREFIX + "journal-kept-at"  # when a leader last kept the journal

RUN, NODE, AUDIT, SYNCED, GAP = "run", "node", "audit", "synced", "gap"
ENTRIES = 500_000
_BYTES, _SHARE_OF_REDIS = 64 << 20, 0.1

LUA_NOTE_RUN = f"""
local function note(run) redis.pcall('XADD', '{STREAM}', 'MAXLEN', '~', {ENTRIES}, '*', '{RUN}', run) end
"""


class Entry(NamedTuple):
    id: str
    kind: str
    text: str
    signature: str = ""

    @property
    def at(self) -> float:
        return position(self.id)[0] / 1000


class Snapshot(NamedTuple):
    head: str
    nodes: dict[str, NodeState]
    whole: bool
    at: float


def add_node(redis: Redis, state: NodeState) -> None:
    text = msgspec.json.encode(state)
    _add(redis, {NODE: text})
    if state.gone:
        redis.hdel(_NODES, state.uid)
    else:
        redis.hset(_NODES, state.uid, text)


def add_audit(redis: Redis, records: Sequence[AuditRecord]) -> None:
    _add(redis, {AUDIT: msgspec.json.encode(records)})


def add_signed_audit(redis: Redis, text: bytes, signature: str) -> None:
    _add(redis, {AUDIT: text, "signature": signature})


def add_synced(redis: Redis) -> None:
    redis.set(_WHOLE, 1)
    _add(redis, {SYNCED: ""})


def is_whole(redis: Redis) -> bool:
    return bool(redis.exists(_WHOLE))


def add_gap(redis: Redis, gap: Interruption) -> None:
    _add(redis, {GAP: msgspec.json.encode(gap)})


def note_kept(redis: Redis, now: float) -> float:
    """Returns when that was last noted, or 0."""
    return float(redis.set(_KEPT_AT, now, get=True) or 0)


def trim(redis: Redis) -> None:
    """Entries differ in size, and a small Redis has no room for as many as a large one."""
    with suppress(ResponseError):  # our user may not ask
        size, room = redis.memory_usage(STREAM, samples=20) or 0, _BYTES
        if limit := capacity.limit(redis):
            room = min(room, int(limit * _SHARE_OF_REDIS))
        if size > room:
            redis.xtrim(STREAM, maxlen=max(int(redis.xlen(STREAM) * 0.9 * room / size), 1), approximate=False)


def head(redis: Redis) -> str:
    """The id of the last entry; empty if there is none."""
    return next((entry_id for entry_id, _ in redis.xrevrange(STREAM, count=1)), "")


def after(redis: Redis, cursor: str, count: int) -> tuple[list[Entry], bool]:
    """The next entries, and whether they follow on from `cursor` with none missing."""
    entries = [_entry(*found) for found in redis.xrange(STREAM, min=cursor or "-", count=count + 1)]
    if entries and entries[0].id == cursor:
        return entries[1:], True
    return entries[:count], not cursor


def await_after(redis: Redis, cursor: str, seconds: float) -> None:
    redis.xread({STREAM: cursor or "0"}, count=1, block=int(seconds * 1000))


def snapshot(redis: Redis) -> Snapshot:
    with redis.pipeline() as transaction:
        transaction.xrevrange(STREAM, count=1).hgetall(_NODES).exists(_WHOLE).time()
        last, texts, whole, (seconds, micros) = transaction.execute()
    nodes = {}
    for uid, text in texts.items():
        with suppress(msgspec.DecodeError):  # the leader then writes it anew
            nodes[uid] = msgspec.json.decode(text, type=NodeState)
    return Snapshot(last[0][0] if last else "", nodes, bool(whole), seconds + micros / 1e6)


def _add(redis: Redis, fields: dict[str, str | bytes]) -> None:
    redis.xadd(STREAM, fields, maxlen=ENTRIES)


def _entry(entry_id: str, fields: dict[str, str]) -> Entry:
    return Entry(entry_id, *next(iter(fields.items())), signature=fields.get("signature", ""))
