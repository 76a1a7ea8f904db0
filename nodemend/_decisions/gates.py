"""Readiness gates. A gate's annotation is a stored format, written in the same PATCH as its taint."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Literal

from pydantic import AwareDatetime

from nodemend._decisions.node_patch import NodePatch
from nodemend._records.objects import Node, Taint
from nodemend._records.run import GATE_PREFIX, VERSION, Stored, UnreadableError, decode
from nodemend._text import printable
from nodemend._values.selectors import matches
from nodemend.config.gates import Gate, GateTaint
from nodemend.config.rules import ConditionMatch

_THEIRS = "readiness.k8s.io/bootstrap-completed-"  # node-readiness-controller's


class GateRecord(Stored):
    version: int = VERSION
    node_uid: str | None = None
    taint: GateTaint | None = None
    taint_origin: Literal["applied", "adopted"] | None = None
    taint_applied_at: AwareDatetime | None = None  # of the first hold; absent if the node passed at once
    completed: bool = False
    completed_at: AwareDatetime | None = None  # when the node first passed

    def held_for(self) -> float | None:
        if self.taint_applied_at is None or self.completed_at is None:
            return None
        return max((self.completed_at - self.taint_applied_at).total_seconds(), 0)


def unmet(node: Node, conditions: Iterable[ConditionMatch]) -> list[str]:
    lines = []
    for wanted in conditions:
        found = node.condition(wanted.type)
        if (status := printable(found.status) if found else "not reported") not in wanted.status:
            lines.append(f"{wanted.type} is {status} and must be {' or '.join(wanted.status)}")
    return lines


def records(node: Node) -> Iterator[tuple[str, GateRecord]]:
    """By gate name. One that cannot be read, or is another Node's, says nothing."""
    for key, text in node.annotations.items():
        if key.startswith(GATE_PREFIX):
            record = GateRecord()
            with suppress(UnreadableError):
                record = decode(GateRecord, text, key)
            yield key.removeprefix(GATE_PREFIX), record if record.node_uid in (None, node.uid) else GateRecord()


def keep(patch: NodePatch, gates: Iterable[Gate], *, managed: bool) -> None:
    node, stored = patch.node, dict(records(patch.node))
    configured = {gate.name: gate for gate in gates}
    guarding = {name: gate for name, gate in configured.items() if managed and matches(gate.nodes, node.labels)}
    for name, record in stored.items():
        if not record.completed and record.taint and (name not in guarding or guarding[name].taint != record.taint):
            patch.taints = without(patch.taints, record.taint)
        if name not in guarding and not (name in configured and record.completed):
            patch.annotations[GATE_PREFIX + name] = None
    for name, gate in guarding.items():
        _guard(patch, gate, stored.get(name, GateRecord()))


def without(taints: Iterable[Taint], ours: GateTaint) -> list[Taint]:
    return [taint for taint in taints if (taint.key, taint.effect) != (ours.key, ours.effect)]


def _guard(patch: NodePatch, gate: Gate, record: GateRecord) -> None:
    node, now = patch.node, datetime.fromtimestamp(patch.now, UTC)
    passed_before = gate.mode == "bootstrap" and _completed_by_them(node, gate.name)
    if gate.mode == "bootstrap" and (record.completed or (passed_before and record.taint is None)):
        return
    tainted = without(patch.taints, gate.taint) != patch.taints
    holds = passed_before or not unmet(node, gate.conditions)
    if record.taint_applied_at is None and record.completed_at is None and (tainted or not holds):
        # The kubelet's taint has held the node since it was created.
        record.taint_origin = "adopted" if tainted else "applied"
        record.taint_applied_at = node.metadata.creation_timestamp if tainted else now
    if holds:
        patch.taints = without(patch.taints, gate.taint)
        record.completed_at = record.completed_at or now
    elif not tainted:
        patch.taints.append(Taint(gate.taint.key, gate.taint.value, gate.taint.effect))
    record.node_uid, record.taint, record.completed = node.uid, gate.taint, holds
    patch.annotations[GATE_PREFIX + gate.name] = record.encode()


def _completed_by_them(node: Node, name: str) -> bool:
    """Up to v0.3 the key has the rule's name. From v0.4 it has the rule's UID, and the value has the name."""
    for key, text in node.annotations.items():
        if not key.startswith(_THEIRS):
            continue
        value = None
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
        fields = value if isinstance(value, dict) else {"completed": value}
        named = fields.get("rule-name", key.removeprefix(_THEIRS))
        if named == name and fields.get("completed") not in (False, "false"):
            return True
    return False
