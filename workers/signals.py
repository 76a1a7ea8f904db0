"""What stops a process."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

RESTART = os.EX_TEMPFAIL  # the exit status of a process whose trouble a restart would cure


def stop_event() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    return stop


@contextmanager
def stop_if_a_thread_crashes(stop: threading.Event) -> Iterator[None]:
    """A process that has lost a thread would pass its health checks and do nothing. This one ends with the error."""
    crashes: list[BaseException | None] = []

    def crashed(crash: threading.ExceptHookArgs) -> None:
        crashes.append(crash.exc_value)
        stop.set()

    before, threading.excepthook = threading.excepthook, crashed
    try:
        yield
    finally:
        threading.excepthook = before
    if crashes:
        raise RuntimeError("a thread crashed") from crashes[0]
