"""A draft of one conditional PATCH: the new record together with its effects on the Node."""

from collections.abc import Mapping
from typing import Any

import msgspec

from nodemend._records import run as record
from nodemend._records.objects import Meta, Node
from nodemend._records.run import FINALIZERS, Event, Faults, Memory, Run
from nodemend._text import rfc3339, shorten

NOTE_BYTES = 1024  # the API server's limit for an Event
_EVENTS_KEPT = 3


class DeferredPatch(msgspec.Struct):
    """A draft on its way to the next stage, whose write will include it. Part of a task's argument."""

    records: dict[str, str]
    labels: dict[str, str | None]
    annotations: dict[str, str | None]
    events: list[str] = msgspec.field(name="notices")


class NodePatch:
    """Transitions edit `run`, `faults` and `memory`; the labels, annotations and finalizers follow from them."""

    def __init__(self, node: Node, now: float, begun: DeferredPatch | None = None) -> None:
        self.node = node
        self.now = now
        source = Node(metadata=Meta(uid=node.uid, annotations=begun.records)) if begun else node
        self.run = record.read_run(source)
        self.memory = record.read_memory(source)
        self.before = self.run.model_copy() if self.run else None  # shallow: for its id, state and stage
        self.faults = {fault.key: fault for fault in record.read_faults(source)}
        self.taints = list(node.spec.taints)
        self.cordoned = node.cordoned
        self.labels = dict(begun.labels) if begun else {}
        self.annotations = dict(begun.annotations) if begun else {}
        self.events = [Event.model_validate_json(text) for text in begun.events] if begun else []

    @property
    def live(self) -> Run:
        assert self.run is not None
        return self.run

    @property
    def deletion_held(self) -> bool:
        """Whether someone has deleted the Node and its protection keeps it."""
        ours = not set(FINALIZERS.values()).isdisjoint(self.node.metadata.finalizers)
        return self.memory.protected and self.node.deleting and ours

    def record_event(
        self, reason: str, text: str, *, warning: bool = False, cause: str = "", durable: bool = False
    ) -> None:
        """Write an Event after the PATCH. A durable one is also stored by it, for the controller to make sure of."""
        run, note = self.live, shorten(text, NOTE_BYTES)
        code = run.code if text == run.message and run.code != reason else ""
        event = Event(run=run.id, reason=reason, message=note, warning=warning, cause=cause, code=code, at=self.now)
        self.events.append(event)
        if durable:
            recent = [kept for kept in self.memory.events if kept.run == event.run or kept.at == self.now]
            self.memory.events = [*recent, event][-_EVENTS_KEPT:]

    def stored(self) -> dict[str, str | None]:
        """The records, by annotation."""
        uid = self.node.uid
        return {
            record.RUN: self.run.encode() if self.run else None,
            record.FAULTS: Faults(node_uid=uid, open=list(self.faults.values())).encode() if self.faults else None,
            record.MEMORY: None if self.memory == Memory(node_uid=uid) else self.memory.encode(),
        }

    def deferred(self) -> DeferredPatch:
        """For a draft that leaves the cordon and the taints as they are."""
        records = {key: text for key, text in self.stored().items() if text}
        return DeferredPatch(records, self.labels, self.annotations, [event.encode() for event in self.events])

    def body(self) -> dict[str, Any] | None:
        """A JSON merge patch that holds only for this version of this Node; None if nothing changes."""
        node, run = self.node, self.run
        labels = {record.STATE_LABEL: run.state if run else None, record.STAGE_LABEL: run.stage if run else None}
        metadata: dict[str, Any] = {
            "labels": _differences(node.labels, labels | self.labels),
            "annotations": _differences(node.annotations, self.stored() | self.annotations),
        }
        metadata = {name: changed for name, changed in metadata.items() if changed}
        if (finalizers := self._finalizers()) != list(node.metadata.finalizers):
            metadata["finalizers"] = finalizers
        spec: dict[str, Any] = {"unschedulable": self.cordoned or None} if self.cordoned != node.cordoned else {}
        if self.taints != list(node.spec.taints):
            spec["taints"] = self.taints
        if not metadata and not spec:
            return None
        metadata |= {"uid": node.uid, "resourceVersion": node.metadata.resource_version}
        return {"metadata": metadata, "spec": spec}

    def _finalizers(self) -> list[str]:
        wanted = self.run.finalizers if self.run else []
        in_their_stages = self.run is not None and self.run.state == "running" and self.run.stage in FINALIZERS
        if self.memory.protected and not in_their_stages:
            wanted = list(FINALIZERS.values())
        kept = [name for name in self.node.metadata.finalizers if name in wanted or name not in FINALIZERS.values()]
        if self.node.deleting:  # the API server refuses new ones
            return kept
        return kept + [name for name in FINALIZERS.values() if name in wanted and name not in kept]


def signal_annotation(run: Run, boot_id: str) -> str:
    """The platform's view of the run. Its keys are part of the label contract."""
    signal = {
        "version": 1,
        "runId": run.id,
        "nodeUid": run.node_uid,
        "action": run.action,
        "reason": run.reason,
        "deadline": rfc3339(run.deadline),
        "bootId": boot_id,
        "params": run.policy.remediate.params,
    }
    return msgspec.json.encode(signal).decode()


def _differences(present: Mapping[str, str], wanted: Mapping[str, str | None]) -> dict[str, str | None]:
    return {key: value for key, value in wanted.items() if present.get(key) != value}
