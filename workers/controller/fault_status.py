"""What Nodes record besides runs: their open faults, and how long their gates held them."""

from nodemend._decisions.node_records import read_gates
from nodemend._records.keys import FAULTS, GATE_PREFIX
from nodemend._records.status import OpenFault
from nodemend._store import faults, metrics, shared_clock
from nodemend._store.connection import Redis
from nodemend.workers.controller.cache import Cache, CachedNode

# A gate's hold is observed from its annotation, not at the write, so that a crash between the two loses nothing.
_HOLD_OBSERVED_WITHIN = 3600


class FaultStatus:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._stale: set[str] = set()
        self._gone: set[str] = set()

    def resync(self, redis: Redis) -> None:
        self._stale |= faults.nodes(redis) | self._cache.entries.keys()

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        if new and (_shown_annotations(old) if old else {}) != _shown_annotations(new):
            self._stale.add(new.node.name)
        elif old and new is None:
            self._stale.add(old.node.name)
            self._gone.add(old.node.name)

    def flush(self, redis: Redis) -> None:
        with redis.pipeline(transaction=False) as pipeline:
            for name in self._gone:
                faults.forget(pipeline, name)
            for name in self._stale:
                entry = self._cache.entries.get(name)
                standing = entry.faults if entry else ()
                shown = [OpenFault(f.key, f.what, f.wants, f.since, f.rule, f.dismissed) for f in standing]
                faults.post(pipeline, name, shown)
                if entry:
                    _observe_holds(pipeline, entry)
            pipeline.execute()
        self._stale.clear()
        self._gone.clear()


def _shown_annotations(entry: CachedNode) -> dict[str, str]:
    return {key: text for key, text in entry.node.annotations.items() if key == FAULTS or key.startswith(GATE_PREFIX)}


def _observe_holds(redis: Redis, entry: CachedNode) -> None:
    for name, record in read_gates(entry.node, even_newer=True):
        if (seconds := record.held_for()) is None or not (record.completed_at and record.taint_origin):
            continue
        if shared_clock.now() - record.completed_at.timestamp() < _HOLD_OBSERVED_WITHIN:
            once = f"{entry.node.uid}:{name}"
            metrics.GATE_HOLD.observe(
                redis, seconds, name, record.taint_origin, once=once, within=2 * _HOLD_OBSERVED_WITHIN
            )
