"""Controller, worker, API and Flower as children of one command, with a Redis of their own if none is named."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import structlog
from filelock import FileLock, Timeout

from nodemend._decisions.node_records import read_run
from nodemend._decisions.stages.power import owes_on
from nodemend._errors import InvalidInputError, NodemendError, UnavailableError
from nodemend._kube.api import ApiError
from nodemend._kube.cluster import NODES, Cluster
from nodemend._kube.watch import list_page
from nodemend._programs import installer
from nodemend._programs.child import Child, free_port
from nodemend._records.base import UnreadableError
from nodemend._records.keys import STATE_LABEL
from nodemend._records.objects import Node
from nodemend._store import connection, discovery, heartbeats
from nodemend.config.listeners import require_password, require_tls, require_token
from nodemend.config.settings import Settings
from nodemend.workers import signals

log = structlog.get_logger()

_SOCKET_PATH_BYTES = 103
_API = "api"


def run(settings: Settings, context: str | None, flags: Sequence[str], stop: threading.Event) -> None:
    """`flags` are passed on to each part."""
    require_token(settings.http, settings.grpc)
    if settings.flower.enabled:
        require_password(settings.flower)
    if settings.api.enabled:
        require_tls(settings.api)
    cluster = Cluster.connect(context)
    identity = cluster.identity()
    with ExitStack() as stack:
        children: list[Child] = []
        if settings.redis_url:
            url = settings.redis_url.get_secret_value()
        else:
            children.append(stack.enter_context(_embedded_redis(discovery.folder_for(identity))))
            url = discovery.url_of(discovery.folder_for(identity))
        with connection.reaching(url):
            heartbeats.stamp(connection.connect(url), identity)
        if settings.providers:
            stack.callback(_warn_of_machines_left_off, cluster)
        parts = ["worker", "controller"]
        if settings.flower.enabled:
            parts.append("flower")
        if settings.api.enabled:
            parts.append(_API)
        env = os.environ | {"NODEMEND_REDIS_URL": url}
        if "port" not in settings.api.model_fields_set:
            env["NODEMEND_API__PORT"] = str(free_port(settings.api.port))
        for part in parts:
            command = [sys.executable, "-m", "nodemend", part, *flags]
            if part == _API and settings.api.is_local:
                command.append("--sign-in-link")
            children.append(stack.enter_context(Child(part, command, env=env)))
        _supervise(children, stop)


def _supervise(children: Sequence[Child], stop: threading.Event) -> None:
    """A part that was killed, or asks for it, starts again. One that gave up has said why, and would again.

    That ends the others too, unless it is the API, which the engine can do without.
    """
    api_due = None
    while not stop.wait(0.2):
        for child in children:
            if (code := child.exit_code) is None:
                continue
            if code > 0 and child.name == _API:
                if api_due is None:
                    log.error(f"the API exited with status {code}; runs go on, and it is tried again in a minute")
                    api_due = time.monotonic() + 60
                elif time.monotonic() >= api_due:
                    api_due = None
                    child.start()
                continue
            if code > 0 and code != signals.RESTART:
                raise NodemendError(f"{child.name} exited with status {code}, so the other parts are stopped too")
            log.warning(f"{child.name} ended; starting it again")
            child.start()


def _warn_of_machines_left_off(cluster: Cluster) -> None:
    with suppress(ApiError):
        for node in list_page(cluster.api, NODES, Node, labelSelector=f"{STATE_LABEL}=running").items:
            with suppress(UnreadableError):
                if (its_run := read_run(node)) and owes_on(its_run):
                    log.warning(f"{node.name}: its machine may be off, and stays so until the engine runs again")


@contextmanager
def _embedded_redis(folder: Path) -> Iterator[Child]:
    """Only this user can reach its socket, and its data outlasts a restart."""
    socket = folder / discovery.SOCKET
    if len(bytes(socket)) > _SOCKET_PATH_BYTES:
        raise InvalidInputError(f"{socket} is too long for a socket; point XDG_STATE_HOME at a shorter path")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(blocking=False)
    except Timeout:
        raise UnavailableError("`nodemend up` is already running for this cluster") from None
    command: list[str | Path] = [installer.install(installer.REDIS) / "redis-server", "--port", "0", "--dir", folder]
    command += ["--unixsocket", socket, "--unixsocketperm", "600", "--appendonly", "yes", "--save", ""]
    with lock, Child("redis", command, log=folder / "redis.log") as child:
        child.wait_until(connection.connect(discovery.url_of(folder)).ping)
        log.info(f"Redis is at {socket}; the other commands and Client() find it")
        yield child
