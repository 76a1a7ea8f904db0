"""Posts the state of the limits, for `status` and the metrics."""

import time
from datetime import UTC

import structlog

from nodemend._records.reports import Fleet
from nodemend._store import status_store
from nodemend._store.connection import Redis
from nodemend.workers.controller.budget import LOOK_SECONDS, BudgetLedger
from nodemend.workers.controller.cache import Cache

log = structlog.get_logger()


class FleetStatus:
    def __init__(self, redis: Redis, cache: Cache, budget: BudgetLedger) -> None:
        self._posted: Fleet | None = None
        self._redis, self._cache, self._budget = redis, cache, budget
        self._breaker_open = False
        self._saw, self._looked_at = budget.version, 0.0

    def forget(self) -> None:
        """Redis may have lost what was posted."""
        self._posted = None

    def post(self) -> None:
        if self._posted and self._saw == self._budget.version and time.monotonic() - self._looked_at < LOOK_SECONDS:
            return
        self._saw, self._looked_at = self._budget.version, time.monotonic()
        fleet_state, ledger = self._cache.fleet_state({}), self._budget.ledger
        budget = fleet_state.settings.budget
        fleet = Fleet(
            managed=fleet_state.managed,
            max_concurrent=fleet_state.capacity,
            places={place.node: fleet_state.state_at(place) for place in ledger.places.values()},
            quarantined=fleet_state.quarantined,
            max_quarantined=fleet_state.allowed(budget.max_quarantined),
            unhealthy=fleet_state.unhealthy,
            max_unhealthy=fleet_state.allowed(budget.max_unhealthy),
            breaker_open=fleet_state.breaker_open,
            paused=ledger.paused,
            window_opens=fleet_state.window_opens and fleet_state.window_opens.astimezone(UTC),
            dry_run=fleet_state.settings.dry_run,
            problem=f"the budget's ledger is out of reach: {self._budget.problem}" if self._budget.problem else None,
        )
        if fleet != self._posted:
            status_store.post_fleet(self._redis, fleet)
            self._posted = fleet
        if fleet.breaker_open != self._breaker_open:
            self._breaker_open = fleet.breaker_open
            said = "the breaker has opened" if fleet.breaker_open else "the breaker has closed"
            log.warning(said, unhealthy=fleet.unhealthy, max_unhealthy=fleet.max_unhealthy)
