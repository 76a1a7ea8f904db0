"""Keeps the budget's ledger: reserves a place before a run starts, and frees it once nothing can use it.

The ledger and a Node are two objects, and no write covers both. The budget still holds, even with two leaders:

1. A place is reserved first, by a write that is conditional on the ledger's version. Of two leaders, one loses it.
2. The place names the version of the Node on which admission was decided, and the PATCH that starts the run is
   conditional on that version. Once the Node has changed in any way, that PATCH can no longer land.
3. So a place whose run has not started is freed only when its Node has a later version. Until then a deposed leader,
   frozen between its two writes, could still start the run. If nothing else changes the Node, the leader does: it
   raises the write barrier, a number in the Node's memory that has no other use.

A crash between the two writes thus costs a place for a moment, and never gives one too many.
"""

import time
from collections.abc import Mapping
from dataclasses import replace

import structlog

from nodemend._decisions.admission import limits
from nodemend._decisions.admission.limits import Admission, FleetState, QueueReason
from nodemend._decisions.admission.places import describe, replaced
from nodemend._kube.api import ApiError
from nodemend._kube.ledger import LedgerConfigMap
from nodemend._records.base import UnreadableError
from nodemend._records.ledger import Ledger, Place
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._store import shared_clock
from nodemend._values.codes import Code
from nodemend.config.settings import Settings
from nodemend.workers.controller.cache import Cache

log = structlog.get_logger()

LOOK_SECONDS = 0.5
_LOOK_SECONDS_A_PLACE = 0.01


