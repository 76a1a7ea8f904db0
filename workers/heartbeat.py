"""The thread by which a worker shows that it consumes, and ends if it has stopped for good."""

import os
import signal
import threading
from contextlib import suppress
from typing import Any

import structlog
from celery.signals import task_success
from celery.worker import state
from kombu.exceptions import KombuError
from redis import RedisError
from redis.exceptions import OutOfMemoryError

from nodemend._store import connection, heartbeats, metrics, shared_clock
from nodemend.tasks import runtime
from nodemend.tasks.app import QUEUE
from nodemend.tasks.heartbeat import heartbeat
from nodemend.workers import signals
from nodemend.workers.heartbeat_file import HeartbeatFile
from nodemend.workers.startup import Connections

log = structlog.get_logger()

_ROUNDS_A_LEASE = 3
_IDLE_ROUNDS = 15  # without a task, though Redis takes writes
_BUSY_SECONDS = 600  # the same while steps are under way, which may only be slow


class Heartbeat:
    """Renews the leases of long steps, and sends the heartbeat that the health check looks for.

    The heartbeat goes through Redis, the consumer and the pool, so it stops when any of them does.
    """

    def __init__(self, connections: Connections, lease: float, name: str, file: HeartbeatFile | None = None) -> None:
        self.queue = f"{QUEUE}.pulse.{name}"
        self.error: Exception | None = None  # that ended this thread, and with it the worker
        self._connections, self._lease, self._name, self._file = connections, lease, name, file
        self._wake, self._stopped = threading.Event(), False
        self._tasks_seen = self._silent_rounds = 0

    def start(self, consumer: Any) -> None:
        if self._file:
            task_success.connect(self._recorded, sender=heartbeat)
        threading.Thread(target=self._run, args=(consumer,), name="heartbeat", daemon=True).start()

    def worker_ready(self, **_: object) -> None:
        log.info("the worker is ready", name=self._name)
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True

    def _run(self, consumer: Any) -> None:
        said = ""
        while True:
            self._wake.wait(self._lease / _ROUNDS_A_LEASE)
            self._wake.clear()
            if self._stopped:
                return
            try:
                self._round(consumer)
            except (RedisError, KombuError, OSError) as error:
                self._silent_rounds = 0
                if str(error) != said:
                    said = str(error)
                    log.warning("Redis is away", error=said)
            except Exception as error:
                self.error = error
                os.kill(os.getpid(), signal.SIGTERM)
                return
            else:
                if said:
                    said = ""
                    log.info("Redis is back")
                self._end_if_silent()

    def _round(self, consumer: Any) -> None:
        redis = self._connections.redis
        heartbeats.require_cluster(redis, self._connections.identity)
        connection.require_writable(redis)
        shared_clock.follow(redis)
        with suppress(OutOfMemoryError):  # the leader says that Redis is full
            runtime.current().renew_leases()
            runtime.current().call_log.refresh()
            metrics.count_requests(redis, self._connections.cluster.api.take_counts())
        tasks = consumer.task_consumer
        if tasks and tasks.consuming_from(QUEUE) and not redis.llen(self.queue):
            self._send(consumer)

    def _send(self, consumer: Any) -> None:
        """A full Redis takes no message, so then the heartbeat goes only through the consumer's loop."""
        try:
            heartbeat.apply_async((self._name, 2 * self._lease), queue=self.queue)
        except KombuError as error:
            if not isinstance(error.__cause__, OutOfMemoryError):
                raise
            consumer.call_soon(self._heartbeat_without_a_message)

    def _heartbeat_without_a_message(self) -> None:
        self._silent_rounds = 0
        with suppress(RedisError):
            heartbeats.heartbeat(self._connections.redis, self._name, 2 * self._lease)
            self._recorded()

    def _recorded(self, **_: object) -> None:
        if self._file:
            self._file.extend(2 * self._lease)

    def _end_if_silent(self) -> None:
        """It counts rounds, not seconds, so that a process which was frozen gets time to catch up."""
        tasks_seen = state.all_total_count[0]
        if tasks_seen != self._tasks_seen:
            self._tasks_seen, self._silent_rounds = tasks_seen, 0
            return
        self._silent_rounds += 1
        seconds = self._silent_rounds * self._lease / _ROUNDS_A_LEASE
        if self._silent_rounds >= _IDLE_ROUNDS and (not state.active_requests or seconds > _BUSY_SECONDS):
            log.error(f"the worker has taken no task for {seconds:.0f}s, though Redis works; exiting, to be restarted")
            os._exit(signals.RESTART)  # an orderly stop needs the consumer
        if self._silent_rounds == _IDLE_ROUNDS:
            log.warning(f"the worker has taken no task for {seconds:.0f}s", steps_under_way=len(state.active_requests))
