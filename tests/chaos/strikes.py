"""The faults that a sweep aims at one node's point, while other nodes are under way."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass

from nodemend import RefusedError
from tests.chaos.taps import AFTER, BEFORE, LOST
from tests.harness.waiting import until

LEASE, CALL_TIMEOUT = 1, 2
KINDS = ("write", "event", "last read", "call", "result")


@dataclass(frozen=True)
class Fault:
    name: str
    first: tuple = ()  # what happens before the request reaches its server
    then: tuple = ()  # and what before its reply
    kinds: tuple = KINDS  # of the points at which it can strike

    @property
    def cancels(self):
        return "cancel" in self.first + self.then

    @property
    def freezes(self):
        return "freeze" in self.first + self.then


_HELD = ("write", "last read", "call")  # Redis's tap cannot hold a command back
FAULTS = [
    Fault(BEFORE, first=("kill", "drop")),
    Fault(AFTER, then=("kill", "drop")),
    Fault("cancelled in doubt", first=("cancel", "drop"), kinds=("call",)),
    # A call that is held back past its intent is the exception to promise 10.
    Fault("frozen before", first=("freeze",), kinds=("write", "last read")),
    Fault("frozen after", then=("freeze",), kinds=_HELD),
    Fault(LOST, then=("drop",)),
    Fault("request lost", first=("drop",), kinds=_HELD),
    Fault("cancelled before", first=("cancel",), kinds=_HELD),
    Fault("cancelled after", then=("cancel",), kinds=_HELD),
]


def faults_named(*, short, whole=None):
    """Those of a short sweep, or of a whole one, which by default has all."""
    names = short if os.environ.get("SWEEP_SHORT") else whole
    return [fault for fault in FAULTS if names is None or fault.name in names]


class Strike:
    """A fault, as the taps and the BMCs apply it."""

    def __init__(self, engine, fault):
        self._engine, self._fault, self.name = engine, fault, fault.name

    def before(self, tap, node):
        for act in self._fault.first:
            getattr(self, f"_{act}")(tap, node)

    def after(self, tap, node):
        for act in self._fault.then:
            getattr(self, f"_{act}")(tap, node)

    def _kill(self, tap, _node):
        tap.process.kill()

    def _drop(self, _tap, _node):
        raise ConnectionError

    def _freeze(self, tap, _node):
        """Past its lease and its intent, so that another worker takes the run over."""
        with tap.between_calls(CALL_TIMEOUT):
            tap.process.signal(signal.SIGSTOP)
            over = time.monotonic() + LEASE + CALL_TIMEOUT + 0.5
            until(lambda: time.monotonic() > over)
            tap.process.signal(signal.SIGCONT)

    def _cancel(self, _tap, node):
        with suppress(RefusedError):  # the run has not begun, or has just ended
            self._engine.client.cancel(node)
