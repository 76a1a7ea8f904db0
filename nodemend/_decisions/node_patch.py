"""A draft of one conditional PATCH: the new records together with their effects on the Node.

The PATCH names the Node's UID and resourceVersion, so it holds only for the very Node on which it was decided. A
duplicate message or a deposed leader gets a conflict, reads the Node again and finds the work done. And since a record
and its effect are one write, no crash can leave one without the other. The promises rest on this, and on no lock.
"""

from collections.abc import Mapping
from typing import Any

from nodemend._decisions import node_records, opt_outs
from nodemend._decisions.stages import table
from nodemend._decisions.stages.table import FINALIZERS
from nodemend._records import keys
from nodemend._records.explanations import MESSAGE_BYTES
from nodemend._records.faults import Faults
from nodemend._records.fencing import fenced
from nodemend._records.memory import Event, Memory
from nodemend._records.objects import Meta, Node, Taint
from nodemend._records.run import Boot, Run
from nodemend._records.steps import DeferredPatch
from nodemend._text import shorten
from nodemend._values.codes import Code, EventReason

_EVENTS_KEPT = 3


class NodePatch:
    """Transitions edit `run`, `faults` and `memory`; the labels, annotations and finalizers follow from them."""

    def __init__(self, node: Node, now: float, deferred: DeferredPatch | None = None, boot: Boot | None = None) -> None:
        self.node = node
        self.boot = boot  # as the controller's watch saw it
        self.now = now
        self.taints = list(node.spec.taints)
        self.fenced = fenced(node)
        self.cordoned = node.cordoned
        self.labels: dict[str, str | None] = {}
        self.annotations: dict[str, str | None] = {}
        self.events: list[Event] = []
        source = node
        if deferred:
            source = Node(metadata=Meta(uid=node.uid, annotations=deferred.records))
            self.labels |= deferred.labels
            self.annotations |= deferred.annotations
            self.events += map(Event.model_validate_json, deferred.events)
        self.run = node_records.read_run(source)
        self.memory = node_records.read_memory(source)
        self.faults = {fault.key: fault for fault in node_records.read_faults(source)}
        self.before = self.run.model_copy() if self.run else None  # shallow: for its id, state and stage

    @property
    def live(self) -> Run:
        """The run, where there must be one."""
        assert self.run is not None
        return self.run

    @property
    def deletion_held(self) -> bool:
        """Whether someone has deleted the Node and its protection keeps it."""
        ours = not set(FINALIZERS).isdisjoint(self.node.metadata.finalizers)
        return self.memory.protected and self.node.deleting and ours

    def record_event(
        self, reason: Code | EventReason, text: str, *, warning: bool = False, cause: str = "", durable: bool = False
    ) -> None:
        """Write an Event after the PATCH. A durable one is also stored by it, for the controller to make sure of."""
        run, note = self.live, shorten(text, MESSAGE_BYTES)
        event = Event(run=run.id, reason=reason, message=note, warning=warning, cause=cause, at=self.now)
        if text == run.message and run.code != reason:
            event.code = run.code
        self.events.append(event)
        if durable:
            recent = [kept for kept in self.memory.events if kept.run == event.run or kept.at == self.now]
            self.memory.events = [*recent, event][-_EVENTS_KEPT:]

    def stored(self) -> dict[str, str]:
        """The records that the Node is to have, by annotation."""
        records, uid = {}, self.node.uid
        if self.run:
            records[keys.RUN] = self.run.encode()
        if self.run and self.run.intent:
            records[keys.INTENT] = self.run.intent.encode()
        if self.faults:
            records[keys.FAULTS] = Faults(node_uid=uid, open=list(self.faults.values())).encode()
        if self.memory != Memory(node_uid=uid, version=self.memory.version):
            records[keys.MEMORY] = self.memory.encode()
        return records

    def deferred(self) -> DeferredPatch:
        """For a draft that leaves the cordon and the taints as they are."""
        return DeferredPatch(self.stored(), self.labels, self.annotations, [event.encode() for event in self.events])

    def body(self, *, by_worker: bool = False) -> dict[str, Any] | None:
        """A JSON merge patch that holds only for this version of this Node; None if nothing changes.

        A worker adds no opt-outs, since its controller may be of a release that would never undo them.
        """
        node = self.node
        labels: dict[str, str | None] = dict.fromkeys((keys.STATE_LABEL, keys.STAGE_LABEL))
        if self.run:
            labels = {keys.STATE_LABEL: self.run.state, keys.STAGE_LABEL: self.run.stage}
        annotations = dict.fromkeys(keys.RECORDS) | self.stored() | self.annotations
        annotations[keys.FENCED] = self.fenced.encode() if self.fenced else None
        if not ((taken := bool(self.run and self.run.cordon)) and by_worker):
            annotations |= opt_outs.annotations(node, wanted=taken)
        metadata: dict[str, Any] = {}
        if changed := _differences(node.labels, labels | self.labels):
            metadata["labels"] = changed
        if changed := _differences(node.annotations, annotations):
            metadata["annotations"] = changed
        if (finalizers := self._finalizers()) != list(node.metadata.finalizers):
            metadata["finalizers"] = finalizers
        spec: dict[str, Any] = {}
        if self.cordoned != node.cordoned:
            spec["unschedulable"] = self.cordoned or None
        if (taints := self._taints()) != list(node.spec.taints):
            spec["taints"] = taints
        if not metadata and not spec:
            return None
        metadata |= {"uid": node.uid, "resourceVersion": node.metadata.resource_version}
        return {"metadata": metadata, "spec": spec}

    def _taints(self) -> list[Taint]:
        """Whatever takes the node or ends its run lifts the pending taint in the same write, so none is stranded."""
        if self.run and self.run.pending:
            return self.taints
        return [taint for taint in self.taints if taint.key != keys.PENDING]

    def _finalizers(self) -> list[str]:
        run = self.run
        wanted = run.finalizers if run else []
        stages_own_them = run and run.state == "running" and table.finalizers_from(run)
        if self.memory.protected and not stages_own_them:
            wanted = list(FINALIZERS)
        kept = [name for name in self.node.metadata.finalizers if name in wanted or name not in FINALIZERS]
        if self.node.deleting:  # the API server refuses new ones
            return kept
        return kept + [name for name in FINALIZERS if name in wanted and name not in kept]


def _differences(present: Mapping[str, str], wanted: Mapping[str, str | None]) -> dict[str, str | None]:
    return {key: value for key, value in wanted.items() if present.get(key) != value}
