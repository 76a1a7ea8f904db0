"""Keeps the budget's ledger: reserves a place before a run starts, and frees it once nothing can use it.

The ledger and a Node are two objects, and no write covers both. The budget still holds, even with two leaders:

1. A place is reserved first, by a write that is conditional on the ledger's version. Of two leaders, one loses it.
2. The place names the version of the Node on which admission was decided, and the PATCH that starts the run is
   conditional on that version. Once the Node has changed in any way, that PATCH can no longer land.
3. So a place whose run has not started is freed only when its Node has a later version. Until then a deposed leader,
   frozen between its two writes, could still start the run. If nothing else changes the Node, the leader does: it
   raises the write barrier, a number in the Node's memory that has no other use.

A crash between the two writes thus costs a place for a moment, and never gives one too many.

`_decisions/admission/places.py` says when a place outlives its run.
"""

import time
from collections.abc import Mapping
from dataclasses import replace

from nodemend._decisions.admission import limits
from nodemend._decisions.admission.fleet_state import FleetState
from nodemend._decisions.admission.limits import Admission
from nodemend._decisions.admission.places import describe, going_down, replaced, still_out
from nodemend._decisions.rolls import progress
from nodemend._errors import RefusedError
from nodemend._kube.api import ApiError
from nodemend._records.ledger import GoingDown, Ledger, Place
from nodemend._records.objects import Node
from nodemend._records.reports import Gang
from nodemend._records.rolls import Progress
from nodemend._records.run import Run
from nodemend._records.times import past
from nodemend._store import shared_clock
from nodemend.config.settings import Settings
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.ledger_writer import LedgerWriter

LOOK_SECONDS = 0.5
_LOOK_SECONDS_A_PLACE = 0.01


