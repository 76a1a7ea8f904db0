"""The runs as clients see them. After a client's first entry for its own request, only the leader writes here."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from nodemend._records.explanations import explanation
from nodemend._records.reports import Fleet, Roll
from nodemend._records.status import Status
from nodemend._store.connection import PREFIX, Redis
from nodemend._store.journal import LUA_NOTE_RUN

CHANNEL = PREFIX + "changed"
_RUNS = PREFIX + "runs"  # run id -> Status
_LATEST = PREFIX + "latest"  # node name -> run id
_JOINED = PREFIX + "joined"  # request id -> run id
_LIVE = PREFIX + "live"  # the ids of runs that have not ended
_ENDED = PREFIX + "ended"  # run ids by the time of their end
_SKIPPED = PREFIX + "skipped"  # apart, so that a flood of made-up names pushes no real run out
_LIMITS = PREFIX + "limits"  # limit -> why it holds runs back
_FLEET = PREFIX + "fleet"
_ROLL = PREFIX + "roll:"  # before a batch's id
_ROLL_SECONDS = 7 * 86_400
_KEYS = (_RUNS, _LATEST, _JOINED, _LIVE, _ENDED, _SKIPPED)
_PAGE = 200
ENDED_KEPT = 10_000  # of each of the two kinds

_JOINS_KEPT = 128  # for each run; a request that is older can no longer be looked up by its own id

_NAMES = f"""
local runs, latest, joined, live, ended, skipped = unpack(KEYS)
{LUA_NOTE_RUN}
local function joins(run) return '{PREFIX}joins:' .. run end
local function join(request, run)
  if redis.call('HDEL', runs, request) == 1 then note(request) end
  redis.call('SREM', live, request)
  if redis.call('HSET', joined, request, run) == 1 and redis.call('RPUSH', joins(run), request) > {_JOINS_KEPT} then
    redis.call('HDEL', joined, redis.call('LPOP', joins(run)))
  end
end
"""
_JOIN = _NAMES + "join(ARGV[1], ARGV[2])"
_POST = (
    _NAMES
    + """
local text, current, kept = ARGV[1], ARGV[2] == '1', tonumber(ARGV[3])
local status = cjson.decode(text)
local shown = redis.call('HGET', latest, status.node)
redis.call('HSET', runs, status.id, text)
note(status.id)
for _, request in ipairs(status.requests or {}) do join(request, status.id) end
if current or not shown or (redis.call('SISMEMBER', live, shown) == 0
    and tonumber(redis.call('ZSCORE', ended, shown) or redis.call('ZSCORE', skipped, shown) or 0)
      <= (status.ended or math.huge)) then
  redis.call('HSET', latest, status.node, status.id)
end
if not status.ended then
  redis.call('ZREM', ended, status.id)
  return redis.call('SADD', live, status.id)
end
redis.call('SREM', live, status.id)
if status.state == 'skipped' then ended = skipped end
redis.call('ZADD', ended, status.ended, status.id)
if redis.call('ZCARD', ended) > kept then
  local text = redis.call('HGET', runs, redis.call('ZPOPMIN', ended)[1])
  if not text then return end
  local old = cjson.decode(text)
  redis.call('HDEL', runs, old.id)
  for _, request in ipairs(old.requests or {}) do redis.call('HDEL', joined, request) end
  for _, request in ipairs(redis.call('LRANGE', joins(old.id), 0, -1)) do redis.call('HDEL', joined, request) end
  redis.call('DEL', joins(old.id))
  if redis.call('HGET', latest, old.node) == old.id then redis.call('HDEL', latest, old.node) end
end
"""
)
_DISOWN = (
    _NAMES
    + """
local text = redis.call('HGET', runs, redis.call('HGET', latest, ARGV[1]) or '')
local uid = text and cjson.decode(text).node_uid
if uid and uid ~= ARGV[2] then redis.call('HDEL', latest, ARGV[1]) end
"""
)
_FIND = (
    _NAMES
    + """
local found = {}
for i, id in ipairs(ARGV) do found[i] = redis.call('HGET', runs, redis.call('HGET', joined, id) or id) end
return found
"""
)
_ALL_LIVE = (
    _NAMES
    + """
