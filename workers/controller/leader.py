"""One term of leadership. The controller's parts, and the order in which one turn of its loop calls them."""

import time
from collections.abc import Callable

import structlog
from kombu.exceptions import KombuError
from redis import RedisError

from nodemend._decisions.admission.limits import Admission
from nodemend._kube.api import ApiError
from nodemend._kube.cluster import ATTACHMENTS, NODES, PODS
from nodemend._kube.ledger import LedgerConfigMap
from nodemend._records.steps import StepReport
from nodemend._store import capacity, connection, heartbeats, metrics, schedule, shared_clock
from nodemend._values import phrases
from nodemend._values.durations import format_duration
from nodemend.config.settings import Settings
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.decider import WorkItem
from nodemend.workers.controller.deleted_nodes import DeletedNodes
from nodemend.workers.controller.dispatcher import Dispatcher
from nodemend.workers.controller.dry_run import DryRunReconciler
from nodemend.workers.controller.informers import Informers
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.ledger_writer import LedgerWriter
from nodemend.workers.controller.probes import Probes
from nodemend.workers.controller.queries import Queries
from nodemend.workers.controller.reconciler import Reconciler
from nodemend.workers.controller.roll_status import RollStatus
from nodemend.workers.controller.status import StatusReporter
from nodemend.workers.controller.stray_jobs import StrayJobs
from nodemend.workers.startup import Connections

log = structlog.get_logger()

_IDLE_SECONDS = 0.25
_HEARTBEAT_SECONDS = 0.5
_RESYNC_SECONDS = 300
_FAILURE_SECONDS = 0.1  # after a turn that failed, however many changes wait
_FULL_SECONDS = 1
_JUMP_SECONDS = 5
_SKEW_SECONDS = 30
# A turn costs nearly as much for one change as for ten, so with many runs the loop lets changes gather.
_GATHER_SECONDS_A_RUN, _GATHER_SECONDS_AT_MOST = 0.0005, 0.1


