"""Connecting a controller or worker to its cluster and its Redis."""

import gc
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from nodemend._errors import NodemendError, UnavailableError
from nodemend._kube.cluster import Cluster
from nodemend._kube.rate_limiter import RateLimiter
from nodemend._store import connection, discovery, heartbeats, shared_clock
from nodemend._store.connection import Redis
from nodemend._store.primary import LOOK_SECONDS, Primary, TooOldError, primary_at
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


def connect(
    settings: Settings, context: str | None, stop: threading.Event, failed: Callable[[Exception], None] = lambda _: None
) -> Connections | None:
    """Keeps trying until both answer; None if stopped first. Raises if Redis is too old, or another cluster's."""
    cluster, said = Cluster.connect(context), ""
    cluster.api.dry_run, cluster.api.rate_limiter = settings.dry_run, RateLimiter(settings.requests_per_second)
    while not stop.is_set():
        try:
            identity = cluster.identity()
            url = redis_url(settings, identity)
            redis = connection.connect(url)
            with connection.reaching(url):
                _require_version(redis, url)
                heartbeats.stamp(redis, identity)
                shared_clock.follow(redis)
        except UnavailableError as error:
            failed(error)
            if str(error) != said:
                said = str(error)
                log.warning(f"{said}; trying again")
            stop.wait(_RETRY_SECONDS)
        else:
            use_redis(url)
            follow_primary(url)
            gc.freeze()  # the imports' objects stay for good, so no collection need look at them
            gc.set_threshold(_GC_THRESHOLD)
            return Connections(cluster, identity, redis)
    return None


def _require_version(redis: Redis, url: str) -> None:
    """Each connection checks it. Waiting would not cure this, as it does Redis's other errors."""
    try:
        redis.time()
    except TooOldError as error:
        raise NodemendError(f"cannot use Redis at {connection.address(url)}: {error}") from None


def follow_primary(url: str) -> None:
    """From a thread, so that a failover also reaches the connections that only wait."""
    primary = primary_at(url)
    primary.followed = True
    threading.Thread(target=_follow, args=(primary,), name="redis-primary", daemon=True).start()


def _follow(primary: Primary) -> None:
    known = primary.server
    while True:
        time.sleep(LOOK_SECONDS)
        primary.look()
        server = primary.server
        if known and server and server != known:
            log.info("Redis has failed over or restarted", primary=server.address)
        known = server


def cluster_of(context: str | None) -> str | None:
    return Cluster.connect(context).identity() if context else None
