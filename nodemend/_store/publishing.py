"""The one path by which health events enter Redis."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec

from nodemend._errors import OverloadedError
from nodemend._records import versions
from nodemend._records.fault_keys import identities, key_of
from nodemend._records.health_events import HealthEvent
from nodemend._records.intake import OPEN_FAULTS, HealthEvents
from nodemend._store import faults
from nodemend._store.connection import Redis
from nodemend._store.intake import BACKLOG, stream

NODE_BACKLOG_BYTES = 4 << 20  # so that one node's flood leaves room for the others
BACKLOG_BYTES = 64 << 20
_ENTRY_EVENTS = 100  # the controller takes one node's events in such portions, between its other work

_PUBLISH = """
local stream, backlog = KEYS[1], KEYS[2]
if redis.call('XLEN', stream) == 0 then redis.call('DEL', backlog) end
local function waiting(field) return tonumber(redis.call('HGET', backlog, field) or 0) end
if waiting('*') >= tonumber(ARGV[1]) then return '*' end
for i = 3, #ARGV, 2 do
  if waiting(ARGV[i]) >= tonumber(ARGV[2]) then return ARGV[i] end
end
local now = redis.call('TIME')
local at = string.format('%d.%06d', now[1], now[2])
for i = 3, #ARGV, 2 do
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
        for start in range(0, len(own), _ENTRY_EVENTS):
            arguments += (
                node,
                msgspec.json.encode(HealthEvents(id="", node=node, events=own[start : start + _ENTRY_EVENTS])),
            )
    into = stream(versions.needed(list(events)))
    if full := redis.eval(_PUBLISH, 2, into, BACKLOG, BACKLOG_BYTES, NODE_BACKLOG_BYTES, *arguments):
        whose = "the backlog of events" if full == "*" else f"the backlog of events for {full}"
        raise OverloadedError(f"{whose} is full, since the controller is behind or not running; try again later")


def _require_room(redis: Redis, by_node: dict[str, list[HealthEvent]]) -> None:
    """A batch with a recovery always passes, since that is what makes room."""
    for node, standing in faults.open_on(redis, list(by_node)).items():
        keys = {fault.key for fault in standing if not fault.dismissed}
        if len(keys) < OPEN_FAULTS or any(event.is_healthy for event in by_node[node]):
            continue
        if any(key_of(one) not in keys for event in by_node[node] if event.is_fatal for one in identities(event)):
            raise OverloadedError(f"{node} has {OPEN_FAULTS} open faults, which is the limit; new ones are refused")
