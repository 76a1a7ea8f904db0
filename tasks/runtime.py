"""What a worker's tasks share: connections, threads for evictions, the steps under way and the results of calls."""

import time
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field

from nodemend._kube.cluster import Cluster
from nodemend._store import schedule
from nodemend._store.connection import Redis
from nodemend.config.settings import Settings
from nodemend.tasks.census import Census
from nodemend.tasks.machines import Machines
from nodemend.tasks.provider_calls import CallLog

_EVICTIONS_AT_ONCE = 1024  # threads start only as needed, and slow evictions must leave some for other nodes
_LONGEST_STEP = 300  # after which a step that hangs, in a provider say, no longer keeps its run from its deadline


@dataclass
class Runtime:
    cluster: Cluster
    redis: Redis
    settings: Settings
    evictors: Executor = field(default_factory=lambda: ThreadPoolExecutor(_EVICTIONS_AT_ONCE))
    _under_way: dict[tuple[str, str], float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.lease = self.settings.lease
        self.machines = Machines(self.settings, self.cluster)
        self.census = Census(self.settings, self.cluster)
        self.call_log = CallLog(self.redis, self.lease)

    @contextmanager
    def renewing(self, node: str, token: str) -> Iterator[None]:
        self._under_way[node, token] = time.monotonic()
        try:
            yield
        finally:
            self._under_way.pop((node, token), None)

    def renew_leases(self) -> None:
        for (node, token), since in self._under_way.copy().items():
            if time.monotonic() - since < _LONGEST_STEP:
                schedule.renew(self.redis, node, token, self.lease)


_installed: list[Runtime] = []


def install(runtime: Runtime) -> None:
    _installed[:] = [runtime]


def current() -> Runtime:
    return _installed[0]
