"""What the probes ask."""

import time
from dataclasses import dataclass

from redis import RedisError

from nodemend.workers.startup import Connections

_SLOWEST_TURN = 120  # seconds: several requests may each run into their timeout


@dataclass
class Probes:
    lease: float
    connections: Connections | None = None
    api_error: str = "the Lease has not been read yet"
    last_turn: float | None = None  # of the leader's loop; None on a standby
    watching: bool = False

    @property
    def leading(self) -> bool:
        return self.last_turn is not None

    def not_alive(self) -> str | None:
        """Only what a restart would cure."""
        stalled = self.last_turn is not None and time.monotonic() - self.last_turn > _SLOWEST_TURN + self.lease
        return "the leader's loop is stuck" if stalled else None

    def not_ready(self) -> str | None:
        if self.connections is None:
            return "not connected to the API server and Redis yet"
        try:
            self.connections.redis.ping()
        except RedisError as error:
            return f"Redis is away: {error}"
        if self.leading and not self.watching:
            return "the watches are not in step with the cluster"
        return self.api_error or None
