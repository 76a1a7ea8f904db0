"""Keeps the ledger: reserves a place before a run starts, and frees it once nothing can use it."""

import time
from collections.abc import Mapping

import structlog

from nodemend._decisions import admission, ledger
from nodemend._decisions.admission import Admission, Hold
from nodemend._decisions.ledger import Ledger, Place
from nodemend._decisions.objects import Node
from nodemend._decisions.record import Run, UnreadableError
from nodemend._kube.api import ApiError
from nodemend._kube.ledger import LedgerFile
from nodemend.config.settings import Settings
from nodemend.workers.controller.view import View

log = structlog.get_logger()


class Places:
    def __init__(self, file: LedgerFile, view: View, settings: Settings, leader: str) -> None:
        self.ledger = Ledger()  # as last read or written
        self.trouble = "it has not been read yet"
        self.unfenced: set[str] = set()  # nodes to write before their unused places can be taken back
        self._file, self._view, self._settings = file, view, settings
        self._leader = leader
        self._fresh: set[str] = set()  # UIDs whose places the last turn created, so that one PATCH alone can use them
        self._void: dict[str, Place] = {}
        self._departed: dict[str, float | None] = {}  # by UID: when our signal removed the node, if it did

    def load(self) -> bool:
        """Read the ledger if ours is in doubt, and say so.

        One that was deleted is written again from memory, or else from the records on the Nodes.
        """
        if not self.trouble:
            return False
        try:
            self.ledger, self.trouble = self._file.read() or self.ledger, ""
        except (ApiError, UnreadableError) as error:
            self._fail(error)
        return not self.trouble

    def unaccounted(self) -> dict[str, Place]:
        """The places, by UID, whose nodes have gone without our seeing it."""
        return {
            uid: place
            for uid, place in self.ledger.places.items()
            if place.terminated is None and uid not in self._departed and not self._present(uid, place)
        }

    def departed(self, uid: str, terminated: float | None) -> None:
        if uid in self.ledger.places:
            self._departed[uid] = terminated

    def refused(self, uid: str) -> None:
        """The API server said no to the only PATCH that could use the place, so no fence is needed to take it back."""
        if uid in self._fresh:
            self._void[uid] = self.ledger.places[uid]

    def release_terminated(self, name: str) -> str | None:
        """Returns the id of the run that terminated a node of this name, if that still has a place."""
        for uid, place in self.ledger.places.items():
            if place.node == name and place.terminated is not None:
                self._departed[uid] = None
                return place.run
        return None

    def admit(self, waiting: Mapping[str, tuple[Node, Run]]) -> Admission:
        """One write frees and reserves. If it fails, nothing is admitted."""
        if not self.trouble:
            freed = self._freed()
            budget, managed = self._settings.budget, self._view.managed
            result = admission.admit(waiting.values(), freed.places, budget, managed, self._leader, time.time())
            if self._write(freed.model_copy(update={"places": result.places})):
                self._fresh = result.places.keys() - freed.places.keys()
                return result
        hold = Hold("LedgerUnavailable", "ledger", f"the budget's ledger is out of reach: {self.trouble}")
        return Admission(self.ledger.places, held=dict.fromkeys(waiting, hold))

    def _freed(self) -> Ledger:
        places = {uid: kept for uid, place in self.ledger.places.items() if (kept := self._kept(uid, place))}
        ready = (entry.node for entry in self._view.entries.values() if entry.managed and entry.node.ready == "True")
        timeout = self._settings.budget.replacement_timeout
        return ledger.replaced(self.ledger.model_copy(update={"places": places}), ready, timeout, time.time())

    def _kept(self, uid: str, place: Place) -> Place | None:
        if uid in self._departed:
            terminated = self._departed[uid]
            return None if terminated is None else place.model_copy(update={"terminated": terminated})
        if not self._present(uid, place):
            return place
        entry = self._view.entries[place.node]
        if entry.run and entry.run.seated:
            same = place.action == entry.run.action
            return place if same else place.model_copy(update={"action": entry.run.action, "run": entry.run.id})
        if self._void.get(uid) == place:
            return None
        if entry.error is None and entry.node.version == place.node_version:
            self.unfenced.add(place.node)  # a frozen leader's PATCH could still start the run
        return place if entry.error or entry.node.version <= place.node_version else None

    def _present(self, uid: str, place: Place) -> bool:
        entry = self._view.entries.get(place.node)
        return entry is not None and entry.node.uid == uid

    def _write(self, wanted: Ledger) -> bool:
        try:
            if wanted != self.ledger:
                self._file.write(wanted)
        except ApiError as error:
            self._fail(error)
            return False
        self.ledger = wanted
        self._departed.clear()
        self._void.clear()
        return True

    def _fail(self, error: Exception) -> None:
        advice = "; delete it, and it is rebuilt from the Nodes" if isinstance(error, UnreadableError) else ""
        if self.trouble != (trouble := f"{error}{advice}"):
            log.warning("cannot use the ledger", error=trouble)
        self.trouble = trouble