class BudgetLedger:
    def __init__(self, writer: LedgerWriter, cache: Cache, settings: Settings, leader: str) -> None:
        self.writer = writer
        self._need_barrier: set[str] = set()
        self._cache, self._settings, self._leader = cache, settings, leader
        self._looked_at, self._saw = float("-inf"), self.version
        # Each of these is by Node UID.
        self._unused: set[str] = set()  # we reserved the place, and have seen no run with it
        self._fresh: set[str] = set()  # of those, the places that one PATCH alone can use
        self._last_run: dict[str, str] = {}  # the id of the last run that was seen with the place
        self._going_down: dict[str, GoingDown | None] = {}  # by that run's signal
        self._verdicts: dict[str, Place | None] = {}  # what the place is to become, for a Node that has gone
        self._released: set[str] = set()
        self._told_lost: set[str] = set()
        self._interrupted: dict[str, list[Gang]] = {}  # by batch, until the ledger has them

    @property
    def ledger(self) -> Ledger:
        return self.writer.ledger

    @property
    def problem(self) -> str:
        return self.writer.problem

    @property
    def version(self) -> tuple[int, int, str]:
        """Changes when the limits may say something else, time aside."""
        return self._cache.revision, self.writer.writes, self.problem

    def needs_a_look(self, *, waited_for: bool) -> bool:
        """A look costs as much as there are places and queued runs, so places that nobody awaits go in batches."""
        age = time.monotonic() - self._looked_at
        if self._interrupted and not self.problem:
            return True
        if waited_for:
            return self._saw != self.version or age > LOOK_SECONDS
        return age > max(LOOK_SECONDS, len(self.ledger.places) * _LOOK_SECONDS_A_PLACE)

    def unaccounted(self) -> dict[str, Place]:
        """The places, by UID, whose nodes have gone without our seeing it."""
        return {
            uid: place
            for uid, place in self.ledger.places.items()
            if place.vacant_since is None and uid not in self._verdicts and not self._present(uid, place)
        }

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        if new and new.run and new.run.has_place and (uid := new.node.uid) in self.ledger.places:
            self._last_run[uid], self._going_down[uid] = new.run.id, going_down(new.node, new.run)
            self._unused.discard(uid)
            self._fresh.discard(uid)

    def node_deleted(self, uid: str, place: Place | None) -> None:
        """`place` is what becomes of the Node's."""
        if uid in self.ledger.places:
            self._verdicts[uid] = place

    def write_failed(self, uid: str, error: ApiError) -> None:
        """If the API server said no to the only PATCH that could use the place, it can be freed without a barrier."""
        if uid in self._fresh and error.definite:
            self._released.add(uid)
        self._fresh.discard(uid)

    def released(self, uid: str) -> None:
        """A person has ended the node's run."""
        self._released.add(uid)

    def release_vacant(self, name: str) -> str | None:
        """Returns the id of the run that terminated or lost a node of this name, if that still has a place."""
        for uid, stored in self.ledger.places.items():
            place = self._verdicts.get(uid, stored)
            if place and place.node == name and place.vacant_since is not None and uid not in self._released:
                self._released.add(uid)
                return place.run
        return None

    def note_interruption(self, batch: str, gang: Gang) -> None:
        if batch in self.ledger.batches and not progress.has_noted(self.batches()[batch], gang):
            self._interrupted.setdefault(batch, []).append(gang)

    def batches(self) -> dict[str, Progress]:
        """With the interruptions that are yet to be written."""
        known = self.ledger.batches
        return known | {
            id_: progress.interrupted(known[id_], new) for id_, new in self._interrupted.items() if id_ in known
        }

    def take_lost(self) -> dict[str, Place]:
        """The places, by UID, that have become lost since the last call."""
        lost = {uid: place for uid, place in self.ledger.places.items() if place.lost}
        new, self._told_lost = {uid: lost[uid] for uid in lost.keys() - self._told_lost}, set(lost)
        return new

    def take_barriers(self) -> set[str]:
        """The nodes to write before their unused places can be taken back."""
        names, self._need_barrier = self._need_barrier, set()
        return names

    def set_pause(self, text: str | None, command_id: str, at: float) -> bool:
        """Returns whether the ledger has it. Raises RefusedError for a `resume` from before the pause: a replay."""
        last_at, last_id = self.ledger.pause_changed
        if self.problem or command_id == last_id:
            return not self.problem
        if text is None and self.ledger.paused and at < past(last_at, shared_clock.now()):
            raise RefusedError(f"the engine was {self.ledger.paused}, which is after this resume")
        return self.writer.write(self.ledger.model_copy(update={"paused": text, "pause_changed": (at, command_id)}))

    def would_admit(self, waiting: Mapping[str, tuple[Node, Run]], fleet_state: FleetState) -> Admission:
        return limits.admit(waiting.values(), self.ledger, fleet_state)

    def admit(self, waiting: Mapping[str, tuple[Node, Run]], fleet_state: FleetState) -> Admission:
        """One write frees and reserves. If it fails, nothing is admitted, but faulty nodes are still quarantined."""
        self._looked_at, self._saw = time.monotonic(), self.version
        if not self.problem:
            freed = self._freed()
            result = limits.admit(waiting.values(), freed, replace(fleet_state, leader=self._leader))
            reserved = result.places.keys() - freed.places.keys()
            self._unused |= reserved
            if self.writer.write(freed.model_copy(update={"places": result.places, "batches": self._live(result)})):
                self._saw, self._interrupted = self.version, {}
                self._fresh = (self._fresh - {waiting[name][0].uid for name in result.admitted}) | reserved
                self._forget_all_but(result.places.keys() - reserved, reserved)
                return result
        result = limits.admit(waiting.values(), self.ledger, replace(fleet_state, ledger_problem=self.problem))
        if not self.writer.known:  # there may be a pause
            result.quarantine = []
        return result

    def _live(self, result: Admission) -> dict[str, Progress]:
        """The batches that are over go with the next write that is needed anyway."""
        if result.places == self.ledger.places:
            return result.batches
        placed = {place.batch for place in (*self.ledger.places.values(), *result.places.values())}
        return {id_: one for id_, one in result.batches.items() if id_ in placed or id_ in self._cache.batches}

    def _forget_all_but(self, kept: set[str], reserved: set[str]) -> None:
        self._unused &= kept | reserved
        self._fresh &= self._unused
        self._last_run = {uid: run_id for uid, run_id in self._last_run.items() if uid in kept}
        self._going_down = {uid: self._going_down[uid] for uid in self._last_run}
        self._verdicts.clear()
        self._released.clear()

    def _freed(self) -> Ledger:
        places = {uid: kept for uid, place in self.ledger.places.items() if (kept := self._kept(uid, place))}
        managed = (entry.node for entry in self._cache.entries.values() if entry.managed)
        ready = (node for node in managed if node.ready == "True" and not node.deleting)  # or it would replace itself
        lost = (place.node for uid, place in places.items() if place.lost and self._present(uid, place))
        present = {node.uid for name in lost if not (node := self._cache.entries[name].node).deleting}
        timeout = self._settings.budget.replacement_timeout
        starting = self._starting_canaries(places)
        self._need_barrier |= starting  # or one whose PATCH never lands would hold up its batch
        batches = progress.follow(self.ledger.places, places, self.batches(), self._cache.records, starting)
        batches = {id_: progress.grown(one, self._cache.batches[id_]) for id_, one in batches.items()}
        return replaced(
            self.ledger.model_copy(update={"places": places, "batches": batches}),
            ready,
            timeout,
            shared_clock.now(),
            present,
        )

    def _starting_canaries(self, places: Mapping[str, Place]) -> set[str]:
        """As in 3 above: their Nodes have no later version than the one on which they were admitted."""
        named = {name for batch in self.ledger.batches.values() for name in batch.canaries}
        own = (place for uid, place in places.items() if place.node in named and self._present(uid, place))
        return {place.node for place in own if self._cache.entries[place.node].node.version <= place.node_version}

    def _kept(self, uid: str, place: Place) -> Place | None:
        entry = self._cache.entries[place.node] if self._present(uid, place) else None
        if entry and entry.run and entry.run.has_place:
            now = describe(entry.node, entry.run, self._settings.budget.per_label, place)
            same = all(getattr(place, field) == value for field, value in now.items())
            return place if same else place.model_copy(update=now)
        if uid in self._released:
            return None
        if entry is None:
            return self._verdicts.get(uid, place)
        if entry.error is None and entry.node.version == place.node_version:
            self._need_barrier.add(place.node)  # a frozen leader's PATCH could still start the run
        if entry.error or entry.node.version <= place.node_version:
            return place
        return self._kept_without_run(entry, place.model_copy(update={"run": self._last_run.get(uid, place.run)}))

    def _kept_without_run(self, entry: CachedNode, place: Place) -> Place | None:
        accounted_for = entry.run and (entry.run.id == place.run or entry.run.underlying.state == "parked")
        node, now = entry.node, shared_clock.now()
        if not (place.lost or node.cordoned):
            place = place.model_copy(update={"going_down": self._going_down.get(node.uid)})
        if node.uid in self._unused or accounted_for or not still_out(place, node, entry.memory, now):
            return None
        return place.model_copy(update={"lost": place.lost or now})

    def _present(self, uid: str, place: Place) -> bool:
        entry = self._cache.entries.get(place.node)
        return entry is not None and entry.node.uid == uid
