"""One term of leadership. The controller's parts, and the order in which one turn of its loop calls them."""

import time
from collections.abc import Callable

import structlog
from kombu.exceptions import KombuError
from redis import RedisError

from nodemend._kube.api import ApiError
from nodemend._kube.cluster import ATTACHMENTS, NODES
from nodemend._kube.ledger import LedgerConfigMap
from nodemend._records.steps import StepReport
from nodemend._store import heartbeats, metrics, shared_clock
from nodemend.config.settings import Settings
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.deleted_nodes import DeletedNodes
from nodemend.workers.controller.dispatcher import Dispatcher
from nodemend.workers.controller.dry_run import DryRunReconciler
from nodemend.workers.controller.informers import Informers
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.probes import Probes
from nodemend.workers.controller.queries import Queries
from nodemend.workers.controller.reconciler import Reconciler
from nodemend.workers.controller.status import StatusReporter
from nodemend.workers.startup import Connections

log = structlog.get_logger()

_IDLE_SECONDS = 0.25
_HEARTBEAT_SECONDS = 0.5
_RESYNC_SECONDS = 300
# A turn costs nearly as much for one change as for ten, so with many runs the loop lets changes gather.
_GATHER_SECONDS_A_RUN, _GATHER_SECONDS_AT_MOST = 0.0005, 0.1


class Leader:
    def __init__(self, settings: Settings, connections: Connections, namespace: str, name: str, probes: Probes) -> None:
        self._settings, self._connections, self._name, self._probes = settings, connections, name, probes
        api, redis = connections.cluster.api, connections.redis
        self._heartbeat: str | None = None  # None until Redis is known to be in line with the cluster
        self._heartbeat_at = self._resynced_at = 0.0

        self._informers, self._inputs, self._cache = Informers(api, 2 * settings.lease), Inputs(redis), Cache(settings)
        self._budget = BudgetLedger(LedgerConfigMap(api, namespace), self._cache, settings, name)
        shared = (settings, connections, self._cache, self._inputs, self._budget)
        reconciler = DryRunReconciler if settings.dry_run else Reconciler
        self._reconciler = reconciler(*shared)
        self._queries = Queries(connections, self._cache, self._inputs, self._budget, self._reconciler, namespace)
        self._dispatcher = Dispatcher(redis, self._cache, settings.lease)
        self._reporter = StatusReporter(*shared)
        self._deleted_nodes = DeletedNodes(connections.cluster, self._cache, self._budget, self._reporter)

    def lead(self, leading: Callable[[], bool]) -> None:
        informers, pause, said = self._informers, 0.0, ""
        self._listen()
        try:
            while leading():
                self._probes.last_turn, self._probes.watching = time.monotonic(), not informers.unsynced
                gather = min(len(self._budget.ledger.places) * _GATHER_SECONDS_A_RUN, _GATHER_SECONDS_AT_MOST)
                try:
                    informers.process(max(min(pause, _IDLE_SECONDS), 0), gather)
                    if leading():
                        pause, said = self._turn(), ""
                except (RedisError, KombuError, ApiError) as error:
                    if str(error) != said:
                        said = str(error)
                        log.warning("interrupted; will resync", error=said)
                    self._heartbeat, pause = None, _IDLE_SECONDS
        finally:
            informers.over.set()
            self._probes.last_turn = None
            for part in (self._reconciler, self._reporter, self._queries):
                part.close()

    def _listen(self) -> None:
        informers, cache = self._informers, self._cache
        informers.watch(NODES, cache.replace_all, cache.update)
        informers.watch(ATTACHMENTS, cache.attachments.replace_all, cache.attachments.update)
        self._dispatcher.listen(informers)
        self._inputs.start(
            informers.over, informers.later(self._reconciler.inputs_came), informers.later(self._step_requeued)
        )

    def _turn(self) -> float:
        """Returns how long the loop may wait for a change."""
        self._send_heartbeat()
        if self._informers.unsynced:
            return _IDLE_SECONDS
        self._catch_up()
        self._queries.serve()
        items, admission = self._reconciler.turn()
        if admission:
            self._reporter.note_admission(admission)
        self._spread_changes()
        self._dispatcher.follow_up(items, admission.admitted if admission else ())
        self._reporter.turn(items, self._reconciler.failing)
        if self._budget.problem or self._settings.dry_run:
            return self._reconciler.idle_seconds()
        return min(self._dispatcher.turn(self._budget.ledger.places), self._reconciler.idle_seconds())

    def _send_heartbeat(self) -> None:
        now, redis = time.monotonic(), self._connections.redis
        if self._heartbeat is None or now - self._heartbeat_at > _HEARTBEAT_SECONDS:
            last, self._heartbeat, self._heartbeat_at = self._heartbeat, f"{self._name} {now}", now
            if heartbeats.lead(redis, self._name, self._heartbeat, self._settings.lease) != last or last is None:
                heartbeats.stamp(redis, self._connections.identity)
                self._resynced_at = 0
            shared_clock.follow(redis)
            self._reporter.tick()
            metrics.count_requests(redis, self._connections.cluster.api.take_counts())

    def _catch_up(self) -> None:
        """A resync brings Redis in line with the cluster: at an election, after any doubt of it, and now and then."""
        self._reconciler.load_ledger()
        in_doubt = not self._resynced_at
        if resync := in_doubt or time.monotonic() - self._resynced_at > _RESYNC_SECONDS:
            for part in (self._reconciler, self._reporter, self._dispatcher):
                part.resync(in_doubt=in_doubt)
            self._resynced_at = time.monotonic()
        self._spread_changes()
        self._deleted_nodes.find_missed(with_statuses=resync)

    def _spread_changes(self) -> None:
        for old, new in self._cache.take_changes():
            for part in (self._reconciler, self._dispatcher, self._reporter, self._deleted_nodes):
                part.node_changed(old, new)

    def _step_requeued(self, report: StepReport) -> None:
        self._dispatcher.step_requeued(report)
        if self._resynced_at:  # until then the status has not been read, and the run's timeline would start anew
            self._spread_changes()
            self._reporter.step_requeued(report)
