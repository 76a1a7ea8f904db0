"""Counters and histograms, kept in Redis so that they add up across processes and outlast a restart."""

from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from nodemend._store.connection import PREFIX, Redis

_VALUES = PREFIX + "metrics"
_OBSERVED = PREFIX + "observed:"

_ADD = """
if ARGV[1] ~= '0' and not redis.call('SET', KEYS[2], 1, 'NX', 'EX', ARGV[1]) then return end
for i = 2, #ARGV, 2 do redis.call('HINCRBYFLOAT', KEYS[1], ARGV[i], ARGV[i + 1]) end
"""


@dataclass(frozen=True)
class Metric:
    name: str
    help: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()  # none for a counter

    def add(self, redis: Redis, *labels: str, amount: float = 1) -> None:
        redis.hincrbyfloat(_VALUES, self._field("", labels), amount)

    def observe(self, redis: Redis, value: float, *labels: str, once: str = "", within: int = 0) -> None:
        """With `once`, further observations of that name are dropped for `within` seconds."""
        bucket = next((str(bound) for bound in self.buckets if value <= bound), "+Inf")
        fields = (self._field(bucket, labels), 1, self._field("sum", labels), value)
        redis.eval(_ADD, 2, _VALUES, _OBSERVED + once, within, *fields)

    def _field(self, part: str, labels: tuple[str, ...]) -> bytes:
        return msgspec.json.encode([self.name, part, *labels])


def values(redis: Redis) -> Iterator[tuple[str, str, tuple[str, ...], float]]:
    """Name, bucket or "sum" or "", labels, value."""
    for field, value in redis.hgetall(_VALUES).items():
        name, part, *labels = msgspec.json.decode(field)
        yield name, part, tuple(labels), float(value)


GATE_HOLD = Metric(
    "node_readiness_bootstrap_nrc_duration_seconds",
    "How long a gate's taint held a node before it first passed.",
    ("rule", "taint_origin"),
    (1, 5, 10, 30, 60, 120, 300, 600, 1200, 1800, 3600),
)
EVENTS = Metric("nodemend_health_events", "Health events that the controller took in, by their effect.", ("effect",))
REFUSED = Metric("nodemend_intake_refused", "Batches that HTTP or gRPC intake refused, by HTTP status.", ("status",))
NODELESS = Metric("nodemend_alerts_without_node", "Alerts that were skipped because they name no node.")
POISON = Metric("nodemend_intake_poison", "Entries of the intake stream that were set aside.")
ALL = (GATE_HOLD, EVENTS, REFUSED, NODELESS, POISON)
