"""A queue of notifications for each receiver. The leader adds to it, and one worker at a time sends from it."""

from typing import NamedTuple

import msgspec

from nodemend._records.notifications import Notification
from nodemend._store import metrics
from nodemend._store.connection import PREFIX, Redis
from nodemend._store.stream_ids import position

KEPT = 5000  # past that the oldest are dropped
_QUEUE = PREFIX + "outbox:"
_TURN = PREFIX + "outbox-turn:"  # while it exists, someone is sending, or the receiver is to be left in peace
_STATE = PREFIX + "outbox-state:"
_NEVER_SET = PREFIX + "never-set"
_FORGOTTEN_AFTER = 30 * 86_400  # the queue of a receiver that is no longer in the settings
_FULL, _REFUSED = "queue_full", "refused"

_ADD = """
redis.call('XADD', KEYS[1], '*', 'notification', ARGV[1])
redis.call('EXPIRE', KEYS[1], ARGV[3])
local dropped = redis.call('XTRIM', KEYS[1], 'MAXLEN', ARGV[2])
if dropped > 0 then redis.call('HINCRBYFLOAT', KEYS[2], ARGV[4], dropped) end
"""
# A full Redis lets a script write once it has begun with a deletion. It may be full of these very queues.
_TAKE_TURN = """
redis.call('DEL', KEYS[2])
if redis.call('SET', KEYS[1], 1, 'NX', 'PX', ARGV[1]) then return 0 end
return math.max(redis.call('PTTL', KEYS[1]), 1)
"""
_END_TURN = """
local turn, state, queue, counters = unpack(KEYS)
redis.call('DEL', turn, state)
for i = 8, #ARGV do redis.call('XDEL', queue, ARGV[i]) end
if ARGV[1] ~= '0' then redis.call('SET', turn, 1, 'PX', ARGV[1]) end
redis.call('SET', state, ARGV[2], 'EX', ARGV[3])
for i = 4, 6, 2 do redis.call('HINCRBYFLOAT', counters, ARGV[i], ARGV[i + 1]) end
"""


class State(msgspec.Struct, omit_defaults=True):
    """How it has lately gone with a receiver. Losing it costs only a pause."""

    failures: int = 0  # in a row
    messages: int = 0  # to a chat, with no quiet spell between them
    sent_at: float = 0
    passed_over: list[str] = []  # the entries that it has kept refusing, since it last took one
    suspects: list[str] = []  # those that it had kept refusing when it took another


class Entry(NamedTuple):
    id: str
    notification: Notification


def add(redis: Redis, receiver: str, notification: Notification) -> None:
    arguments = (msgspec.json.encode(notification), KEPT, _FORGOTTEN_AFTER, metrics.DROPPED.field(receiver, _FULL))
    redis.eval(_ADD, 2, _QUEUE + receiver, metrics.VALUES, *arguments)


def start_counters(redis: Redis, receiver: str) -> None:
    """Prometheus sees no increase in a series that first appears at 1."""
    for why in (_FULL, _REFUSED):
        metrics.DROPPED.add(redis, receiver, why, amount=0)


def backlog(redis: Redis, receiver: str) -> tuple[int, float | None]:
    """How many wait, and since when the oldest has."""
    oldest = redis.xrange(_QUEUE + receiver, count=1)
    return redis.xlen(_QUEUE + receiver), position(oldest[0][0])[0] / 1000 if oldest else None


class Outbox:
    """One receiver's, for a worker."""

    def __init__(self, redis: Redis, receiver: str) -> None:
        self._redis, self._receiver = redis, receiver
        self._queue, self._turn, self._state = _QUEUE + receiver, _TURN + receiver, _STATE + receiver

    def await_any(self, seconds: float) -> bool:
        return bool(self._redis.xread({self._queue: 0}, count=1, block=int(seconds * 1000)))

    def take_turn(self, seconds: float) -> float:
        """0 if the caller has the turn, for that long at most. Else the seconds until it may be free."""
        return float(self._redis.eval(_TAKE_TURN, 2, self._turn, _NEVER_SET, int(seconds * 1000))) / 1000

    def oldest(self, count: int) -> list[Entry]:
        found = self._redis.xrange(self._queue, count=count)
        return [Entry(id_, msgspec.json.decode(fields["notification"], type=Notification)) for id_, fields in found]

    def state(self) -> State:
        return msgspec.json.decode(self._redis.get(self._state) or "{}", type=State)

    def end_turn(self, state: State, pause: float, done: list[Entry], *, refused: bool = False) -> None:
        gone = metrics.DROPPED.field(self._receiver, _REFUSED) if refused else metrics.NOTIFIED.field(self._receiver)
        counts = (gone, len(done), metrics.NOTIFY_ERRORS.field(self._receiver), int(bool(state.failures or refused)))
        keys = (self._turn, self._state, self._queue, metrics.VALUES)
        arguments = (int(pause * 1000), msgspec.json.encode(state), _FORGOTTEN_AFTER, *counts)
        self._redis.eval(_END_TURN, len(keys), *keys, *arguments, *(entry.id for entry in done))
