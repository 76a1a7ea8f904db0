"""What the probes ask."""

import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from redis import RedisError

from nodemend._kube.api import ApiError
from nodemend._store import connection, shared_clock
from nodemend.workers.startup import Connections

_SLOWEST_TURN = 120  # seconds: several requests may each run into their timeout
_REDIS_SECONDS = 1.5


@dataclass
class Probes:
    lease: float
    connections: Connections | None = None
    api_error: str = "the Lease has not been read yet"
    api_server_away_at: float = 0  # when the API server last gave no answer, by the shared clock
    last_turn: float | None = None  # of the leader's loop; None on a standby
    last_main_loop: float | None = None  # when the main thread, leading or not, last asked whether it leads
    last_election: float | None = None  # when the Lease was last tried for, with or without success
    watching: bool = False

    def __post_init__(self) -> None:
        self._pool, self._lock = ThreadPoolExecutor(1, "readiness"), threading.Lock()
        self._check: Future[None] | None = None

    @property
    def leading(self) -> bool:
        return self.last_turn is not None

    def note(self, error: Exception) -> None:
        if isinstance(error, ApiError) and (error.status == 0 or error.status >= 500):
            self.api_server_away_at = shared_clock.now()

    def not_alive(self) -> str | None:
        """Only what a restart would cure. A thread that crashes ends the process by itself."""
        loops = {
            "the leader's loop": self.last_turn,
            "the main thread": self.last_main_loop,
            "the election": self.last_election,
        }
        for name, last in loops.items():
            if last is not None and time.monotonic() - last > _SLOWEST_TURN + self.lease:
                return f"{name} is stuck"
        return None

    def not_ready(self) -> str | None:
        if self.connections is None:
            return "not connected to the API server and Redis yet"
        if problem := self.not_alive() or self._redis_problem(self.connections):
            return problem
        if self.leading and not self.watching:
            return "the watches are not in step with the cluster"
        return self.api_error or None

    def _redis_problem(self, connections: Connections) -> str | None:
        """Probes share a check that is under way, so that none pile up while Redis hangs."""
        with self._lock:
            if self._check is None or self._check.done():
                self._check = self._pool.submit(connection.require_writable, connections.redis)
            check = self._check
        try:
            check.result(_REDIS_SECONDS)
        except TimeoutError:
            return f"Redis is away: it has not answered in {_REDIS_SECONDS}s"
        except RedisError as error:
            return f"Redis is away, or takes no writes: {error}"
        return None
