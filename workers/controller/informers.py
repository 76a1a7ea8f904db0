"""Watches and streams have threads that queue what they see for the leader's loop, which takes no lock."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from nodemend._kube.api import Api
from nodemend._kube.cluster import ATTACHMENTS, BUDGETS, NODES, PODS
from nodemend._kube.watch import Watch
from nodemend._records.objects import Attachment, DisruptionBudget, Node, Pod

_Handler = Callable[..., None]
_KINDS = {NODES: Node, PODS: Pod, ATTACHMENTS: Attachment, BUDGETS: DisruptionBudget}


class Informers:
    def __init__(self, api: Api, watch_period: float) -> None:
        self.over = threading.Event()  # set it to end the threads
        self.unsynced = set(_KINDS)  # the watches that are not in step
        self._api, self._period = api, watch_period
        self._queue: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def later(self, handle: _Handler) -> _Handler:
        """A function that any thread may call, to have `process` call `handle`."""
        return lambda *seen: self._queue.put(partial(handle, *seen))

    def process(self, patience: float, gather: float = 0) -> None:
        """Handle all that has come, after waiting `patience` for the first of it, and `gather` of that in any case."""
        if gather := min(gather, patience):
            time.sleep(gather)
        with suppress(queue.Empty):
            self._queue.get(timeout=patience - gather)()
        for _ in range(self._queue.qsize()):
            self._queue.get_nowait()()

    def watch(
        self, path: str, on_list: _Handler, on_event: _Handler, only: Callable[[Any], bool] = lambda _: True
    ) -> None:
        """`only` runs on the watch's thread. Pods and budgets are too many to keep, so they are not listed."""

        def listed(objects: list[Any], version: int) -> None:
            on_list(objects, version)
            self.unsynced.discard(path)

        def changed(found: Any, gone: bool) -> None:
            if only(found):
                self._queue.put(partial(on_event, found, gone))

        broke, changes_only = self.later(partial(self.unsynced.add, path)), path in (PODS, BUDGETS)
        watch = Watch[Any](
            self._api, path, _KINDS[path], self.later(listed), changed, broke, self._period, changes_only
        )
        watch.start(self.over)
