"""Posts the state of the limits, for `status` and the metrics."""

import time
from datetime import UTC

import structlog

from nodemend._records.reports import Fleet
from nodemend._store import status_store
from nodemend._store.connection import Redis
from nodemend.workers.controller.budget import LOOK_SECONDS, Places
from nodemend.workers.controller.cache import View

log = structlog.get_logger()


class FleetReporter:
    def __init__(self, redis: Redis, view: View, places: Places) -> None:
        self._posted: Fleet | None = None
        self._redis, self._view, self._places = redis, view, places
        self._breaker_open = False
        self._saw, self._looked_at = places.version, 0.0

    def forget(self) -> None:
        """Redis may have lost what was posted."""
        self._posted = None

    def post(self) -> None:
        if self._posted and self._saw == self._places.version and time.monotonic() - self._looked_at < LOOK_SECONDS:
            return
        self._saw, self._looked_at = self._places.version, time.monotonic()
        situation, ledger = self._view.situation({}), self._places.ledger
        budget = situation.settings.budget
        fleet = Fleet(
            managed=situation.managed,
            max_concurrent=situation.capacity,
            places={place.node: situation.state_at(place) for place in ledger.places.values()},
            quarantined=situation.quarantined,
            max_quarantined=situation.allowed(budget.max_quarantined),
            unhealthy=situation.unhealthy,
            max_unhealthy=situation.allowed(budget.max_unhealthy),
            breaker_open=situation.breaker_open,
            paused=ledger.paused,
            window_opens=situation.window_opens and situation.window_opens.astimezone(UTC),
            dry_run=situation.settings.dry_run,
            problem=f"the budget's ledger is out of reach: {self._places.trouble}" if self._places.trouble else None,
        )
        if fleet != self._posted:
            status_store.post_fleet(self._redis, fleet)
            self._posted = fleet
        if fleet.breaker_open != self._breaker_open:
            self._breaker_open = fleet.breaker_open
            said = "the breaker has opened" if fleet.breaker_open else "the breaker has closed"
            log.warning(said, unhealthy=fleet.unhealthy, max_unhealthy=fleet.max_unhealthy)
