"""Keeps what clients read in Redis up to date, and answers an input only once its status is there."""

import math
import time
from collections.abc import Callable, Mapping
from datetime import UTC
from itertools import islice

import structlog
from msgspec.structs import replace

from nodemend._decisions.admission.fleet_state import QueueReason
from nodemend._decisions.admission.limits import Admission
from nodemend._decisions.node_records import read_gates
from nodemend._kube.api import ApiError
from nodemend._records.keys import FAULTS, GATE_PREFIX
from nodemend._records.reports import Fleet, Pool, Roll
from nodemend._records.status import OpenFault
from nodemend._records.steps import StepReport
from nodemend._store import faults, journal, metrics, shared_clock, status_store
from nodemend._store.connection import Redis
from nodemend._store.set_aside import recent
from nodemend.config.settings import Settings
from nodemend.workers.controller.budget import LOOK_SECONDS, BudgetLedger
from nodemend.workers.controller.cache import Cache, CachedNode
from nodemend.workers.controller.decider import WorkItem
from nodemend.workers.controller.events import EventRecorder
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.node_journal import NodeJournal
from nodemend.workers.controller.notifier import Notifier
from nodemend.workers.controller.replies import Replies
from nodemend.workers.controller.roll_status import RollStatus
from nodemend.workers.controller.run_status import RunStatus
from nodemend.workers.startup import Connections

log = structlog.get_logger()

# A gate's hold is observed from its annotation, not at the write, so that a crash between the two loses nothing.
_HOLD_OBSERVED_WITHIN = 3600
_SET_ASIDE_SHOWN = 50
_SHOWN_A_TURN = 256  # runs whose limit has changed, as thousands do at a pause or after a canary


class StatusReporter:
    def __init__(
        self,
        settings: Settings,
        connections: Connections,
        cache: Cache,
        inputs: Inputs,
        budget: BudgetLedger,
        set_aside: Callable[[], dict[str, str]],
        rolls: RollStatus,
    ) -> None:
        self._redis, self._cache, self._rolls = connections.redis, cache, rolls
        self._notifier = Notifier(settings.notify)
        self.runs, self._faults = RunStatus(self._notifier, cache.will_park), FaultStatus(cache)
        self.recorder = EventRecorder(connections, settings)
        self._replies = Replies(self._redis, cache, inputs, self.runs, self.recorder)
        self._journal = NodeJournal(cache, settings.pool_selectors())
        self._fleet = FleetStatus(self._redis, cache, budget, set_aside, self._notifier)
        self._to_show: dict[str, None] = {}  # an ordered set

    def close(self) -> None:
        self.recorder.close()

    def tick(self) -> None:
        self.recorder.retry_pending()

    def resync(self, *, in_doubt: bool) -> None:
        self.runs.resync(self._redis)
        self._faults.resync(self._redis)
        self._journal.resync(self._redis, in_doubt=in_doubt)
        for entry in self._cache.entries.values():
            self.runs.show(entry)
        if in_doubt:
            self._notifier.resync(self._redis)
            self._replies.forget()
            self._fleet.forget()
        self._rolls.forget()

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        self._faults.node_changed(old, new)
        self._journal.node_changed(old, new)
        if new:
            if new.run and new.run.cancelled and not (old and old.run and old.run.cancelled):
                self.runs.forget_wait(new.node.name)  # which would hide the cancel
            self.recorder.node_changed(old, new)
            self.runs.show(new, first=old is None)

    def step_requeued(self, report: StepReport) -> None:
        self.runs.step_requeued(report)
        self._show(report.node)

    def note_admission(self, admission: Admission) -> None:
        """Call it before the changes that followed, so that a run is never shown as queued without its limit."""
        self._to_show |= dict.fromkeys([*self.runs.held(admission.held), *admission.admitted])

    def idle_seconds(self) -> float:
        return 0 if self._to_show or self._journal.unsent else math.inf

    def turn(self, items: list[WorkItem], failing: Mapping[str, ApiError], held: Mapping[str, QueueReason]) -> None:
        """`failing` has the nodes that could not be written."""
        for name in [*islice(self._to_show, _SHOWN_A_TURN), *self.runs.to_be_parked]:
            self._show(name)
            self._to_show.pop(name, None)
        self._faults.flush(self._redis)
        self._rolls.post(self._redis, held)
        self._fleet.post(self._rolls.under_way)
        self._replies.answer(items)
        self._journal.flush(self._redis)
        for name, error in failing.items():
            self._replies.report_failure(name, error, has_run=self._cache.run(name) is not None)

    def make_room(self, items: list[WorkItem]) -> None:
        """In place of `turn`, while Redis is full."""
        self._replies.make_room(items)
        journal.trim(self._redis)

    def _show(self, name: str) -> None:
        entry = self._cache.entries.get(name)
        if not (entry and entry.run):
            self.runs.to_be_parked.pop(name, None)
        if entry:
            self.runs.show(entry)


class FleetStatus:
    """The state of the limits, for `status` and the metrics."""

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


class FaultStatus:
    """What Nodes record besides runs: their open faults, and how long their gates held them."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._stale: set[str] = set()
        self._gone: set[str] = set()

    def resync(self, redis: Redis) -> None:
        self._stale |= faults.nodes(redis) | self._cache.entries.keys()

    def node_changed(self, old: CachedNode | None, new: CachedNode | None) -> None:
        if new and (_shown_annotations(old) if old else {}) != _shown_annotations(new):
            self._stale.add(new.node.name)
        elif old and new is None:
            self._stale.add(old.node.name)
            self._gone.add(old.node.name)

    def flush(self, redis: Redis) -> None:
        with redis.pipeline(transaction=False) as pipeline:
            for name in self._gone:
                faults.forget(pipeline, name)
            for name in self._stale:
                entry = self._cache.entries.get(name)
                standing = entry.faults if entry else ()
                shown = [OpenFault(f.key, f.what, f.wants, f.since, f.rule, f.dismissed) for f in standing]
                faults.post(pipeline, name, shown)
                if entry:
                    _observe_holds(pipeline, entry)
            pipeline.execute()
        self._stale.clear()
        self._gone.clear()


def _shown_annotations(entry: CachedNode) -> dict[str, str]:
    return {key: text for key, text in entry.node.annotations.items() if key == FAULTS or key.startswith(GATE_PREFIX)}


def _observe_holds(redis: Redis, entry: CachedNode) -> None:
    for name, record in read_gates(entry.node, even_newer=True):
        if (seconds := record.held_for()) is None or not (record.completed_at and record.taint_origin):
            continue
        if shared_clock.now() - record.completed_at.timestamp() < _HOLD_OBSERVED_WITHIN:
            once = f"{entry.node.uid}:{name}"
            metrics.GATE_HOLD.observe(
                redis, seconds, name, record.taint_origin, once=once, within=2 * _HOLD_OBSERVED_WITHIN
            )
