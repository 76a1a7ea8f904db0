"""What every long-running process does first."""

import logging
import signal
import sys
import threading
from dataclasses import dataclass

import structlog

from nodemend._errors import UnavailableError
from nodemend._kube.api import Api
from nodemend._kube.cluster import Cluster
from nodemend._store import connection, discovery, presence
from nodemend._store.connection import Redis
from nodemend.config.settings import Settings
from nodemend.tasks.app import use_redis

log = structlog.get_logger()

_RETRY_SECONDS = 1


@dataclass(frozen=True)
class Connections:
    cluster: Cluster
    identity: str  # the cluster's
    redis: Redis


def configure_logging(*, json: bool) -> None:
    stamped: list[structlog.typing.Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    plain = structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback)
    renderer = structlog.processors.JSONRenderer() if json else plain
    structlog.configure([*stamped, renderer], logger_factory=structlog.WriteLoggerFactory(sys.stderr))
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=stamped))
    logging.basicConfig(level=logging.WARNING, handlers=[handler])


def stop_on_signals() -> threading.Event:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: stop.set())
    return stop


def redis_url(settings: Settings, cluster: str | None) -> str:
    return settings.redis_url.get_secret_value() if settings.redis_url else discovery.find(cluster)


def connect(settings: Settings, context: str | None, stop: threading.Event) -> Connections | None:
    """Keeps trying until both answer; None if stopped first. Raises if Redis serves another cluster."""
    cluster, said = Cluster(Api.connect(context)), ""
    while not stop.is_set():
        try:
            identity = cluster.identity()
            url = redis_url(settings, identity)
            redis = connection.connect(url)
            with connection.reaching(url):
                presence.stamp(redis, identity)
        except UnavailableError as error:
            if said != (said := str(error)):
                log.warning(f"{said}; trying again")
            stop.wait(_RETRY_SECONDS)
        else:
            use_redis(url)
            return Connections(cluster, identity, redis)
    return None


def cluster_of(context: str | None) -> str | None:
    return Cluster(Api.connect(context)).identity() if context else None