class Leader:
    def __init__(self, settings: Settings, connections: Connections, namespace: str, name: str, probes: Probes) -> None:
        self._settings, self._connections, self._name, self._probes = settings, connections, name, probes
        api, redis = connections.cluster.api, connections.redis
        self._heartbeat: str | None = None  # None until Redis is known to be in line with the cluster
        self._heartbeat_at = self._resynced_at = 0.0
        self._server = connection.server(redis)

        self._informers, self._inputs, self._cache = Informers(api, 2 * settings.lease), Inputs(redis), Cache(settings)
        self._full_until = 0.0  # Redis is taken to be full until then
        self._failed_on: dict[str, str] = {}  # by node: the error with which a part last met its change
        wake = self._informers.wake
        writer = LedgerWriter(LedgerConfigMap(api, namespace), wake, dry_run=settings.dry_run)
        self._budget = BudgetLedger(writer, self._cache, settings, name)
        shared = (settings, connections, self._cache, self._inputs, self._budget)
        reconciler = DryRunReconciler if settings.dry_run else Reconciler
        self._reconciler = reconciler(*shared, wake)
        self._queries = Queries(connections, self._cache, self._inputs, self._budget, self._reconciler, namespace, wake)
        self._dispatcher = Dispatcher(redis, self._cache, settings.lease, probes)
        self._rolls = RollStatus(self._cache, self._budget, self._reconciler.rolls, self._reconciler.taints)
        self._reporter = StatusReporter(*shared, self._set_aside, self._rolls)
        self._deleted_nodes = DeletedNodes(settings, connections, self._cache, self._budget, self._reporter)
        self._stray_jobs = StrayJobs(settings, connections.cluster, self._cache, wake)

    def lead(self, leading: Callable[[], bool]) -> None:
        informers, pause, said = self._informers, 0.0, ""
        self._listen()
        try:
            self._probes.last_turn = time.monotonic()
            while leading():
                self._probes.watching = not informers.unsynced
                gather = min(len(self._budget.ledger.places) * _GATHER_SECONDS_A_RUN, _GATHER_SECONDS_AT_MOST)
                try:
                    informers.process(max(min(pause, _IDLE_SECONDS), 0), gather)
                    if time.monotonic() < self._full_until and leading():
                        pause = self._make_room()
                    elif leading():
                        pause, said = self._turn(), ""
                    self._probes.last_turn = time.monotonic()
                except Exception as error:
                    said, pause = self._interrupted(error, said), _IDLE_SECONDS
        finally:
            informers.over.set()
            self._probes.last_turn = None
            for part in (self._reconciler, self._reporter, self._queries, self._stray_jobs, self._budget.writer):
                part.close()

    def _interrupted(self, error: Exception, said: str) -> str:
        """An error that nothing expects is no turn, so if it keeps coming the liveness probe fails."""
        expected = isinstance(error, RedisError | KombuError | ApiError)
        if str(error) != said:
            log.warning("interrupted; will resync", error=str(error), exc_info=not expected)
        if expected:
            self._probes.last_turn = time.monotonic()
        if capacity.is_full(error):
            self._full_until = time.monotonic() + _FULL_SECONDS
        else:
            self._informers.over.wait(_FAILURE_SECONDS)
        self._heartbeat = None
        return str(error)

    def _listen(self) -> None:
        informers, cache = self._informers, self._cache
        informers.watch(NODES, cache.replace_all, cache.update)
        informers.watch(ATTACHMENTS, cache.attachments.replace_all, cache.attachments.update)
        self._dispatcher.listen(informers, self._settings.gang_keys)
        self._stray_jobs.listen(informers)
        self._inputs.start(informers.over, informers.later(self._inputs.take), informers.later(self._step_requeued))

    def _turn(self) -> float:
        """Returns how long the loop may wait for a change."""
        self._send_heartbeat()
        if self._informers.worth_awaiting:
            return _IDLE_SECONDS
        self._catch_up()
        self._start_fences()
        self._queries.serve()
        items, admission = self._reconcile()
        self._start_fences()
        withheld = set() if self._settings.dry_run else self._reconciler.follow_rolls()
        self._dispatcher.follow_up(items, admission.admitted if admission else ())
        self._stray_jobs.turn()
        self._reporter.turn(items, self._reconciler.failing, self._reconciler.queue_reasons)
        if self._settings.dry_run or not self._budget.writer.known:
            return self._reconciler.idle_seconds()
        pause = self._dispatcher.turn(self._budget.ledger.places, withheld)
        return min(pause, self._reconciler.idle_seconds(), self._reporter.idle_seconds())

    def _start_fences(self) -> None:
        if self._budget.writer.known and not self._settings.dry_run:
            self._dispatcher.start_fences(self._budget.ledger.places, self._reconciler.unjudged)

    def _make_room(self) -> float:
        """A turn that only deletes from Redis, which is often full of our own backlog. Nothing else shrinks that."""
        if self._informers.worth_awaiting:
            return _IDLE_SECONDS
        self._catch_up()
        self._reporter.make_room(self._reconcile()[0])
        return self._reconciler.idle_seconds()

    def _reconcile(self) -> tuple[list[WorkItem], Admission | None]:
        self._reconciler.blind, pods = self._informers.blind, self._cache.pods
        pods.in_step, pods.being_listed = PODS not in self._informers.unsynced, self._informers.listing_pods
        items, admission = self._reconciler.turn()
        if admission:
            self._reporter.note_admission(admission)
        self._spread_changes()
        return items, admission

    def _set_aside(self) -> dict[str, str]:
        found = {f"{phrases.WATCH}{path.rpartition('/')[2]}": why for path, why in self._informers.problems.items()}
        if abs(skew := self._reconciler.decider.skew) > _SKEW_SECONDS:
            found[phrases.CLOCK] = (
                f"it is {format_duration(int(abs(skew)))} {'behind' if skew > 0 else 'ahead of'} the API server's"
            )
        for errors in (
            self._cache.unreadable,
            self._reconciler.workqueue.failing,
            self._reconciler.decider.stuck,
            self._failed_on,
        ):
            found |= {phrases.NODE + name: str(error) for name, error in errors.items()}
        return found

    def _send_heartbeat(self) -> None:
        now, redis = time.monotonic(), self._connections.redis
        if self._heartbeat is None or now - self._heartbeat_at > _HEARTBEAT_SECONDS:
            last, self._heartbeat, self._heartbeat_at = self._heartbeat, f"{self._name} {now}", now
            if heartbeats.lead(redis, self._name, self._heartbeat, self._settings.lease) != last or last is None:
                heartbeats.stamp(redis, self._connections.identity)
                self._resynced_at = 0
            if (server := connection.server(redis)) != self._server:  # a failover, which loses the latest steps
                schedule.cap_leases(redis, self._settings.lease / 2)
                self._server, self._resynced_at = server, 0
            if abs(shared_clock.follow(redis)) > _JUMP_SECONDS:
                self._resynced_at = 0
            self._reporter.tick()
            metrics.count_requests(redis, self._connections.cluster.api.take_counts())

    def _catch_up(self) -> None:
        """A resync brings Redis in line with the cluster: at an election, after any doubt of it, and now and then."""
        self._reconciler.load_ledger()
        in_doubt = not self._resynced_at
        if resync := in_doubt or time.monotonic() - self._resynced_at > _RESYNC_SECONDS:
            for part in (self._reconciler, self._reporter, self._dispatcher):
                with capacity.unless_full():
                    part.resync(in_doubt=in_doubt)
            self._resynced_at = time.monotonic()
        self._spread_changes()
        self._deleted_nodes.find_missed(with_statuses=resync)

    def _spread_changes(self) -> None:
        parts = (
            self._reconciler,
            self._budget,
            self._dispatcher,
            self._reporter,
            self._deleted_nodes,
            self._stray_jobs,
        )
        for old, new in self._cache.take_changes():
            entry = new or old
            assert entry is not None
            name = entry.node.name
            said = self._failed_on.pop(name, None)
            for part in parts:
                try:
                    part.node_changed(old, new)
                except Exception as error:  # whatever one Node holds, the others' changes still count
                    if repr(error) != said:
                        log.exception("cannot follow a change to the node", node=name)
                    if new:
                        self._failed_on[name] = repr(error)

    def _step_requeued(self, report: StepReport) -> None:
        self._dispatcher.step_requeued(report)
        self._reconciler.rolls.step_requeued(report)
        if self._resynced_at:  # until then the status has not been read, and the run's timeline would start anew
            self._spread_changes()
            self._reporter.step_requeued(report)
