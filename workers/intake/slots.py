"""Limits on how many requests do something at once, and who goes next."""

import asyncio
import time
from bisect import insort_left
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from nodemend.workers.intake.refusals import BusyError

T = TypeVar("T")
Rank = tuple[float, ...]  # the lowest goes first

_RECEIVE_SECONDS = 60
_USAGE_SECONDS = 10


@dataclass(eq=False)
class _Waiter:
    rank: Rank
    weight: int
    admitted: asyncio.Future[bool]


class Slots:
    """A semaphore whose queue is ranked, and bounded by `capacity`, the sum of its weights, and by `patience`.

    Of equal ranks the newest goes first: in an overload some are then served at once, rather than all of them late.
    But every second turn is for the one that has waited longest, or a steady stream would starve it in a short queue.
    """

    def __init__(self, number: int, *, capacity: int, patience: float) -> None:
        self._free, self._room, self._patience = number, capacity, patience
        self._waiting: list[_Waiter] = []
        self._by_arrival: dict[_Waiter, None] = {}
        self._oldest_is_next = False

    @property
    def contended(self) -> bool:
        return bool(self._waiting)

    @asynccontextmanager
    async def hold(self, rank: Rank = (), weight: int = 1) -> AsyncIterator[None]:
        if self._free:
            self._free -= 1
        elif not await self._wait(rank, weight):
            raise BusyError
        try:
            yield
        finally:
            self._pass_on()

    async def receive(self, reading: Coroutine[Any, Any, T], grace: float) -> T:
        """Read from the network in a slot. A slow sender keeps it past `grace` seconds only while nobody waits."""
        task, deadline = asyncio.create_task(reading), time.monotonic() + _RECEIVE_SECONDS
        try:
            await asyncio.wait([task], timeout=grace)
            while not task.done():
                if self.contended or time.monotonic() > deadline:
                    raise BusyError("the batch arrived too slowly; try again")
                await asyncio.wait([task], timeout=0.1)
            return task.result()
        finally:
            task.cancel()
            del task  # its error refers to this frame, and the cycle would keep what was read

    async def _wait(self, rank: Rank, weight: int) -> bool:
        waiter = _Waiter(rank, weight, asyncio.get_running_loop().create_future())
        insort_left(self._waiting, waiter, key=lambda one: one.rank)
        self._by_arrival[waiter] = None
        self._room -= weight
        while self._room < 0:
            self._answer(self._waiting[-1], admitted=False)
        try:
            await asyncio.wait([waiter.admitted], timeout=self._patience)
        except asyncio.CancelledError:
            if waiter.admitted.done() and waiter.admitted.result():
                self._pass_on()
            raise
        finally:
            if not waiter.admitted.done():
                self._answer(waiter, admitted=False)
        return waiter.admitted.result()

    def _pass_on(self) -> None:
        if self._waiting:
            self._answer(next(iter(self._by_arrival if self._oldest_is_next else self._waiting)), admitted=True)
            self._oldest_is_next = not self._oldest_is_next and self.contended
        else:
            self._free += 1

    def _answer(self, waiter: _Waiter, *, admitted: bool) -> None:
        self._waiting.remove(waiter)
        del self._by_arrival[waiter]
        self._room += waiter.weight
        waiter.admitted.set_result(admitted)


class Usage:
    """Ranks a request by how many its host, and then its connection, have lately made. So a flood queues last."""

    def __init__(self) -> None:
        self._since = time.monotonic()
        self._requests: Counter[str] = Counter()

    def rank(self, peer: str) -> Rank:
        """`peer` ends in `:port`."""
        if time.monotonic() - self._since > _USAGE_SECONDS:
            self._since, self._requests = time.monotonic(), Counter()
        keys = (peer.rpartition(":")[0], peer)
        self._requests.update(keys)
        return tuple(self._requests[key].bit_length() for key in keys)
