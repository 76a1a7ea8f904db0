"""A child process that does not outlive us."""

import ctypes
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Self

from nodemend._errors import UnavailableError

_PR_SET_PDEATHSIG = 1
_START_SECONDS = 90
_PORTS = range(10_000, 32_768)
_handed_out: deque[int] = deque(maxlen=1000)


def free_port(preferred: int = 0) -> int:
    """Not one that the kernel would pick, since any connection could take that before our program listens on it."""
    unused = (port for port in secrets.SystemRandom().sample(_PORTS, 100) if port not in _handed_out)
    for port in chain([preferred] if preferred else [], unused):
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port))
            _handed_out.append(port)
            return port
    raise UnavailableError("no port on 127.0.0.1 is free")


def _dying_with_us() -> Callable[[], object] | None:
    """Linux kills the child even if we are killed. It ties it to the starting thread, so start from the main one."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off the signals that end us: one that arrives inside Popen would lose the new process's id."""
    caught: list[int] = []
    ending = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in ending}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


class Child:
    """It has a session of its own, so that Ctrl-C reaches only us, and we stop our children in order."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        log: Path | None = None,
        grace: float = 15,
    ) -> None:
        self.name, self.log = name, log
        self._command, self._env, self._grace = command, env, grace
        self.start()

    def start(self) -> None:
        with ExitStack() as if_interrupted:
            with _uninterrupted(), self.log.open("ab") if self.log else nullcontext() as output:
                self.process = subprocess.Popen(
                    self._command,
                    env=self._env,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                    preexec_fn=_dying_with_us(),
                )
                if_interrupted.callback(self.kill)
            if_interrupted.pop_all()

    @property
    def exit_code(self) -> int | None:
        return self.process.poll()

    def wait_until(self, ready: Callable[[], object]) -> None:
        """`ready` may raise for as long as the program is starting."""
        deadline = time.monotonic() + _START_SECONDS
        while self.exit_code is None and time.monotonic() < deadline:
            with suppress(Exception):
                if ready():
                    return
            time.sleep(0.05)
        said = self.log.read_text(errors="replace").splitlines()[-10:] if self.log else []
        raise UnavailableError("\n".join([f"{self.name} did not start", *said]))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        try:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(self._grace)
        finally:
            self.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