class BudgetLedger:
    def __init__(self, config_map: LedgerConfigMap, cache: Cache, settings: Settings, leader: str) -> None:
        self.ledger = Ledger()  # as last read or written
        self.problem = "it has not been read yet"
        self._writes = 0
        self._need_barrier: set[str] = set()
        self._config_map, self._cache, self._settings = config_map, cache, settings
        self._leader = leader
        self._looked_at, self._saw = float("-inf"), self.version
        self._fresh: set[str] = set()  # UIDs whose places the last turn created, so that one PATCH alone can use them
        self._void: dict[str, Place] = {}
        self._deleted: dict[str, float | None] = {}  # by UID: when our signal removed the node, if it did

    @property
    def version(self) -> tuple[int, int, str]:
        """Changes when the limits may say something else, time aside."""
        return self._cache.revision, self._writes, self.problem

    def needs_a_look(self, *, waited_for: bool) -> bool:
        """A look costs as much as there are places and queued runs, so places that nobody awaits go in batches."""
        age = time.monotonic() - self._looked_at
        if waited_for:
            return self._saw != self.version or age > LOOK_SECONDS
        return age > max(LOOK_SECONDS, len(self.ledger.places) * _LOOK_SECONDS_A_PLACE)

    def load(self) -> bool:
        """Read the ledger if ours is in doubt, and say so.

        One that was deleted is written again from memory, or else from the records on the Nodes.
        """
        if not self.problem:
            return False
        try:
            self.ledger, self.problem = self._config_map.read() or self.ledger, ""
        except (ApiError, UnreadableError) as error:
            self._fail(error)
        return not self.problem

    def unaccounted(self) -> dict[str, Place]:
        """The places, by UID, whose nodes have gone without our seeing it."""
        return {
            uid: place
            for uid, place in self.ledger.places.items()
            if place.terminated is None and uid not in self._deleted and not self._present(uid, place)
        }

    def node_deleted(self, uid: str, terminated: float | None = None) -> None:
        if uid in self.ledger.places:
            self._deleted[uid] = terminated

    def refused(self, uid: str) -> None:
        """The API server said no to the only PATCH that could use the place, so it can be freed without a barrier."""
        if uid in self._fresh:
            self._void[uid] = self.ledger.places[uid]

    def release_terminated(self, name: str) -> str | None:
        """Returns the id of the run that terminated a node of this name, if that still has a place."""
        for uid, place in self.ledger.places.items():
            if place.node == name and self._deleted.get(uid, place.terminated) is not None:
                self._deleted[uid] = None
                return place.run
        return None

    def take_barriers(self) -> set[str]:
        """The nodes to write before their unused places can be taken back."""
        names, self._need_barrier = self._need_barrier, set()
        return names

    def set_pause(self, text: str | None, command_id: str, at: float) -> bool:
        """Returns whether the ledger has it. A `resume` that is older than the pause, a replay, does not end it."""
        last_at, last_id = self.ledger.pause_changed
        if not self.problem and (command_id == last_id or (text is None and at < last_at)):
            return True
        wanted = self.ledger.model_copy(update={"paused": text, "pause_changed": (at, command_id)})
        return not self.problem and self._write(wanted)

    def would_admit(self, waiting: Mapping[str, tuple[Node, Run]], fleet_state: FleetState) -> Admission:
        return limits.admit(waiting.values(), self.ledger, fleet_state)

    def admit(self, waiting: Mapping[str, tuple[Node, Run]], fleet_state: FleetState) -> Admission:
        """One write frees and reserves. If it fails, nothing is admitted."""
        self._looked_at, self._saw = time.monotonic(), self.version
        if not self.problem:
            freed = self._freed()
            result = limits.admit(waiting.values(), freed, replace(fleet_state, leader=self._leader))
            if self._write(freed.model_copy(update={"places": result.places})):
                self._saw = self.version
                self._fresh = result.places.keys() - freed.places.keys()
                self._deleted.clear()
                self._void.clear()
                return result
        reason = QueueReason(Code.LEDGER_UNAVAILABLE, "ledger", f"the budget's ledger is out of reach: {self.problem}")
        return Admission(self.ledger.places, held=dict.fromkeys(waiting, reason))

    def _freed(self) -> Ledger:
        places = {uid: kept for uid, place in self.ledger.places.items() if (kept := self._kept(uid, place))}
        ready = (entry.node for entry in self._cache.entries.values() if entry.managed and entry.node.ready == "True")
        timeout = self._settings.budget.replacement_timeout
        return replaced(self.ledger.model_copy(update={"places": places}), ready, timeout, shared_clock.now())

    def _kept(self, uid: str, place: Place) -> Place | None:
        if uid in self._deleted:
            terminated = self._deleted[uid]
            return None if terminated is None else place.model_copy(update={"terminated": terminated})
        if not self._present(uid, place):
            return place
        entry = self._cache.entries[place.node]
        if entry.run and entry.run.has_place:
            now = describe(entry.node, entry.run, self._settings.budget.per_label)
            same = all(getattr(place, field) == value for field, value in now.items())
            return place if same else place.model_copy(update=now | {"run": entry.run.id})
        if self._void.get(uid) == place:
            return None
        if entry.error is None and entry.node.version == place.node_version:
            self._need_barrier.add(place.node)  # a frozen leader's PATCH could still start the run
        if entry.error or entry.node.version <= place.node_version:
            return place
        return None

    def _present(self, uid: str, place: Place) -> bool:
        entry = self._cache.entries.get(place.node)
        return entry is not None and entry.node.uid == uid

    def _write(self, wanted: Ledger) -> bool:
        changed = wanted != self.ledger
        try:
            if changed and not self._settings.dry_run:
                self._config_map.write(wanted)
        except ApiError as error:
            self._fail(error)
            return False
        self.ledger, self._writes = wanted, self._writes + changed
        return True

    def _fail(self, error: Exception) -> None:
        problem = str(error)
        if isinstance(error, UnreadableError) and not error.newer:
            problem += "; delete it, and it is rebuilt from the Nodes, "
            problem += "without a pause or the places of terminated nodes"
        if problem != self.problem:
            log.warning("cannot use the ledger", error=problem)
        self.problem = problem
