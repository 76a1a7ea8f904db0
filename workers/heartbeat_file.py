"""The worker's health as a file, for probes that must not start Python: on a busy node that takes too long."""

import time
from pathlib import Path

import structlog

from nodemend._errors import InvalidInputError

log = structlog.get_logger()


class HeartbeatFile:
    """It holds the Unix time until which the worker counts as consuming."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._write(0)  # an earlier process may have left one
        except OSError as error:
            raise InvalidInputError(f"cannot write --heartbeat-file {path}: {error.strerror}") from None

    def extend(self, seconds: float) -> None:
        try:
            self._write(int(time.time() + seconds))
        except OSError as error:
            log.warning("cannot write the heartbeat file", error=str(error))

    def _write(self, until: int) -> None:
        new = Path(f"{self._path}.new")
        new.write_text(f"{until}\n")
        new.replace(self._path)
