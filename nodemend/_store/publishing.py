"""The one path by which health events enter Redis."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from nodemend._errors import OverloadedError
from nodemend._records import versions
from nodemend._records.fault_keys import subjects
from nodemend._records.health_events import HealthEvent
from nodemend._records.intake import OPEN_FAULTS, PORTION, HealthEvents, weight_of
from nodemend._store import capacity, faults
from nodemend._store.connection import Redis
from nodemend._store.intake import BACKLOG, ENTRIES, stream

NODE_BACKLOG_BYTES = 4 << 20  # so that one node's flood leaves room for the others
BACKLOG_BYTES = 64 << 20
# A batch this small may go a fifth past the limits on the whole backlog, so that a flood does not shut out one fault.
_SMALL_BYTES, _HEADROOM = 16 << 10, 1.2

_PUBLISH = """
local stream, backlog = KEYS[1], KEYS[2]
if redis.call('XLEN', stream) == 0 then redis.call('DEL', backlog) end
local function waiting(field) return tonumber(redis.call('HGET', backlog, field) or 0) end
if waiting('*') >= tonumber(ARGV[1]) or redis.call('XLEN', stream) >= tonumber(ARGV[3]) then return '*' end
for i = 4, #ARGV, 2 do
  if waiting(ARGV[i]) >= tonumber(ARGV[2]) then return ARGV[i] end
end
local now = redis.call('TIME')
local at = string.format('%d.%06d', now[1], now[2])
for i = 4, #ARGV, 2 do
  redis.call('XADD', stream, '*', 'input', ARGV[i + 1], 'charged', ARGV[i], 'at', at)
  redis.call('HINCRBY', backlog, ARGV[i], #ARGV[i + 1])
  redis.call('HINCRBY', backlog, '*', #ARGV[i + 1])
end
"""


def publish(redis: Redis, events: Sequence[HealthEvent]) -> None:
    """Stores all of them, or none."""
    by_node = defaultdict(list)
    for event in events:
        by_node[event.node_name].append(event)
    if not by_node:
        return
    _require_room(redis, by_node)
    arguments: list[str | bytes] = []
    for node, own in by_node.items():
        for portion in _portions(own):
            arguments += (node, msgspec.json.encode(HealthEvents(id="", node=node, events=portion)))
    room = _HEADROOM if sum(map(len, arguments)) <= _SMALL_BYTES else 1
    if (share := capacity.used(redis)) >= capacity.FOR_EVENTS * room:
        raise OverloadedError(f"Redis is {min(share, 1):.0%} of the way to its maxmemory; try again later")
    limits = (BACKLOG_BYTES * room, NODE_BACKLOG_BYTES, ENTRIES * room)
    if full := redis.eval(_PUBLISH, 2, stream(versions.needed(list(events))), BACKLOG, *limits, *arguments):
        whose = "the backlog of events" if full == "*" else f"the backlog of events for {full}"
        raise OverloadedError(f"{whose} is full, since the controller is behind or not running; try again later")


def _portions(events: list[HealthEvent]) -> Iterator[list[HealthEvent]]:
    start = weight = 0
    for end, event in enumerate(events, 1):
        weight += weight_of(event)
        if weight >= PORTION or end == len(events):
            yield events[start:end]
            start, weight = end, 0


def _require_room(redis: Redis, by_node: dict[str, list[HealthEvent]]) -> None:
    """A batch with a recovery always passes, since that is what makes room."""
    for node, standing in faults.open_on(redis, list(by_node)).items():
        keys = {fault.key for fault in standing if not fault.dismissed}
        if len(keys) < OPEN_FAULTS or any(event.is_healthy for event in by_node[node]):
            continue
        if any(one.key not in keys for event in by_node[node] if event.is_fatal for one in subjects(event)):
            raise OverloadedError(f"{node} has {OPEN_FAULTS} open faults, which is the limit; new ones are refused")
