"""The API's parts, once it has reached the cluster and Redis, and the threads that keep them up."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from urllib.parse import quote

import structlog
from msgspec.structs import replace
from redis import RedisError

from nodemend._client.asking import new_id
from nodemend._client.session import RedisBackend
from nodemend._errors import UnavailableError
from nodemend._history.database import Database, UnusableError
from nodemend._kube import permissions, reviews
from nodemend._kube.reviews import Reviews
from nodemend._records.questions import OTHER_POOLS, ApiStatus
from nodemend._store import discovery, history_service, shared_clock
from nodemend.config.pools import DEFAULT
from nodemend.config.settings import Settings
from nodemend.workers import startup
from nodemend.workers.api.answers import Answers
from nodemend.workers.api.auditor import Auditor
from nodemend.workers.api.directory import Directory
from nodemend.workers.api.importer import Importer
from nodemend.workers.api.lemons import LemonKeeper
from nodemend.workers.api.live import Live, Rendered
from nodemend.workers.api.recorder import Recorder
from nodemend.workers.api.sign_in import SignIn
from nodemend.workers.api.subscribers import Changes, Subscribers

log = structlog.get_logger()

_HEARTBEAT_SECONDS, _ALIVE_SECONDS = 1, 6
_PERMISSIONS_SECONDS, _LACKING_SECONDS = 600, 10


class Services:
    def __init__(self, settings: Settings, connections: startup.Connections, stop: threading.Event) -> None:
        self.settings, self.stop = settings, stop
        self.pools = settings.pool_names() or [DEFAULT]
        self.session = RedisBackend(startup.redis_url(settings, connections.identity))
        self.reviews = Reviews(connections.cluster.api)
        self.sign_in = SignIn(discovery.folder_for(connections.identity))
        self.subscribers: Subscribers[Rendered] = Subscribers()
        self.directory = Directory(settings, connections.cluster, self._node_changed)
        self.live, self.auditor = Live(self.session.redis, self.subscribers), Auditor(self.session.redis)
        self.fatal: UnusableError | None = None
        self._connections, self._lacks = connections, tuple[str, ...]()
        self._other_pools, self._replica = False, new_id()
        with suppress(RedisError):
            self._compare_pools()
        self._database = database = Database(_database_url(settings, connections.identity))
        redis, keep = self.session.redis, settings.history.keep
        importer = Importer(redis, self.directory, self.auditor, keep)
        lemons = LemonKeeper(settings, database, self.session, self.auditor, self.directory)
        self._recorder = Recorder(database, redis, connections.identity, keep, importer, self.auditor, lemons.look)
        self.answers = Answers(database, self._recorder, settings.lemons)

    def start(self, address: str) -> None:
        log.info(f"the history is in {self._database.address}")
        self.directory.start(self.stop)
        jobs: dict[str, Callable[[], None]] = {
            "recorder": self._record,
            "live": partial(self.live.follow, self.stop),
            "auditor": partial(self.auditor.send, self.stop),
            "questions": partial(self.answers.serve, self.session.redis, self.stop),
            "heartbeat": partial(self._send_heartbeats, address),
            "permissions": self._check_permissions,
        }
        for name, job in jobs.items():
            threading.Thread(target=job, name=name, daemon=True).start()

    def require_the_leaders_pools(self) -> None:
        """Before a right for one pool counts. With other settings, the API would file a node under the wrong one."""
        if self._other_pools:
            with suppress(RedisError):
                self._compare_pools()
        if self._other_pools:
            raise UnavailableError(f"{OTHER_POOLS}; restart it with the engine's settings")

    @property
    def history_problem(self) -> str:
        """Why it is not being recorded."""
        if self._recorder.problem and not self.directory.listed.is_set():
            return "the history is not recorded until the API can list the Nodes"
        return self._recorder.problem

    def close(self) -> None:
        self.sign_in.withdraw()
        self.auditor.await_sent(2)
        self.reviews.close()
        with suppress(RedisError):
            history_service.retire(self.session.redis, self._replica)

    def _node_changed(self, name: str | None) -> None:
        self.subscribers.tell(Changes(nodes={name: {}}) if name else Changes(everything=True))

    def _compare_pools(self) -> None:
        """While no leader says, the last answer stands."""
        if (leaders := history_service.pools(self.session.redis)) is None:
            return
        differ = leaders != self.settings.pool_selectors()
        if differ and not self._other_pools:
            log.warning(OTHER_POOLS)
        self._other_pools = differ

    def _record(self) -> None:
        """A run that names no pool is filed under its node's, so the Nodes come first."""
        self.directory.listed.wait()
        try:
            self._recorder.run(self.stop)
        except UnusableError as error:
            self.fatal = error
            self.stop.set()

    def _send_heartbeats(self, address: str) -> None:
        redis = self.session.redis
        while not self.stop.is_set():
            last_gap, why = self._recorder.last_gap
            status = ApiStatus(address, self._database.address, self._lacks, self.history_problem, last_gap, why)
            with suppress(RedisError):
                shared_clock.follow(redis)
                self._compare_pools()
                status = replace(status, other_pools=self._other_pools, replica=self._replica)
                history_service.post_status(redis, status, _ALIVE_SECONDS)
            self.stop.wait(_HEARTBEAT_SECONDS)

    def _check_permissions(self) -> None:
        needs = [*reviews.NEEDS, ("get list watch", "nodes", {})]
        while not self.stop.is_set():
            with suppress(UnavailableError):
                self._lacks = tuple(permissions.lacking(self._connections.cluster.api, needs))
            self.stop.wait(_LACKING_SECONDS if self._lacks else _PERMISSIONS_SECONDS)


def _database_url(settings: Settings, cluster: str) -> str:
    if settings.history.url:
        return settings.history.url.get_secret_value()
    return f"sqlite:///{quote(str(discovery.folder_for(cluster) / 'history.db'))}"
