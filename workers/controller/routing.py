"""Puts each node that has new inputs into the workqueue, and finds the node that an alert means.

An event for an unknown name may be for a Node that the watch has yet to show. Reading it settles that, but a publisher
can make up names without end. So only a few are read, and the others give the watch a moment instead.
"""

import time
from collections import OrderedDict

from nodemend._text import some
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.throttle import Throttle
from nodemend.workers.controller.workqueue import Priority, Workqueue

_READS_AT_ONCE, _SECONDS_A_READ = 20, 0.2
_WATCH_LAG_SECONDS = 1


class Router:
    def __init__(self, cache: Cache, inputs: Inputs, workqueue: Workqueue) -> None:
        self.to_read: set[str] = set()  # unknown names
        self._cache, self._inputs, self._workqueue = cache, inputs, workqueue
        self._reads = Throttle(_READS_AT_ONCE, _SECONDS_A_READ)
        self._unknown: OrderedDict[str, float] = OrderedDict()  # with when each has waited long enough

    def route(self) -> None:
        now = time.monotonic()
        for name in self._inputs.take_arrivals():
            if name in self._cache.entries or self._inputs.has_requests(name):
                self.mark(name)
            elif self._redirected(name):
                continue
            elif self._inputs.is_urgent(name) and self._reads.allows(""):
                self._reads.spend("")
                self.to_read.add(name)
                self.mark(name)
            else:
                self._unknown.setdefault(name, now + _WATCH_LAG_SECONDS)
        while self._unknown and next(iter(self._unknown.values())) <= now:
            name, _ = self._unknown.popitem(last=False)
            if not self._redirected(name):
                self._workqueue.mark([name], Priority.BULK)

    def mark(self, name: str) -> None:
        priority = Priority.BULK
        if self._inputs.is_urgent(name):
            priority = Priority.URGENT
        elif self._inputs.has_requests(name):
            priority = Priority.BATCH
        self._workqueue.mark([name], priority)

    def why_unknown(self, name: str) -> str:
        if len(fitting := self._cache.hosts().fitting(name)) > 1:
            return f"the name fits several nodes: {some(fitting)}"
        return "no node has this name"

    def _redirected(self, name: str) -> bool:
        """Whether it is left without inputs."""
        if name not in self._cache.entries and len(fitting := self._cache.hosts().fitting(name)) == 1:
            [node] = fitting
            if name not in self._workqueue.busy and self._inputs.move_alerts(name, node):
                self.mark(node)
        return name not in self._inputs.pending
