"""The ledger as this leader last read or wrote it. A write that fails or is slow holds up nothing but admission."""

import time
from collections.abc import Callable
from functools import partial

import structlog

from nodemend._kube.api import ApiError, ConflictError
from nodemend._kube.ledger import LedgerConfigMap
from nodemend._records.base import UnreadableError
from nodemend._records.ledger import Ledger
from nodemend.workers.controller.background import Background

log = structlog.get_logger()

_PATIENCE = 1  # seconds
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 5


class LedgerWriter:
    def __init__(self, config_map: LedgerConfigMap, wake: Callable[[], None], *, dry_run: bool) -> None:
        self.ledger = Ledger()
        self.known = False  # whether `ledger` is what the cluster had, at least a while ago
        self.problem = "it has not been read yet"
        self.writes = 0
        self._config_map, self._dry_run = config_map, dry_run
        self._background: Background[None] = Background(wake, _PATIENCE)
        self._reads: Background[Ledger | UnreadableError | None] = Background(wake, _PATIENCE)
        self._wanted = self.ledger
        self._failures, self._retry_at, self._said = 0, 0.0, ""

    def close(self) -> None:
        self._background.close()
        self._reads.close()

    def load(self) -> bool:
        """Read the ledger if ours is in doubt, and say so.

        One that was deleted is written again from memory, or else from the records on the Nodes.
        """
        for _, error in self._background.late():
            return self._settle(error)
        answers = dict(self._reads.late())
        waiting = answers or len(self._reads) or len(self._background) or time.monotonic() < self._retry_at
        if self.problem and not waiting:
            answers = self._reads.send({"": self._read})
        for found in answers.values():
            if isinstance(found, Exception):
                self._fail(found)
            else:
                self.ledger, self.known, self.problem = found or self.ledger, True, ""
        return bool(answers) and not self.problem

    def _read(self) -> Ledger | UnreadableError | None:
        try:
            return self._config_map.read()
        except UnreadableError as error:
            return error

    def write(self, wanted: Ledger) -> bool:
        if wanted == self.ledger:
            return True
        self._wanted = wanted
        if self._dry_run:
            return self._settle(None)
        for error in self._background.send({"": partial(self._config_map.write, wanted)}).values():
            return self._settle(error)
        self.problem = "the API server has not answered a write yet"
        return False

    def _settle(self, error: ApiError | None) -> bool:
        if error:
            self._fail(error)
            return False
        self.ledger, self.problem, self.writes = self._wanted, "", self.writes + 1
        self._failures, self._said = 0, ""
        return True

    def _fail(self, error: Exception) -> None:
        self.problem = str(error)
        if isinstance(error, UnreadableError) and error.newer:
            self.known = False
        elif isinstance(error, UnreadableError):
            self.problem += "; delete it, and it is rebuilt from the Nodes, "
            self.problem += "without a pause or the places of terminated and lost nodes"
        if self.problem != self._said:
            self._said = self.problem
            log.warning("cannot use the ledger", error=self.problem)
        if self._failures or not isinstance(error, ConflictError):
            self._retry_at = time.monotonic() + min(_FIRST_PAUSE * 2 ** min(self._failures, 8), _LONGEST_PAUSE)
        self._failures += 1
