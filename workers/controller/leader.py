"""One term of leadership. The controller's parts, and the order in which one turn of its loop calls them."""

import time
from collections.abc import Callable

import structlog
from kombu.exceptions import KombuError
from redis import RedisError

from nodemend._kube.api import ApiError
from nodemend._kube.cluster import ATTACHMENTS, NODES
from nodemend._kube.ledger import LedgerFile
from nodemend._store import heartbeats, metrics, shared_clock
from nodemend._store.schedule import Report
from nodemend.config.settings import Settings
from nodemend.workers.controller.budget import Places
from nodemend.workers.controller.cache import View
from nodemend.workers.controller.deleted_nodes import Departures
from nodemend.workers.controller.dispatcher import Dispatcher
from nodemend.workers.controller.dry_run import Rehearsal
from nodemend.workers.controller.informers import News
from nodemend.workers.controller.inputs import Inbox
from nodemend.workers.controller.probes import Health
from nodemend.workers.controller.queries import Desk
from nodemend.workers.controller.reconciler import Reconciler
from nodemend.workers.controller.status import Reporter
from nodemend.workers.startup import Connections

log = structlog.get_logger()

_IDLE_SECONDS = 0.25
_BEAT_SECONDS = 0.5
_RESYNC_SECONDS = 300
# A turn costs nearly as much for one piece of news as for ten, so with many runs the loop lets news gather.
_GATHER_SECONDS_A_RUN, _GATHER_SECONDS_AT_MOST = 0.0005, 0.1


class Leader:
    def __init__(self, settings: Settings, connections: Connections, namespace: str, name: str, health: Health) -> None:
        self._settings, self._connections, self._name, self._health = settings, connections, name, health
        api, redis = connections.cluster.api, connections.redis
        self._beat: str | None = None  # None until Redis is known to be in line with the cluster
        self._beat_at = self._resynced_at = 0.0

        self._news, self._inbox, self._view = News(api, 2 * settings.lease), Inbox(redis), View(settings)
        self._places = Places(LedgerFile(api, namespace), self._view, settings, name)
        shared = (settings, connections, self._view, self._inbox, self._places)
        self._reconciler = (Rehearsal if settings.dry_run else Reconciler)(*shared)
        self._desk = Desk(connections, self._view, self._inbox, self._places, self._reconciler, namespace)
        self._dispatcher = Dispatcher(redis, self._view, settings.lease)
        self._reporter = Reporter(*shared)
        self._departures = Departures(connections.cluster, self._view, self._places, self._reporter)

    def lead(self, leading: Callable[[], bool]) -> None:
        news, pause, said = self._news, 0.0, ""
        self._listen()
        try:
            while leading():
                self._health.last_turn, self._health.watching = time.monotonic(), not news.unsynced
                gather = min(len(self._places.ledger.places) * _GATHER_SECONDS_A_RUN, _GATHER_SECONDS_AT_MOST)
                try:
                    news.hear(max(min(pause, _IDLE_SECONDS), 0), gather)
                    pause, said = self._turn() if leading() else 0, ""
                except (RedisError, KombuError, ApiError) as error:
                    if said != (said := str(error)):
                        log.warning("interrupted; will resync", error=said)
                    self._beat, pause = None, _IDLE_SECONDS
        finally:
            news.over.set()
            self._health.last_turn = None
            for part in (self._reconciler, self._reporter, self._desk):
                part.close()

    def _listen(self) -> None:
        news, view = self._news, self._view
        news.watch(NODES, view.see_all, view.see)
        news.watch(ATTACHMENTS, view.attachments.see_all, view.attachments.see)
        self._dispatcher.listen(news)
        self._inbox.start(news.over, news.later(self._reconciler.inputs_came), news.later(self._step_parked))

    def _turn(self) -> float:
        """Returns how long the loop may wait for news."""
        self._keep_beat()
        if self._news.unsynced:
            return _IDLE_SECONDS
        self._catch_up()
        self._desk.serve()
        settled, admission = self._reconciler.turn()
        if admission:
            self._reporter.note_admission(admission)
        self._spread_changes()
        self._dispatcher.follow_up(settled, admission.admitted if admission else ())
        self._reporter.turn(settled, self._reconciler.failing)
        if self._places.trouble or self._settings.dry_run:
            return self._reconciler.pause()
        return min(self._dispatcher.turn(self._places.ledger.places), self._reconciler.pause())

    def _keep_beat(self) -> None:
        now, redis = time.monotonic(), self._connections.redis
        if self._beat is None or now - self._beat_at > _BEAT_SECONDS:
            last, self._beat, self._beat_at = self._beat, f"{self._name} {now}", now
            if heartbeats.lead(redis, self._name, self._beat, self._settings.lease) != last or last is None:
                heartbeats.stamp(redis, self._connections.identity)
                self._resynced_at = 0
            shared_clock.follow(redis)
            self._reporter.beat()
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
        self._departures.find_missed(on_board=resync)

    def _spread_changes(self) -> None:
        for old, new in self._view.take_changes():
            for part in (self._reconciler, self._dispatcher, self._reporter, self._departures):
                part.node_changed(old, new)

    def _step_parked(self, report: Report) -> None:
        self._dispatcher.step_parked(report)
        if self._resynced_at:  # until then the board has not been read, and the run's timeline would start anew
            self._spread_changes()
            self._reporter.step_parked(report)