local found = {}
for i, id in ipairs(redis.call('SMEMBERS', live)) do found[i] = redis.call('HGET', runs, id) end
return found
"""
)


def post(redis: Redis, status: Status, *, current: bool = False) -> None:
    """`current` makes this the run that the node shows, even if another of its runs has not ended."""
    redis.eval(_POST, len(_KEYS), *_KEYS, msgspec.json.encode(status), int(current), ENDED_KEPT)
    redis.publish(CHANNEL, status.node)


def join(redis: Redis, request_id: str, run_id: str) -> None:
    """For a request that its run's record has no room to name."""
    redis.eval(_JOIN, len(_KEYS), *_KEYS, request_id, run_id)


def disown(redis: Redis, node: str, uid: str) -> None:
    """A new Node under this name must not show an earlier one's run as its own."""
    redis.eval(_DISOWN, len(_KEYS), *_KEYS, node, uid)


def post_limits(redis: Redis, limits: Mapping[str, str]) -> None:
    with redis.pipeline() as transaction:
        transaction.delete(_LIMITS).hset(_LIMITS, mapping=limits).execute()
    redis.publish(CHANNEL, "")


def post_fleet(redis: Redis, state: Fleet) -> None:
    redis.set(_FLEET, msgspec.json.encode(state))


def fleet(redis: Redis) -> Fleet | None:
    text = redis.get(_FLEET)
    return msgspec.json.decode(text, type=Fleet) if text else None


def fleet_texts(redis: Redis) -> tuple[object, ...]:
    """They differ whenever the fleet's status or a limit's sentence does."""
    return redis.get(_FLEET), limits(redis)


def post_roll(redis: Redis, report: Roll) -> None:
    redis.set(f"{_ROLL}{report.batch}", msgspec.json.encode(report), ex=_ROLL_SECONDS)


def roll(redis: Redis, batch: str) -> Roll | None:
    text = redis.get(_ROLL + batch)
    return msgspec.json.decode(text, type=Roll) if text else None


def find_all(redis: Redis, run_ids: Sequence[str]) -> list[Status | None]:
    """For each id the run that has it, or the one that the request with it joined."""
    texts = redis.eval(_FIND, len(_KEYS), *_KEYS, *run_ids)
    found = iter(_decode(redis, texts))
    return [next(found) if text else None for text in texts]


def find(redis: Redis, run_id: str) -> Status | None:
    return find_all(redis, [run_id])[0]


def latest(redis: Redis, node: str) -> Status | None:
    run_id = redis.hget(_LATEST, node)
    return find(redis, run_id) if run_id else None


def live(redis: Redis) -> list[Status]:
    return _decode(redis, redis.eval(_ALL_LIVE, len(_KEYS), *_KEYS))


def ended(redis: Redis, since: float, node: str | None) -> list[Iterator[Status]]:
    """Real runs and skipped ones, each newest first and read only as far as they are used."""

    def read(key: str) -> Iterator[Status]:
        ids = redis.zrange(key, "+inf", since, byscore=True, desc=True)
        for first in range(0, len(ids), _PAGE):
            texts = redis.hmget(_RUNS, ids[first : first + _PAGE])
            yield from _decode(redis, [text for text in texts if text and (not node or node in text)])

    return [read(_ENDED), read(_SKIPPED)]


def ended_ids(redis: Redis) -> set[str]:
    return set(redis.zrange(_ENDED, 0, -1))


def live_ids(redis: Redis) -> set[str]:
    return set(redis.smembers(_LIVE))


def skipped_ids(redis: Redis) -> set[str]:
    return set(redis.zrange(_SKIPPED, 0, -1))


def limits(redis: Redis) -> dict[str, str]:
    """Why each holds runs back."""
    return dict(redis.hgetall(_LIMITS))


def explain(statuses: Sequence[Status], reasons: Mapping[str, str]) -> None:
    """Give each run that a limit holds that limit's current sentence."""
    for status in statuses:
        if status.limit in reasons:
            explanation(status.node, reasons[status.limit], queued=True).apply_to(status)


def _decode(redis: Redis, texts: list[str | None]) -> list[Status]:
    statuses = [msgspec.json.decode(text, type=Status) for text in texts if text]
    if any(status.limit for status in statuses):
        explain(statuses, limits(redis))
    return statuses
