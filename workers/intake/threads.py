"""Blocking calls from the event loop, with a deadline that does not rest on the call's own timeouts."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


class Threads:
    def __init__(self, name: str, number: int, seconds: float) -> None:
        self._pool, self._seconds = ThreadPoolExecutor(number, name), seconds
        self._began: dict[int, float] = {}  # by thread

    @property
    def stalled(self) -> bool:
        """Whether a call has outlived its deadline and still runs."""
        return any(time.monotonic() - began > self._seconds for began in self._began.copy().values())

    async def call(self, function: Callable[[], T]) -> T:
        """Raises TimeoutError at the deadline, or at once while stalled. A call that has begun may still finish."""
        if self.stalled:
            raise TimeoutError
        async with asyncio.timeout(self._seconds):
            return await asyncio.get_running_loop().run_in_executor(self._pool, self._timed, function, time.monotonic())

    def _timed(self, function: Callable[[], T], asked: float) -> T:
        self._began[threading.get_ident()] = asked
        try:
            return function()
        finally:
            del self._began[threading.get_ident()]
