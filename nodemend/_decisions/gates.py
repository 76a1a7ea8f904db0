"""Readiness gates: a taint that stays on a node until its conditions hold."""

import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime

from nodemend._decisions.conditions import unmet
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.node_records import read_gates
from nodemend._records.gates import GateRecord
from nodemend._records.keys import GATE_PREFIX
from nodemend._records.objects import Node, Taint
from nodemend._records.snapshots import ConditionMatch, GateTaint
from nodemend._values.selectors import matches
from nodemend.config.gates import Gate

_THEIRS = "readiness.k8s.io/bootstrap-completed-"  # node-readiness-controller's


def keep(patch: NodePatch, gates: Iterable[Gate], *, managed: bool) -> None:
    node, stored = patch.node, dict(read_gates(patch.node))
    configured = {gate.name: gate for gate in gates}
    guarding = {name: gate for name, gate in configured.items() if managed and matches(gate.nodes, node.labels)}
    for name, record in stored.items():
        still_wanted = name in guarding and GateTaint.of(guarding[name].taint) == record.taint
        if record.taint and not record.completed and not still_wanted:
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
    taint = GateTaint.of(gate.taint)
    tainted = without(patch.taints, taint) != patch.taints
    holds = passed_before or not unmet(node, map(ConditionMatch.of, gate.conditions))
    if record.taint_applied_at is None and record.completed_at is None:
        if tainted:  # the kubelet's taint has held the node since it was created
            record.taint_origin, record.taint_applied_at = "adopted", datetime.fromtimestamp(node.created, UTC)
        elif not holds:
            record.taint_origin, record.taint_applied_at = "applied", now
    if holds:
        patch.taints = without(patch.taints, taint)
        record.completed_at = record.completed_at or now
    elif not tainted:
        patch.taints.append(Taint(taint.key, taint.value, taint.effect))
    record.node_uid, record.taint, record.completed = node.uid, taint, holds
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
