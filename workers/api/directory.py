"""The cluster's Nodes, from a watch of the API's own: their pools decide who may see and do what."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from nodemend._decisions import node_records, scope
from nodemend._decisions.node_states import gpus_of
from nodemend._errors import UnavailableError
from nodemend._kube.cluster import NODES, Cluster
from nodemend._kube.watch import Watch
from nodemend._records import keys
from nodemend._records.base import UnreadableError
from nodemend._records.objects import Meta, Node
from nodemend._records.run import Run
from nodemend._records.status import Status
from nodemend._values.codes import Code
from nodemend.config.pools import DEFAULT
from nodemend.config.settings import Settings

_READ_AT_MOST = 16  # Nodes, for one request
_FRESH_SECONDS = 10  # after a list, if watching fails
_FIRST_LIST_SECONDS = 5


class Listed(NamedTuple):
    name: str
    uid: str
    labels: dict[str, str]
    pool: str
    exclusion: Code | None  # why it is not managed
    ready: str | None
    cordoned: bool
    deleting: bool
    gpus: int
    system_uuid: str
    record: str  # its run's

    @property
    def managed(self) -> bool:
        return self.exclusion is None

    @property
    def run(self) -> Run | None:
        """None if it cannot be read. The controller then refuses all but `release --force`."""
        with suppress(UnreadableError):
            annotations = {keys.RUN: self.record} if self.record else {}
            return node_records.read_run(Node(metadata=Meta(uid=self.uid, annotations=annotations)))
        return None


class Directory:
    def __init__(self, settings: Settings, cluster: Cluster, changed: Callable[[str | None], None]) -> None:
        """`changed` is told a node's name, or None for all."""
        self.listed = threading.Event()
        self._settings, self._cluster, self._changed = settings, cluster, changed
        self._nodes: dict[str, Listed] = {}
        self._names: list[str] | None = None
        self._lock = threading.Lock()
        self._listed_at, self._broken = -math.inf, "the first list has not come yet"

    def start(self, stop: threading.Event) -> None:
        watch = Watch(self._cluster.api, NODES, Node, self._replace_all, self._update, self._broke, reduce=self._listed)
        watch.start(stop)

    def require_fresh(self) -> None:
        self.listed.wait(_FIRST_LIST_SECONDS)
        if self._broken and time.monotonic() - self._listed_at > _FRESH_SECONDS:
            raise UnavailableError(f"the API cannot watch the Nodes, and so does not know their pools: {self._broken}")

    def get(self, name: str) -> Listed | None:
        return self._nodes.get(name)

    def names(self) -> list[str]:
        """Sorted."""
        with self._lock:
            if self._names is None:
                self._names = sorted(self._nodes)
            return self._names

    def pool(self, name: str) -> str:
        found = self._nodes.get(name)
        return found.pool if found else DEFAULT

    def pool_of(self, status: Status) -> str:
        """A skipped run names none, and nor does a released engine's."""
        return status.pool or self.pool(status.node)

    def current(self, names: Sequence[str]) -> dict[str, Listed | None]:
        """The watch may lag behind what the caller has just done, so a few are read. Of many, the unknown ones are."""
        if len(names) > _READ_AT_MOST:
            self.require_fresh()
        found = {name: self._nodes.get(name) for name in names}
        doubted = [name for name in names if len(names) <= _READ_AT_MOST or not found[name]]
        for name in doubted[:_READ_AT_MOST]:
            node = self._cluster.node(name)
            found[name] = self._listed(node) if node else None
        return found

    def _listed(self, node: Node) -> Listed:
        exclusion = scope.exclusion(node, self._settings)
        return Listed(
            node.name,
            node.uid,
            node.labels,
            self._settings.pool_for(node.labels) or DEFAULT,
            exclusion.code if exclusion else None,
            node.ready,
            node.cordoned,
            node.deleting,
            gpus_of(node),
            node.status.node_info.system_uuid,
            node.annotations.get(keys.RUN, ""),
        )

    def _replace_all(self, nodes: list[Listed], _: int) -> None:
        with self._lock:
            self._nodes, self._names = {node.name: node for node in nodes}, None
        self._listed_at, self._broken = time.monotonic(), ""
        self.listed.set()
        self._changed(None)

    def _update(self, node: Node, gone: bool) -> None:
        new = None if gone else self._listed(node)
        with self._lock:
            old = self._nodes.get(node.name)
            if new:
                self._nodes[node.name] = new
            else:
                self._nodes.pop(node.name, None)
            if not (old and new):
                self._names = None
        if not (old and new and old._replace(record="") == new._replace(record="")):
            self._changed(node.name)

    def _broke(self, cause: str) -> None:
        if not self._broken:
            self._listed_at = time.monotonic()
        self._broken = cause
