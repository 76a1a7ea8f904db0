"""Watches and streams have threads that queue what they see for the leader's loop, which takes no lock."""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from nodemend._decisions.rolls.pods import PodSummary
from nodemend._kube.api import Api
from nodemend._kube.cluster import ATTACHMENTS, BUDGETS, NODES, PODS
from nodemend._kube.watch import Watch
from nodemend._records.objects import Attachment, DisruptionBudget, Node, Object, Pod
from nodemend._records.sized_pods import SizedPod
from nodemend.workers.controller.pod_index import PodIndex

_Handler = Callable[..., None]
_KINDS = {NODES: Node, PODS: SizedPod, ATTACHMENTS: Attachment, BUDGETS: DisruptionBudget}


_QUEUED_AT_MOST = 10_000  # after which the threads wait for the loop
_START_SECONDS = 1  # for which a new leader awaits the other watches, once it has the Nodes
_RELIST_SECONDS = 2  # for which it awaits the Nodes after their watch broke
_FRESH_SECONDS = 10
_PODS_SECONDS = 60  # for which planned work awaits the first list of pods
_NOT_BEGUN = "it has not begun yet"


class Informers:
    def __init__(self, api: Api, watch_period: float) -> None:
        self.over = threading.Event()  # set it to end the threads
        self.unsynced = dict.fromkeys(_KINDS, _NOT_BEGUN)  # the watches that are not in step, and why
        self._api, self._period = api, watch_period
        self._queue: queue.Queue[Callable[[], None]] = queue.Queue(_QUEUED_AT_MOST)
        self._quiet: deque[Callable[[], None]] = deque()  # what wakes nobody
        self._first_listed = self._last_listed = self._broke = -math.inf  # of the Nodes
        self._watches: list[Watch[Any]] = []

    @property
    def problems(self) -> dict[str, str]:
        """By path, for people. Unlike `unsynced`, it keeps a watch that fails after each list."""
        return {watch.path: why for watch in self._watches if (why := watch.problem)} | self.unsynced

    @property
    def blind(self) -> bool:
        """Whether the cache may be far behind the Nodes. Lists keep it fresh where only watching fails."""
        return NODES in self.unsynced and time.monotonic() - self._last_listed > _FRESH_SECONDS

    @property
    def worth_awaiting(self) -> bool:
        """Whether watches are about to be in step. If they take longer, the leader goes on without them."""
        now = time.monotonic()
        if self._first_listed == -math.inf or (self.unsynced and now - self._first_listed < _START_SECONDS):
            return True
        return self.blind and now - self._broke < _RELIST_SECONDS

    @property
    def listing_pods(self) -> bool:
        return self.unsynced.get(PODS) == _NOT_BEGUN and time.monotonic() - self._first_listed < _PODS_SECONDS

    def later(self, handle: _Handler) -> _Handler:
        """A function that any thread may call, to have `process` call `handle`."""
        return lambda *seen: self._put(partial(handle, *seen))

    def wake(self) -> None:
        """Ends the wait in `process`."""
        with suppress(queue.Full):
            self._queue.put_nowait(lambda: None)

    def process(self, patience: float, gather: float = 0) -> None:
        """Handle all that has come, after waiting `patience` for the first of it, and `gather` of that in any case."""
        if gather := min(gather, patience):
            time.sleep(gather)
        with suppress(queue.Empty):
            self._queue.get(timeout=patience - gather)()
        for _ in range(self._queue.qsize()):
            self._queue.get_nowait()()
        for _ in range(len(self._quiet)):
            self._quiet.popleft()()

    def _put(self, handle: Callable[[], None]) -> None:
        while not self.over.is_set():
            with suppress(queue.Full):
                self._queue.put(handle, timeout=1)
                return

    def watch(
        self,
        path: str,
        on_list: _Handler,
        on_event: _Handler,
        only: Callable[[Any], bool] = lambda _: True,
        kind: type[Object] | None = None,
    ) -> None:
        """`only` runs on the watch's thread. Budgets are not kept, so they are not listed.

        `kind` is for a watch that a new leader need not await.
        """

        def changed(found: Any, gone: bool) -> None:
            if only(found):
                self._put(partial(on_event, found, gone))

        listed, broke = self.later(partial(self._listed, path, on_list)), self.later(partial(self._broken, path))
        watch = Watch[Any](self._api, path, kind or _KINDS[path], listed, changed, broke, self._period)
        watch.changes_only = path == BUDGETS
        self._start(watch)

    def watch_pods(
        self,
        index: PodIndex,
        summarize: Callable[[SizedPod], PodSummary],
        on_list: _Handler,
        on_event: _Handler,
        only: Callable[[Pod], bool],
    ) -> None:
        """The index gets a summary of each pod. That does not wake the loop, which turns several times a second."""

        def listed(summaries: list[PodSummary], version: int) -> None:
            self._quiet.append(partial(index.replace_all, summaries))
            self._quiet.append(partial(self._listed, PODS, on_list, [], version))
            self.wake()

        def changed(pod: SizedPod, gone: bool) -> None:
            self._quiet.append(partial(index.update, summarize(pod), gone))
            if only(pod):
                self._put(partial(on_event, pod, gone))

        def broke(cause: str) -> None:
            self._quiet.append(partial(self._broken, PODS, cause))
            self.wake()

        self._start(Watch(self._api, PODS, SizedPod, listed, changed, broke, self._period, reduce=summarize))

    def _start(self, watch: Watch[Any]) -> None:
        self._watches.append(watch)
        watch.start(self.over)

    def _listed(self, path: str, on_list: _Handler, objects: list[Any], version: int) -> None:
        on_list(objects, version)
        self.unsynced.pop(path, None)
        if path == NODES:
            self._last_listed = time.monotonic()
            self._first_listed = self._last_listed if self._first_listed == -math.inf else self._first_listed

    def _broken(self, path: str, cause: str) -> None:
        if path == NODES and path not in self.unsynced:
            self._broke = time.monotonic()
        self.unsynced[path] = cause
