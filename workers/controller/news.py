"""Watches and streams have threads of their own. They hand their news to the leader's loop, so no part needs a lock."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from nodemend._decisions.objects import Attachment, DisruptionBudget, Node, Pod
from nodemend._kube.api import Api
from nodemend._kube.cluster import ATTACHMENTS, BUDGETS, NODES, PODS
from nodemend._kube.watch import Watch
from nodemend.workers.controller.view import View
from nodemend.workers.controller.waking import Waking

_Handler = Callable[..., None]


class News:
    def __init__(self, api: Api, watch_period: float) -> None:
        self.over = threading.Event()  # set it to end the threads
        self.unsynced = {NODES, PODS, ATTACHMENTS, BUDGETS}  # the watches that are not in step
        self._api, self._period = api, watch_period
        self._queue: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def later(self, handle: _Handler) -> _Handler:
        """A function that any thread may call, to have `hear` call `handle`."""
        return lambda *news: self._queue.put(partial(handle, *news))

    def hear(self, patience: float) -> None:
        """Handle all that has come, after waiting this long for the first of it."""
        with suppress(queue.Empty):
            self._queue.get(timeout=patience)()
        for _ in range(self._queue.qsize()):
            self._queue.get_nowait()()

    def watch_cluster(self, view: View, waking: Waking) -> None:
        def pod_changed(pod: Pod, gone: bool) -> None:
            if pod.spec.node_name in waking.drains:
                self.later(waking.pod_changed)(pod, gone)

        self._watch(NODES, Node, view.see_all, self.later(view.see))
        self._watch(PODS, Pod, waking.missed_some, pod_changed)
        self._watch(BUDGETS, DisruptionBudget, waking.missed_some, self.later(waking.budget_changed))
        self._watch(ATTACHMENTS, Attachment, waking.attachments_listed, self.later(waking.attachment_changed))

    def _watch(self, path: str, kind: Any, on_list: _Handler, on_event: _Handler) -> None:
        def listed(objects: list[Any], version: int) -> None:
            on_list(objects, version)
            self.unsynced.discard(path)

        broke, changes_only = self.later(partial(self.unsynced.add, path)), path in (PODS, BUDGETS)
        Watch(self._api, path, kind, self.later(listed), on_event, broke, self._period, changes_only).start(self.over)
