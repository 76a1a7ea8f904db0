"""One look at a run: what a stage may read, and the only way in which it writes."""

import time
from collections.abc import Callable

from nodemend._decisions.node_patch import Change, Unwritten
from nodemend._decisions.stages import drain
from nodemend._decisions.stages.verdicts import Memo, Verdict
from nodemend._kube import events
from nodemend._records import run as record
from nodemend._records.objects import Node, Pod
from nodemend._records.run import Run
from nodemend._store import receipts, shared_clock
from nodemend.tasks.runtime import Runtime

_CONFIRM_EVERY = 0.5  # seconds: a cancel must not go unnoticed through a long row of effects


class MovedOnError(Exception):
    """The Node is no longer the one that this step decided on."""


class Step:
    def __init__(
        self, runtime: Runtime, node: Node, memo: Memo, attached: list[str], begun: Unwritten | None = None
    ) -> None:
        self.cluster = runtime.cluster
        self.evictors = runtime.evictors
        self.memo = memo
        self.attached = attached  # the node's volumes, from the controller's watch
        self.change = Change(node, shared_clock.now(), begun)
        self._redis = runtime.redis
        self._confirmed = float("-inf")

    @property
    def node(self) -> Node:
        return self.change.node

    @property
    def run(self) -> Run:
        return self.change.live

    @property
    def now(self) -> float:
        return self.change.now

    def list_pods(self, *, consistent: bool = False) -> list[Pod]:
        return self.cluster.pods(self.node.name, consistent=consistent or self.run.sent_back)

    def classify(self, pods: list[Pod]) -> drain.Pods:
        return drain.classify(pods, self.node, self.run, self.memo.returns, self.now)

    def check_volumes(self) -> None:
        """In doubt, read the attachments themselves, until the watch has shown them all."""
        if self.memo.volumes_in_doubt:
            watched, self.attached = self.attached, self.cluster.attached(self.node.name)
            self.memo.volumes_in_doubt = not set(self.attached) <= set(watched)

    def confirm(self) -> None:
        """Read the Node before an effect that no condition on the Node can guard, such as an eviction."""
        if time.monotonic() - self._confirmed < _CONFIRM_EVERY:
            return
        self._confirmed = time.monotonic()  # before the read, in which the process may freeze
        old, new = self.node, self.cluster.node(self.node.name)
        if new is None or _essence(new) != _essence(old):
            raise MovedOnError
        self.change = Change(new, self.now)  # nothing is drafted yet; a draft of the old Node would undo what is new

    def commit(self) -> Node:
        """Write the draft, if it differs from the Node, and then its Events."""
        patch = self.change.patch()
        node = self.cluster.patch_node(self.node, patch) if patch else self.node
        self.memo.node_version = node.version
        self.announce()
        return node

    def announce(self) -> None:
        for notice in self.change.notices:
            name = events.event_name(self.node.name, notice)
            if name not in self.memo.announced and events.emit(self.cluster.api, self.node.name, self.node.uid, notice):
                self.memo.announced.add(name)
                if notice in self.change.memory.notices:
                    receipts.leave(self._redis, name)


Work = Callable[[Step], Verdict]


def _essence(node: Node) -> tuple[object, ...]:
    ours = [node.annotations.get(key) for key in record.RECORDS]
    return node.uid, node.cordoned, node.deleting, node.labels, node.status, ours
