"""One term of leadership. The controller's parts, and the order in which one turn of its loop calls them."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import structlog
from kombu.exceptions import KombuError
from redis import RedisError

from nodemend._decisions.admission import Admission
from nodemend._kube.api import ApiError
from nodemend._kube.ledger import LedgerFile
from nodemend._store import metrics, presence, shared_time
from nodemend._store.schedule import Report
from nodemend.config.settings import Settings
from nodemend.workers.controller.announcing import Announcer
from nodemend.workers.controller.answering import Answerer
from nodemend.workers.controller.departures import Departures
from nodemend.workers.controller.desk import Desk
from nodemend.workers.controller.dispatch import Dispatcher
from nodemend.workers.controller.fleet import FleetReporter
from nodemend.workers.controller.health import Health
from nodemend.workers.controller.inbox import Entries, Inbox
from nodemend.workers.controller.mirroring import Mirror
from nodemend.workers.controller.news import News
from nodemend.workers.controller.places import Places
from nodemend.workers.controller.planner import Planner, Settled
from nodemend.workers.controller.reconciling import Reconciler
from nodemend.workers.controller.rehearsal import Rehearsal
from nodemend.workers.controller.reporting import Reporter
from nodemend.workers.controller.tidying import Tidier
from nodemend.workers.controller.view import View
from nodemend.workers.controller.waking import Waking
from nodemend.workers.controller.worklist import Worklist
from nodemend.workers.startup import Connections

log = structlog.get_logger()

_IDLE_SECONDS = 0.25
_BEAT_SECONDS = 0.5
_RESYNC_SECONDS = 300


class Leader:
    def __init__(self, settings: Settings, connections: Connections, namespace: str, name: str, health: Health) -> None:
        self._settings, self._connections, self._name, self._health = settings, connections, name, health
        cluster, redis = connections.cluster, connections.redis
        self._redis = redis
        self._beat: str | None = None  # None until Redis is known to be in line with the cluster
        self._beat_at = self._resynced_at = 0.0
        self._node_pool, self._event_pool, self._query_pool = (ThreadPoolExecutor(size) for size in (8, 2, 2))

        # What it hears and knows
        self._news = News(cluster.api, 2 * settings.lease)
        self._inbox = Inbox(redis)
        self._view = View(settings)
        self._waking = Waking()
        self._work = Worklist()
        self._places = Places(LedgerFile(cluster.api, namespace), self._view, settings, name)

        # What tells people
        self._reporter = Reporter()
        self._announcer = Announcer(connections, self._event_pool, settings)
        self._answerer = Answerer(redis, self._inbox, self._reporter, self._announcer)
        self._mirror = Mirror(self._view)
        self._fleet = FleetReporter(redis, self._view, self._places)

        # What decides and acts
        self._planner = Planner(settings, redis, self._inbox)
        parts = (cluster, self._view, self._inbox, self._places, self._planner, self._work, self._node_pool)
        self._reconciler = Rehearsal(*parts, redis, self._waking) if settings.dry_run else Reconciler(*parts)
        self._desk = Desk(redis, self._reconciler, self._waking, namespace, self._query_pool)
        self._departures = Departures(cluster, self._view, self._places, self._reporter, self._announcer)
        self._dispatcher = Dispatcher(redis, self._view, self._waking, settings.lease)
        self._tidier = Tidier(redis, settings.lease)

    def lead(self, leading: Callable[[], bool]) -> None:
        news, pause, said = self._news, 0.0, ""
        news.watch_cluster(self._view, self._waking)
        self._inbox.start(news.over, news.later(self._inputs_came), news.later(self._step_parked))
        try:
            while leading():
                self._health.last_turn, self._health.watching = time.monotonic(), not news.unsynced
                try:
                    news.hear(min(pause, _IDLE_SECONDS) if pause >= 0 else _IDLE_SECONDS)
                    pause, said = self._turn() if leading() else 0, ""
                except (RedisError, KombuError, ApiError) as error:
                    if said != (said := str(error)):
                        log.warning("interrupted; will resync", error=said)
                    self._beat, pause = None, _IDLE_SECONDS
        finally:
            news.over.set()
            self._health.last_turn = None
            self._node_pool.shutdown()
            self._event_pool.shutdown()
            self._query_pool.shutdown(wait=False, cancel_futures=True)

    def _turn(self) -> float:
        """Returns how long the loop may wait for news."""
        self._keep_beat()
        if self._news.unsynced:
            return _IDLE_SECONDS
        if self._places.load():
            self._work.mark([name for name, entry in self._view.entries.items() if entry.run])
        if resync := (time.monotonic() - self._resynced_at > _RESYNC_SECONDS or not self._resynced_at):
            self._resync()
        self._spread_changes()
        if resync or self._places.needs_a_look(waited_for=False):
            self._departures.find_missed(on_board=resync)
        self._desk.serve()
        self._report(*self._reconciler.turn())
        pause = _IDLE_SECONDS
        if not (self._places.trouble or self._settings.dry_run):
            pause = self._dispatcher.turn(self._places.ledger.places)
            self._tidier.turn()
        now, rechecks = shared_time.now(), self._planner.recheck_at
        self._work.mark([name for name, at in rechecks.items() if at <= now])
        return 0 if self._work.batch() else min(pause, min(rechecks.values(), default=now + pause) - now)

    def _report(self, settled: list[Settled], admission: Admission | None) -> None:
        newly_held, admitted = (self._reporter.held(admission.held), admission.admitted) if admission else ([], [])
        self._spread_changes()
        self._dispatcher.follow_up(settled, admitted)
        for name in (*newly_held, *admitted):
            self._show(name)
        self._mirror.flush(self._redis)
        self._fleet.post()
        self._answerer.answer(settled)
        for name, error in self._work.failing.items():
            entry = self._view.entries.get(name)
            self._answerer.excuse(name, error, has_run=bool(entry and entry.run))

    def _keep_beat(self) -> None:
        now = time.monotonic()
        if self._beat is None or now - self._beat_at > _BEAT_SECONDS:
            last, self._beat, self._beat_at = self._beat, f"{self._name} {now}", now
            if presence.lead(self._redis, self._name, self._beat, self._settings.lease) != last or last is None:
                presence.stamp(self._redis, self._connections.identity)
                self._resynced_at = 0
            shared_time.follow(self._redis)
            self._announcer.settle()
            metrics.count_requests(self._redis, self._connections.cluster.api.take_counts())

    def _resync(self) -> None:
        """Bring Redis back in line with the cluster: at an election, after any doubt about Redis, and now and then."""
        in_doubt = not self._resynced_at
        self._planner.skew = _skew(self._connections)
        self._reporter.resync(self._redis)
        self._mirror.resync(self._redis)
        self._dispatcher.resync(wake=in_doubt)
        for entry in self._view.entries.values():
            self._reporter.show(entry)
        if in_doubt:
            self._inbox.rewind()
            self._answerer.told.clear()
            self._fleet.posted = None
            self._work.mark(self._view.entries)
        self._resynced_at = time.monotonic()

    def _spread_changes(self) -> None:
        changes, self._view.changes = self._view.changes, []
        for old, new in changes:
            self._mirror.node_changed(old, new)
            self._work.mark([entry.node.name for entry in (old, new) if entry])
            if new:
                self._waking.node_changed(old, new)
                self._announcer.node_changed(old, new)
                self._tidier.node_changed(old, new)
                self._reporter.show(new, first=old is None)
            elif old:
                self._departures.seen(old)
            if old and old.running and not (new and new.running):
                self._dispatcher.stopped.add(old.node.name)

    def _inputs_came(self, entries: Entries) -> None:
        self._work.mark(self._inbox.take(entries), urgent=True)

    def _step_parked(self, report: Report) -> None:
        self._waking.step_parked(report)
        if self._resynced_at:  # until then the board has not been read, and the run's timeline would start anew
            self._spread_changes()
            self._reporter.step_parked(report)
            self._show(report.node)

    def _show(self, name: str) -> None:
        if entry := self._view.entries.get(name):
            self._reporter.show(entry)


def _skew(connections: Connections) -> float:
    """At most how far the API server's clock is ahead of Redis's; 0 if its whole seconds show no difference."""
    before = connections.redis.time()
    at_most = connections.cluster.clock() + 1 - (before[0] + before[1] / 1e6)
    return 0 if 0 <= at_most < 2 else at_most
