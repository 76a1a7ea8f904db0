"""Tells the journal when a node leaves service or returns, gains or loses a fault, joins the fleet or leaves it."""

import math
import time
from collections import defaultdict, deque
from itertools import islice

from msgspec.structs import replace

from nodemend._decisions.node_states import state_of, was_left_behind
from nodemend._records.journal import Interruption, NodeState
from nodemend._store import history_service, journal, shared_clock
from nodemend._store.connection import Redis
from nodemend._values.uuids import canonical
from nodemend.workers.controller.cache import Cache, CachedNode

_UNSENT_KEPT = 50_000  # while Redis is full. The resync that follows makes up for the rest
_SENT_A_TURN = 256
_UPKEEP_SECONDS = 5
_TWINS_COMPARED = 8  # a system UUID that more Nodes have is a maker's placeholder
_GAP_SECONDS = 120  # without a leader


class NodeJournal:
    def __init__(self, cache: Cache, pools: str) -> None:
        self.unsent: deque[NodeState] = deque(maxlen=_UNSENT_KEPT)
        self._cache, self._pools = cache, pools
        self._states: dict[str, NodeState] = {}  # by Node UID, without their times
        self._names: dict[str, set[str]] = defaultdict(set)  # the Nodes that report each system UUID
        self._to_sweep = self._to_mark = False
        self._upkeep_at = -math.inf

    def resync(self, redis: Redis, *, in_doubt: bool) -> None:
        """Learn what Redis has, so that only differences are added."""
        told = journal.snapshot(redis).nodes | {state.uid: state for state in self.unsent}
        self._states = {uid: replace(state, at=0) for uid, state in told.items() if not state.gone}
        self._names.clear()
        for name, entry in self._cache.entries.items():
            self._names[_uuid(entry)].add(name)
        self._to_sweep = True
        self._to_mark |= in_doubt

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        twins: set[str] = set()
        if old and not (new and _uuid(new) == _uuid(old)):
            twins |= self._forget_uuid(old)
        if new and _uuid(new):
            if len(names := self._names[_uuid(new)]) <= _TWINS_COMPARED:
                twins |= names - {new.node.name}
            names.add(new.node.name)
        if new:
            self._note(new)
        elif old:
            self._note_gone(old.node.uid)
        for name in twins & self._cache.entries.keys() if twins else ():
            self._note(self._cache.entries[name])

    def flush(self, redis: Redis) -> None:
        """Call it once the runs' statuses are in Redis: the mark of a resync stands for those too."""
        if self._to_sweep:
            self._sweep()
        if time.monotonic() - self._upkeep_at > _UPKEEP_SECONDS:
            self._keep_up(redis)
        if not (self.unsent or self._to_mark):
            return
        some = list(islice(self.unsent, _SENT_A_TURN))
        marks = self._to_mark and len(some) == len(self.unsent)
        with redis.pipeline() as transaction:
            for state in some:
                journal.add_node(transaction, state)
            if marks:
                journal.add_synced(transaction)
            transaction.execute()
        for _ in some:
            self.unsent.popleft()
        self._to_mark &= not marks

    def _keep_up(self, redis: Redis) -> None:
        journal.trim(redis)
        history_service.post_pools(redis, self._pools)
        now = shared_clock.now()
        if (kept := journal.note_kept(redis, now)) and now - kept > _GAP_SECONDS:
            journal.add_gap(redis, Interruption(kept, now, "no controller was keeping the journal"))
        self._upkeep_at = time.monotonic()

    def _sweep(self) -> None:
        for entry in self._cache.entries.values():
            self._note(entry)
        for uid in self._states.keys() - {entry.node.uid for entry in self._cache.entries.values()}:
            self._note_gone(uid)
        self._to_sweep = False

    def _forget_uuid(self, entry: CachedNode) -> set[str]:
        """Returns the Nodes that may now have it to themselves."""
        names = self._names[key := _uuid(entry)]
        names.discard(entry.node.name)
        if not names:
            del self._names[key]
        return set(names) if key and len(names) <= _TWINS_COMPARED else set()

    def _note(self, entry: CachedNode) -> None:
        node, known = entry.node, self._states.get(entry.node.uid)
        if entry.error and known:
            return
        if not (entry.managed or entry.run):
            self._note_gone(node.uid)
            return
        state = state_of(node, entry.pool, entry.run, entry.memory, entry.faults)
        if known and known.gpus > state.gpus:  # a GPU that has failed, or is not back from a boot, is still its own
            state = replace(state, gpus=known.gpus)
        if self._has_its_uuid_alone(entry):
            state = replace(state, system_uuid=node.status.node_info.system_uuid.strip().lower())
        if state != known:
            self._states[node.uid] = state
            self.unsent.append(replace(state, at=shared_clock.now()))

    def _has_its_uuid_alone(self, entry: CachedNode) -> bool:
        if not (key := _uuid(entry)) or len(names := self._names.get(key, set())) > _TWINS_COMPARED:
            return False
        twins = (self._cache.entries.get(name) for name in names - {entry.node.name})
        return all(was_left_behind(twin.node, entry.node) for twin in twins if twin)

    def _note_gone(self, uid: str) -> None:
        if known := self._states.pop(uid, None):
            self.unsent.append(replace(known, gone=True, at=shared_clock.now()))


def _uuid(entry: CachedNode) -> str:
    return canonical(entry.node.status.node_info.system_uuid)
