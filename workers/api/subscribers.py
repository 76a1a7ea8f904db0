"""Hands changes from any thread to the open streams. For a slow stream they merge, and so take bounded memory."""

import asyncio
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from nodemend.workers.api.problems import RateLimitedError

T = TypeVar("T")

STREAMS, STREAMS_A_USER = 512, 64
_PILED_UP_AT_MOST = 2000

Texts = dict[Hashable, bytes]  # of one change, as streams have sent it. Each change comes with a new, empty one


@dataclass
class Changes(Generic[T]):
    runs: dict[str, T] = field(default_factory=dict)
    nodes: dict[str, Texts] = field(default_factory=dict)
    fleet: Texts | None = None
    everything: bool = False  # some were missed, so the lists must be read again


class Subscriber(Generic[T]):
    def __init__(self, user: str) -> None:
        self.user = user
        self._changes: Changes[T] = Changes()
        self._arrived = asyncio.Event()

    def add(self, changes: Changes[T]) -> None:
        own = self._changes
        own.runs |= changes.runs
        own.nodes |= changes.nodes
        if changes.fleet is not None:
            own.fleet = changes.fleet
        if own.everything or changes.everything or max(len(own.runs), len(own.nodes)) > _PILED_UP_AT_MOST:
            self._changes = Changes(everything=True)
        self._arrived.set()

    async def take(self, seconds: float) -> Changes[T]:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._arrived.wait()
        self._arrived.clear()
        changes, self._changes = self._changes, Changes()
        return changes


class Subscribers(Generic[T]):
    def __init__(self) -> None:
        self.writing = asyncio.Lock()  # held by the stream that fills in a change's texts
        self._open: set[Subscriber[T]] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def count(self) -> int:
        return len(self._open)

    def tell(self, changes: Changes[T]) -> None:
        if self._open and self._loop:
            with suppress(RuntimeError):  # the loop has ended
                self._loop.call_soon_threadsafe(self._spread, changes)

    @contextmanager
    def subscription(self, user: str) -> Iterator[Subscriber[T]]:
        """On the event loop."""
        if len(self._open) >= STREAMS or Counter(one.user for one in self._open)[user] >= STREAMS_A_USER:
            raise RateLimitedError(f"at most {STREAMS} streams may be open, and {STREAMS_A_USER} of one user's")
        self._loop = asyncio.get_running_loop()
        self._open.add(subscriber := Subscriber[T](user))
        try:
            yield subscriber
        finally:
            self._open.discard(subscriber)

    def _spread(self, changes: Changes[T]) -> None:
        for subscriber in self._open:
            subscriber.add(changes)
