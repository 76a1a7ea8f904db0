"""A Celery worker. It keeps no state, so any number can run."""

import logging
import os
import signal
import threading
import warnings
from contextlib import suppress
from typing import Any

import structlog
from celery.exceptions import SecurityWarning
from celery.signals import setup_logging, worker_ready
from kombu.exceptions import KombuError
from redis import RedisError

from nodemend._errors import WrongClusterError
from nodemend._store import heartbeats, metrics, shared_clock
from nodemend.config.settings import Settings
from nodemend.providers._installed import provider_names
from nodemend.tasks import chain, clear_deadlines, probe, runtime  # noqa: F401  (importing them registers their tasks)
from nodemend.tasks.app import QUEUE, app
from nodemend.tasks.flower_events import BatchingConsumer
from nodemend.tasks.heartbeat import heartbeat
from nodemend.workers import signals, startup

log = structlog.get_logger()


def run(settings: Settings, context: str | None, name: str, threads: int) -> None:
    connections = startup.connect(settings, context, signals.stop_event())
    if connections is None:
        return
    runtime.install(runtime.Runtime(connections.cluster, connections.redis, settings.lease))
    provider_names()  # searches every package, which the first signal should not wait for
    setup_logging.connect(lambda **_: None, weak=False)  # keeps Celery from replacing ours
    thread = _Heartbeat(connections, settings.lease, name)
    worker_ready.connect(thread.start)
    logging.getLogger("celery.app.trace").addFilter(_without_traceback_for_redis)
    warnings.simplefilter("ignore", SecurityWarning)  # about root with pickle, and we accept only JSON
    app.set_default()
    app.Worker(
        hostname=f"nodemend@{name}",
        pool="threads",
        consumer_cls=BatchingConsumer,
        concurrency=threads,
        queues=[QUEUE, thread.queue],
        without_gossip=True,
        without_mingle=True,
        quiet=True,
    ).start()
    thread.stop.set()
    with suppress(RedisError):
        heartbeats.retire(connections.redis, name)
    if thread.refusal:
        raise thread.refusal


def _without_traceback_for_redis(record: logging.LogRecord) -> bool:
    """If Redis goes just as Celery sends the next task, the chain is lost, and the run simply comes due again."""
    if record.exc_info and isinstance(record.exc_info[1], KombuError | RedisError):
        record.exc_info = None
    return True


class _Heartbeat:
    """Renews the leases of long steps, and sends the heartbeat that the health check looks for.

    The heartbeat goes through Redis, the consumer and the pool, so it stops when any of them does.
    """

    def __init__(self, connections: startup.Connections, lease: float, name: str) -> None:
        self.queue = f"{QUEUE}.pulse.{name}"
        self.stop = threading.Event()
        self.refusal: WrongClusterError | None = None
        self._connections, self._lease, self._name = connections, lease, name

    def start(self, sender: Any, **_: object) -> None:
        log.info("the worker is ready", name=self._name)
        threading.Thread(target=self._run, args=(sender,), name="heartbeat", daemon=True).start()

    def _run(self, consumer: Any) -> None:
        redis = self._connections.redis
        while not self.stop.is_set():
            try:
                heartbeats.require_cluster(redis, self._connections.identity)
                shared_clock.follow(redis)
                runtime.current().renew_leases()
                runtime.current().call_log.refresh()
                metrics.count_requests(redis, self._connections.cluster.api.take_counts())
                tasks = consumer.task_consumer
                if tasks and tasks.consuming_from(QUEUE) and not redis.llen(self.queue):
                    heartbeat.apply_async((self._name, 2 * self._lease), queue=self.queue)
            except (RedisError, KombuError, OSError) as error:
                log.warning("Redis is away", error=str(error))
            except WrongClusterError as error:
                self.refusal = error
                os.kill(os.getpid(), signal.SIGTERM)
                return
            self.stop.wait(self._lease / 3)
