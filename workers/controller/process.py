"""The controller's process: serve HTTP, stand for election, and lead while elected."""

import os
import socket
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress

import structlog
from redis import RedisError

from nodemend._kube.api import ApiError
from nodemend._kube.lease import Lease
from nodemend._store import heartbeats
from nodemend.config.settings import Settings
from nodemend.workers import signals, startup
from nodemend.workers.controller import servers
from nodemend.workers.controller.leader import Leader
from nodemend.workers.controller.probes import Probes
from nodemend.workers.intake.intake import Intake
from nodemend.workers.intake.node_tokens import NodeTokens

log = structlog.get_logger()


def run(settings: Settings, context: str | None) -> None:
    sys.setswitchinterval(0.001)  # or, in a flood of events, each of the leader's requests waits 5 ms for the GIL
    stop, probes = signals.stop_event(), Probes(settings.lease)
    intake = Intake(settings.http)
    with signals.stop_if_a_thread_crashes(stop), ExitStack() as stack:
        servers.serve(settings, probes, intake, stack)
        if connections := startup.connect(settings, context, stop, probes.note):
            if settings.http.token:
                intake.node_tokens = stack.enter_context(closing(NodeTokens(context)))
            probes.connections, intake.redis = connections, connections.redis
            _run_for_leader(settings, connections, probes, stop)


def _run_for_leader(
    settings: Settings, connections: startup.Connections, probes: Probes, stop: threading.Event
) -> None:
    api, name = connections.cluster.api, f"{socket.gethostname()}-{os.getpid()}-{os.urandom(2).hex()}"
    namespace = settings.namespace or api.own_namespace
    election = _Election(Lease(api, namespace, name, settings.lease), settings.lease, stop, probes)
    election.start()

    def leading() -> bool:
        probes.last_main_loop = time.monotonic()
        return election.leading()

    try:
        while not stop.is_set():
            election.won.wait(0.1)
            if leading():
                log.info("leading", name=name)
                Leader(settings, connections, namespace, name, probes).lead(leading)
                log.info("no longer leading", name=name)
    finally:
        stop.set()
        with suppress(RedisError):
            heartbeats.step_down(connections.redis, name)
        election.join(settings.lease)
        election.lease.hand_over()


class _Election(threading.Thread):
    """Being the only leader saves work. Safety does not rest on it: every write is conditional."""

    def __init__(self, lease: Lease, seconds: float, stop: threading.Event, probes: Probes) -> None:
        super().__init__(name="election", daemon=True)
        self.lease, self.won = lease, threading.Event()
        self._seconds, self._stopping, self._probes = seconds, stop, probes
        self._until = 0.0

    def leading(self) -> bool:
        if time.monotonic() >= self._until:
            self.won.clear()
        return self.won.is_set() and not self._stopping.is_set()

    def run(self) -> None:
        while not self._stopping.is_set():
            asked, held = time.monotonic(), False
            self._probes.last_election = asked
            try:
                held = self.lease.hold()
                self._until = asked + self._seconds if held else 0
                self._probes.api_error = ""
            except ApiError as error:
                if self._probes.api_error != str(error):
                    log.warning("cannot read or renew the Lease", error=str(error))
                self._probes.api_error = str(error)
                self._probes.note(error)
            if held:
                self.won.set()
                self._stopping.wait(self._seconds / 3)
            else:
                self._stopping.wait(min(self._seconds / 6, 1))
