"""The due set: when each running run takes its next step, and who is taking one now.

A Celery message is only a nudge. Leasing a run pushes its due time one lease ahead, so if the message or its worker
is lost, the run simply comes due again.
"""

from collections.abc import Iterable, Sequence

import msgspec

from nodemend._records.steps import StepCache, StepReport
from nodemend._store.connection import LUA_NOW, PREFIX, Redis
from nodemend._store.heartbeats import WORKERS

REPORTS = PREFIX + "reports"
_DUE = PREFIX + "due"
_STEP = PREFIX + "step:"  # a hash per node: token, woken, memo, volumes
_REPORTS_KEPT = 20_000
# Messages for each worker. The rest wait in the due set, where they keep their order and no lease lapses.
_BACKLOG = 64
_BACKLOG_PAUSE = 0.05

_OURS = LUA_NOW + "local due, step, node = KEYS[1], KEYS[2], ARGV[1]\n"
_LEASED = _OURS + "if redis.call('HGET', step, 'token') ~= ARGV[2] then return nil end\n"
_WAKE = (
    _OURS
    + """
if redis.call('HEXISTS', step, 'token') == 0 then return redis.call('ZADD', due, 'LT', now - ARGV[2], node) end
redis.call('HSET', step, 'woken', 1)
redis.call('ZADD', due, 'NX', now, node)
"""
)
_LEASE = (
    _OURS
    + """
redis.call('HDEL', step, 'woken')
redis.call('HSET', step, 'token', ARGV[2], 'volumes', ARGV[4])
redis.call('ZADD', due, now + ARGV[3], node)
"""
)
_RENEW = _LEASED + "redis.call('ZADD', due, now + ARGV[3], node)\nreturn redis.call('HMGET', step, 'memo', 'volumes')"
_SAVE_CACHE = _LEASED + "redis.call('HSET', step, 'memo', ARGV[3])"
_REQUEUE = (
    _LEASED
    + """
redis.call('ZADD', due, redis.call('HDEL', step, 'token', 'woken') == 2 and now or now + ARGV[3], node)
redis.call('XADD', KEYS[3], 'MAXLEN', '~', ARGV[5], '*', 'report', ARGV[4])
"""
)
_LOOK = (
    LUA_NOW
    + """
local next = redis.call('ZRANGE', KEYS[1], '(' .. now, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2]
local workers = math.max(redis.call('ZCOUNT', KEYS[3], now, '+inf'), 1)
local room = math.max(ARGV[1] * workers - redis.call('LLEN', KEYS[2]), 0)
local nodes = redis.call('ZRANGE', KEYS[1], 0, now, 'BYSCORE', 'LIMIT', 0, room)
return {nodes, tostring(#nodes == room and ARGV[2] or (next or now + 60) - now)}
"""
)
_DUE_AMONG = (
    LUA_NOW
    + """
local nodes, room = {}, ARGV[1] - redis.call('LLEN', KEYS[2])
for i = 2, #ARGV do
  local at = redis.call('ZSCORE', KEYS[1], ARGV[i])
  if #nodes < room and at and tonumber(at) <= now then table.insert(nodes, ARGV[i]) end
end
return nodes
"""
)

_CAP_LEASES = (
    LUA_NOW
    + """
for _, node in ipairs(redis.call('ZRANGE', KEYS[1], now + ARGV[2], '+inf', 'BYSCORE')) do
  if redis.call('HEXISTS', ARGV[1] .. node, 'token') == 1 then redis.call('ZADD', KEYS[1], now + ARGV[2], node) end
end
"""
)


def cap_leases(redis: Redis, seconds: float) -> None:
    """One that was taken by a clock that was fast would otherwise outlast its worker by as much."""
    redis.eval(_CAP_LEASES, 1, _DUE, _STEP, seconds)


def wake(redis: Redis, node: str, head_start: float = 0) -> None:
    """Make the run due now or, if a step is under way, as soon as that ends. In a backlog the earliest goes first."""
    redis.eval(_WAKE, 2, _DUE, _STEP + node, node, head_start)


def due(redis: Redis, queue: str) -> tuple[list[str], float]:
    """The nodes whose runs are due, as far as the Celery queue has room, and the seconds until there may be more."""
    nodes, seconds = redis.eval(_LOOK, 3, _DUE, queue, WORKERS, _BACKLOG, _BACKLOG_PAUSE)
    return nodes, float(seconds)


def due_among(redis: Redis, nodes: Sequence[str], queue: str) -> list[str]:
    """For runs that have a queue of their own, and so need not wait for their turn."""
    found: list[str] = redis.eval(_DUE_AMONG, 2, _DUE, queue, _BACKLOG, *nodes) if nodes else []
    return found


def scheduled(redis: Redis) -> set[str]:
    return set(redis.zrange(_DUE, 0, -1))


def lease(redis: Redis, node: str, token: str, seconds: float, volumes: Iterable[str]) -> None:
    redis.eval(_LEASE, 2, _DUE, _STEP + node, node, token, seconds, msgspec.json.encode(list(volumes)))


def note_volumes(redis: Redis, node: str, volumes: Iterable[str]) -> None:
    redis.hset(_STEP + node, "volumes", msgspec.json.encode(list(volumes)))


def drop(redis: Redis, node: str) -> None:
    redis.zrem(_DUE, node)
    redis.delete(_STEP + node)


def renew(redis: Redis, node: str, token: str, seconds: float) -> tuple[StepCache, list[str]] | None:
    """The run's step cache and the node's attached volumes; None if the lease has passed to a later message."""
    found = redis.eval(_RENEW, 2, _DUE, _STEP + node, node, token, seconds)
    if found is None:
        return None
    return msgspec.json.decode(found[0] or "{}", type=StepCache), msgspec.json.decode(found[1], type=list[str])


def save_cache(redis: Redis, node: str, token: str, cache: StepCache) -> None:
    redis.eval(_SAVE_CACHE, 2, _DUE, _STEP + node, node, token, msgspec.json.encode(cache))


def requeue_after(redis: Redis, token: str, seconds: float, report: StepReport) -> None:
    """End the lease. The run is due in `seconds`, or now if it was woken during the step."""
    keys = (_DUE, _STEP + report.node, REPORTS)
    redis.eval(_REQUEUE, 3, *keys, report.node, token, seconds, msgspec.json.encode(report), _REPORTS_KEPT)
