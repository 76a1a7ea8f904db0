"""Runs a fence agent once, bounded in time and output, and leaves none of its processes behind."""

import os
import selectors
import shutil
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nodemend.providers._errors import NotNowError, SetupError

_INPUT_BYTES = 16_000  # fits in a pipe
_OUTPUT_BYTES = 65_536
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Ended:
    code: int | None  # None if its time ran out
    output: str  # the end of its standard output and error


def find_program(name: str, fix: str) -> str:
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    if found is None:
        where = "an executable file" if "/" in name else "on the worker's PATH or in /usr/sbin"
        raise SetupError(f"{name} is not {where}; {fix}")
    return str(Path(found).absolute())


def run(program: str, lines: str, env: Mapping[str, str], folder: Path | None, seconds: float) -> Ended:
    until = time.monotonic() + seconds
    # If the worker is killed or frozen, `timeout` ends the agent, which must not act after its intent has expired.
    command = [find_program("timeout", "install coreutils"), "-s", "KILL", f"{max(seconds, 0.001):.3f}", program]
    try:
        with _filled_pipe(lines.encode()) as stdin:
            process = subprocess.Popen(
                command,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=env,
                cwd=folder,
                start_new_session=True,
            )
    except OSError as error:
        raise NotNowError(f"cannot start {program}: {error.strerror}") from None
    with process:
        try:
            output = _read(process, until)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode == -signal.SIGKILL and time.monotonic() >= until:
        return Ended(None, output)
    return Ended(process.returncode, output)


@contextmanager
def _filled_pipe(data: bytes) -> Iterator[int]:
    """All of the input is there before the agent starts, since one that gets no action reboots."""
    if len(data) > _INPUT_BYTES:
        raise SetupError(f"the agent's options and secrets come to more than {_INPUT_BYTES:,} bytes")
    reading, writing = os.pipe()
    try:
        with os.fdopen(writing, "wb") as stream:
            os.set_blocking(writing, False)
            stream.write(data)
        yield reading
    finally:
        os.close(reading)


def _read(process: subprocess.Popen[bytes], until: float) -> str:
    """Until the agent has ended, though a child of its may keep the pipe open."""
    assert process.stdout
    output, cut = b"", False
    with selectors.DefaultSelector() as selector:
        selector.register(process.stdout, selectors.EVENT_READ)
        while (left := until - time.monotonic()) > 0:
            ended = process.poll() is not None
            if selector.select(0 if ended else min(left, _POLL_SECONDS)):
                chunk = os.read(process.stdout.fileno(), _OUTPUT_BYTES)
                if not chunk:
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(left)
                    break
                cut = cut or len(output) + len(chunk) > _OUTPUT_BYTES
                output = (output + chunk)[-_OUTPUT_BYTES:]
            if ended:
                break
    if cut:  # perhaps in the middle of a secret, which could then not be recognised
        output = output.partition(b"\n")[2]
    return output.decode(errors="replace")
