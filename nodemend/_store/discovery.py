"""Finding the Redis that `nodemend up` runs for a cluster."""

import socket
from pathlib import Path
from urllib.parse import quote

from platformdirs import user_state_path

from nodemend._errors import InvalidInputError, UnavailableError

SOCKET = "redis.sock"


def folder_for(cluster: str) -> Path:
    return user_state_path("nodemend") / cluster[:13]


def url_of(folder: Path) -> str:
    return f"unix://{quote(str(folder / SOCKET))}"


def listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        try:
            probe.connect(str(path))
        except OSError:
            return False
    return True


def find(cluster: str | None) -> str:
    folders = [folder_for(cluster)] if cluster else list(user_state_path("nodemend").glob("*/"))
    running = [folder for folder in folders if listening(folder / SOCKET)]
    if not running:
        where = "for this cluster " if cluster else ""
        raise UnavailableError(f"no engine is running {where}here; start `nodemend up`, or set NODEMEND_REDIS_URL")
    if len(running) > 1:
        raise InvalidInputError(f"engines for {len(running)} clusters are running here; choose one with --context")
    return url_of(running[0])
