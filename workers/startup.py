"""Connecting a controller or worker to its cluster and its Redis."""

import gc
import threading
from dataclasses import dataclass

import structlog

from nodemend._errors import UnavailableError
from nodemend._kube.cluster import Cluster
from nodemend._kube.rate_limiter import RateLimiter
from nodemend._store import connection, discovery, heartbeats, shared_clock
from nodemend._store.connection import Redis
from nodemend.config.settings import Settings
from nodemend.tasks.app import use_redis

log = structlog.get_logger()

_RETRY_SECONDS = 1
_GC_THRESHOLD = 20_000  # objects. At the default of 700, a busy process keeps scanning those of its steps under way


@dataclass(frozen=True)
class Connections:
    cluster: Cluster
    identity: str  # the cluster's
    redis: Redis


def redis_url(settings: Settings, cluster: str | None) -> str:
    return settings.redis_url.get_secret_value() if settings.redis_url else discovery.find(cluster)


def connect(settings: Settings, context: str | None, stop: threading.Event) -> Connections | None:
    """Keeps trying until both answer; None if stopped first. Raises if Redis serves another cluster."""
    cluster, said = Cluster.connect(context), ""
    cluster.api.dry_run, cluster.api.rate_limiter = settings.dry_run, RateLimiter(settings.requests_per_second)
    while not stop.is_set():
        try:
            identity = cluster.identity()
            url = redis_url(settings, identity)
            redis = connection.connect(url)
            with connection.reaching(url):
                heartbeats.stamp(redis, identity)
                shared_clock.follow(redis)
        except UnavailableError as error:
            if str(error) != said:
                said = str(error)
                log.warning(f"{said}; trying again")
            stop.wait(_RETRY_SECONDS)
        else:
            use_redis(url)
            gc.freeze()  # the imports' objects stay for good, so no collection need look at them
            gc.set_threshold(_GC_THRESHOLD)
            return Connections(cluster, identity, redis)
    return None


def cluster_of(context: str | None) -> str | None:
    return Cluster.connect(context).identity() if context else None
