"""One look at a run: what a stage may read, and the only way in which it writes."""

import time
from collections.abc import Callable

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import boots
from nodemend._decisions.stages import drain
from nodemend._decisions.stages.machines import Reading
from nodemend._kube import events
from nodemend._records import keys
from nodemend._records.objects import Node, Pod
from nodemend._records.run import Boot, Run
from nodemend._records.steps import VOLUMES_UNKNOWN, CallResult, DeferredPatch, StepCache
from nodemend._store import receipts, shared_clock
from nodemend.tasks.provider_calls import Caller
from nodemend.tasks.runtime import Runtime

_CONFIRM_EVERY = 0.5  # seconds: a cancel must not go unnoticed through a long row of effects
_READING_FRESH_SECONDS = 5


class NodeChangedError(Exception):
    """The Node is no longer the one that this step decided on."""


class Step:
    def __init__(
        self,
        runtime: Runtime,
        node: Node,
        cache: StepCache,
        attached: list[str],
        caller: Caller,
        deferred: DeferredPatch | None = None,
        boot: Boot | None = None,
    ) -> None:
        self.caller = caller
        self.cluster, self.settings = runtime.cluster, runtime.settings
        self.machines = runtime.machines
        self.census = runtime.census
        self.api_server_away_at = 0.0  # as the controller saw it
        self.evictors = runtime.evictors
        self.cache = cache
        self.attached = attached  # the node's volumes, from the controller's watch
        self.patch = NodePatch(node, shared_clock.now(), deferred, boot)
        boots.note(self.patch)
        if (run := self.patch.run) and run.untainted != cache.untainted[0]:
            cache.untainted = run.untainted, self.now
        self._redis = runtime.redis
        self._confirmed = float("-inf")

    @property
    def node(self) -> Node:
        return self.patch.node

    @property
    def run(self) -> Run:
        return self.patch.live

    @property
    def now(self) -> float:
        return self.patch.now

    def list_pods(self, *, consistent: bool = False) -> list[Pod]:
        return self.cluster.pods(self.node.name, consistent=consistent or self.run.sent_back)

    def classify(self, pods: list[Pod]) -> drain.Pods:
        return drain.classify(pods, self.node, self.run, self.cache, self.now)

    def call_result(self) -> CallResult | None:
        return self.caller.collect(self.run, self.cache, self.now)

    def read_machine(self, provider: str, *, for_rivals: bool) -> Reading:
        """A second look after a conflict reads no more, or a slow BMC would never win against a busy kubelet."""
        look = self.caller.looks.get(provider)
        if look is None or (time.monotonic() - look.at > _READING_FRESH_SECONDS and not look.reading.problem):
            as_of = time.monotonic() if for_rivals else None
            look = self.caller.looks[provider] = self.machines.look(provider, self.node, rivals_as_of=as_of)
            self.patch.now = shared_clock.now()
        return look.reading

    def check_volumes(self) -> None:
        """In doubt, read the attachments themselves, until the watch has shown them all."""
        if self.cache.volumes_in_doubt or VOLUMES_UNKNOWN in self.attached:
            watched, self.attached = self.attached, self.cluster.attached(self.node.name)
            self.cache.volumes_in_doubt = not set(self.attached) <= set(watched)

    def confirm(self) -> None:
        """Read the Node before an effect that no condition on the Node can guard, such as an eviction or a call."""
        if time.monotonic() - self._confirmed < _CONFIRM_EVERY:
            return
        self._confirmed = time.monotonic()  # before the read, in which the process may freeze
        old, new = self.node, self.cluster.node(self.node.name)
        if new is None or not alike(old, new):
            raise NodeChangedError
        # The draft is dropped, since one of the old Node would undo what is new. A call's result stays in Redis.
        self.patch = NodePatch(new, self.now, boot=self.patch.boot)

    def commit(self) -> Node:
        """Write the draft, if it differs from the Node, and then its Events."""
        body = self.patch.body(by_worker=True)
        node = self.node
        if body:
            node = self.cluster.patch_node(node, body)
        self.cache.node_version = node.version
        self.write_events()
        return node

    def write_events(self) -> None:
        for event in self.patch.events:
            name = events.event_name(self.node.name, event)
            if name not in self.cache.announced and events.emit(self.cluster.api, self.node.name, self.node.uid, event):
                self.cache.announced.add(name)
                if event in self.patch.memory.events:
                    receipts.leave(self._redis, name)


Observe = Callable[[Step], object]


def alike(old: Node, new: Node) -> bool:
    """Apart from taints, heartbeats and other people's annotations."""
    return _essence(old) == _essence(new)


def _essence(node: Node) -> tuple[object, ...]:
    ours = [node.annotations.get(key) for key in keys.RECORDS]
    return (
        node.uid,
        node.spec.provider_id,
        node.cordoned,
        node.deleting,
        node.labels,
        node.status.without_heartbeats(),
        ours,
    )
