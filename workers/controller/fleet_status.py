"""The state of the limits, for `status` and the metrics."""

import time
from collections.abc import Callable
from datetime import UTC
from itertools import islice

import structlog
from msgspec.structs import replace

from nodemend._records.reports import Fleet, Pool, Roll
from nodemend._store import status_store
from nodemend._store.connection import Redis
from nodemend._store.set_aside import recent
from nodemend.workers.controller.budget import LOOK_SECONDS, BudgetLedger
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.notifier import Notifier

log = structlog.get_logger()

_SET_ASIDE_SHOWN = 50


class FleetStatus:
    def __init__(
        self,
        redis: Redis,
        cache: Cache,
        budget: BudgetLedger,
        set_aside: Callable[[], dict[str, str]],
        notifier: Notifier,
    ) -> None:
        self._find_set_aside, self._notifier = set_aside, notifier
        self._set_aside: dict[str, str] = {}
        self._set_aside_at = 0.0
        self._posted: Fleet | None = None
        self._redis, self._cache, self._budget = redis, cache, budget
        self._breaker_open = False
        self._saw, self._looked_at = budget.version, 0.0

    def forget(self) -> None:
        """Redis may have lost what was posted."""
        self._posted = None

    def post(self, rolls: tuple[Roll, ...]) -> None:
        same = self._posted and self._posted.rolls == rolls and self._saw == self._budget.version
        if same and time.monotonic() - self._looked_at < LOOK_SECONDS:
            return
        self._saw, self._looked_at = self._budget.version, time.monotonic()
        if self._looked_at - self._set_aside_at >= LOOK_SECONDS:
            found = self._find_set_aside() | recent(self._redis)
            self._set_aside, self._set_aside_at = dict(islice(found.items(), _SET_ASIDE_SHOWN)), self._looked_at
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
            set_aside=self._set_aside,
            parked=len(self._cache.parked),
            max_parked=fleet_state.max_parked,
            pools=tuple(_in_utc(fleet_state.pool(name, ledger.places.values())) for name in fleet_state.pools),
            rolls=rolls,
        )
        if fleet != self._posted:
            self._store(fleet)
        if fleet.breaker_open != self._breaker_open:
            self._breaker_open = fleet.breaker_open
            said = "the breaker has opened" if fleet.breaker_open else "the breaker has closed"
            log.warning(said, unhealthy=fleet.unhealthy, max_unhealthy=fleet.max_unhealthy)

    def _store(self, fleet: Fleet) -> None:
        previous = self._posted or status_store.fleet(self._redis)
        if previous and not self._budget.writer.known:  # only the ledger has the pause
            fleet = replace(fleet, paused=previous.paused)
        with self._redis.pipeline() as transaction:
            status_store.post_fleet(transaction, fleet)
            self._notifier.queue_for_the_fleet(transaction, previous, fleet)
            transaction.execute()
        self._posted = fleet


def _in_utc(pool: Pool) -> Pool:
    return replace(pool, window_opens=pool.window_opens and pool.window_opens.astimezone(UTC))
