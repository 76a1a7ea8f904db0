"""The nodes that are to be reconciled, in which order, and when one that has had to wait may be tried again."""

import time
from collections.abc import Collection
from enum import Enum
from itertools import islice

import structlog

from nodemend._kube.api import ApiError, ConflictError
from nodemend.workers.controller.throttle import Throttle

log = structlog.get_logger()

NODES_A_TURN = 64  # so that a storm does not keep the first of its runs waiting for the last
_LARGE, _FEW = 4 * NODES_A_TURN, 12  # a batch with more nodes to write has only so many writes under way
_WRITES_AT_ONCE, _SECONDS_A_WRITE = 10, 2  # to one Node, unless an input asks for them


class Priority(Enum):
    URGENT = "requests, commands, and a few events that report a fault"
    BATCH = "the requests, commands and taints of batches, which can be thousands at once"
    NORMAL = "changes to Nodes, and sweeps over the whole cluster"
    BULK = "floods, recoveries, and events for names that no Node has"


class Workqueue:
    def __init__(self) -> None:
        self.failing: dict[str, ApiError] = {}  # by node: why its last write failed
        self.may_wait: set[str] = set()  # admission must know of every claim, not just those of one turn
        self.busy: set[str] = set()  # a request about the Node is unanswered
        self.writes = Throttle(_WRITES_AT_ONCE, _SECONDS_A_WRITE)
        self._marked: dict[Priority, dict[str, None]] = {priority: {} for priority in Priority}  # ordered sets
        self._retry_at: dict[str, tuple[float, int]] = {}  # when, and the failures so far

    def mark(self, names: Collection[str], priority: Priority = Priority.NORMAL) -> None:
        self._marked[priority] |= dict.fromkeys(names)
        if priority is not Priority.BULK:
            self.may_wait.update(names)

    def next_nodes(self, unanswered: int = 0) -> dict[str, Priority]:
        """Each priority has a share, so that none is starved. `unanswered` is how many writes are under way.

        A large batch has few at once. More would not end it sooner, and a fault's writes would queue behind them.
        """
        found: dict[str, Priority] = {}
        large = len(self._marked[Priority.BATCH]) > _LARGE

        def fill(priority: Priority, up_to: int) -> None:
            names = (name for name in self._marked[priority] if name not in found and self.ready(name))
            found.update(dict.fromkeys(islice(names, max(up_to - len(found), 0)), priority))

        fill(Priority.URGENT, NODES_A_TURN // 2)
        if large:
            fill(Priority.BATCH, len(found) + _FEW - unanswered)
        else:
            fill(Priority.BATCH, max(NODES_A_TURN // 2, len(found) + _FEW))
        fill(Priority.NORMAL, NODES_A_TURN)
        fill(Priority.URGENT, NODES_A_TURN)
        if not large:
            fill(Priority.BATCH, NODES_A_TURN)
        fill(Priority.BULK, 2 * NODES_A_TURN)
        return found

    def retrying(self, name: str) -> bool:
        return name in self._retry_at

    def ready(self, name: str) -> bool:
        if name in self.busy or (name in self._retry_at and self._retry_at[name][0] > time.monotonic()):
            return False
        return self.writes.allows(name) or name in self._marked[Priority.URGENT] or name in self._marked[Priority.BULK]

    def done(self, name: str) -> None:
        for marked in self._marked.values():
            marked.pop(name, None)
        self._retry_at.pop(name, None)
        self.failing.pop(name, None)

    def back_off(self, name: str, error: ApiError) -> None:
        failures = self._retry_at.get(name, (0, 0))[1]
        pause = min(0.2 * 2 ** min(failures, 8), 15)
        if isinstance(error, ConflictError) and failures < 3:
            pause = 0
        self._retry_at[name] = time.monotonic() + pause, failures + 1
        self.mark([name])
        if not isinstance(error, ConflictError):
            if str(error) != str(self.failing.get(name)):
                log.warning("cannot update the Node; trying again", node=name, error=str(error))
            self.failing[name] = error
