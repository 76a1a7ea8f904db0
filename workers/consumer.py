"""How a worker's consumer gets back to Redis."""

import math
import time
from typing import Any

from celery.worker.state import maybe_shutdown
from kombu.exceptions import KombuError
from redis import RedisError

from nodemend._store import connection
from nodemend.tasks import runtime
from nodemend.workers.prefetch import ElasticConsumer

_RETRY_SECONDS = 1


class ReconnectingConsumer(ElasticConsumer):
    """Tries once a second.

    Celery's own waits grow to 30 s, and it does not wait at all if Redis takes the connection and refuses writes.
    """

    _connected_at = -math.inf

    def connect(self) -> Any:
        time.sleep(max(self._connected_at + _RETRY_SECONDS - time.monotonic(), 0))
        broker = super().connect()
        self._connected_at = time.monotonic()
        return broker

    def ensure_connected(self, conn: Any) -> Any:
        while True:
            maybe_shutdown()
            try:
                connection.require_writable(runtime.current().redis)
                return conn.ensure_connection(max_retries=0)
            except (RedisError, KombuError):  # the heartbeat notices too, and says so
                time.sleep(_RETRY_SECONDS)
