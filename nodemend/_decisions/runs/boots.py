"""Tells what was observed before a reboot from what was observed after it. Only the latter returns a node to service.

A Node does not say when it booted, and its conditions outlive the boot. So the engine goes by order where it can:

- Every write is conditional, so a fault that is on the Node when the new boot ID is first noted was put there under
  the old one. The boot clears those, and no later ones, however long the run takes to move on.
- The controller's watch has the last version of the Node under the old boot ID. A condition that still reads as it did
  there has not been reported since.

And by time where it cannot: an event that comes late is from before the boot if it is older than the kubelet's first
report. If no controller saw that, only what is older than the signal counts as old, and in doubt a fault stands.
"""

from collections.abc import Iterable

from nodemend._decisions.node_patch import NodePatch
from nodemend._records.faults import Fault
from nodemend._records.health_events import ALERTMANAGER
from nodemend._records.objects import Condition, Node
from nodemend._records.run import Boot, Run, Signal


def observed(before: Node, node: Node, now: float) -> Boot:
    """From two successive versions of a Node, with different boot IDs."""
    old, new, at = before.condition("Ready"), node.condition("Ready"), now - 1
    if new and new.heartbeat and new.heartbeat > ((old and old.heartbeat) or 0):
        at = min(new.heartbeat, now)  # by the node's clock, which also dates its monitors' reports
    down = old.changed if old and old.status != "True" else None
    return Boot(id=node.boot_id, at=at, down_since=down, before=_reports(before.status.conditions))


def note(patch: NodePatch) -> None:
    """Record a boot since the run's signal, if there is one that the run does not know of."""
    run, node = patch.run, patch.node
    if not (run and run.action == "reboot" and (signal := run.signal) and signal.outlived_by(node)):
        _note_without_a_signal(patch)
        return
    if signal.boot is None or signal.boot.id != node.boot_id:
        seen = _seen(patch)
        if signal.boot is None and not signal.rebooted:
            _clear_faults(patch, signal, seen)
        signal.boot = seen.model_copy() if seen else _unseen(node, signal, patch.now)
    _drop_renewed(signal.boot, run, node)


def remember(patch: NodePatch) -> None:
    """As a run comes to rest. A technician may boot the machine, and `verify` then needs its gates reported anew."""
    run = patch.live
    if run.gates and run.last_boot is None:
        run.boot = Boot(id=patch.node.boot_id, at=0)


def _note_without_a_signal(patch: NodePatch) -> None:
    run, node = patch.run, patch.node
    if run is None or run.boot is None:
        return
    if node.booted_since(run.boot.id):
        seen = _seen(patch)
        run.boot = seen.model_copy() if seen else _unseen(node, Signal(at=max(run.since, run.boot.at + 1)), patch.now)
    _drop_renewed(run.boot, run, node)


def _seen(patch: NodePatch) -> Boot | None:
    return patch.boot if patch.boot and patch.boot.id == patch.node.boot_id else None


def _drop_renewed(boot: Boot, run: Run, node: Node) -> None:
    gated, reports = {one.type for gate in run.gates.values() for one in gate}, _reports(node.status.conditions)
    boot.before = {kind: old for kind, old in boot.before.items() if kind in gated and reports.get(kind) == old}


def awaited(patch: NodePatch) -> Signal | None:
    """The signal of a reboot that the Node does not show yet."""
    run = patch.run
    if run and run.action == "reboot" and run.signal and not run.signal.outlived_by(patch.node):
        return run.signal
    return None


def down_since(patch: NodePatch) -> float | None:
    """When the kubelet of a node that is being rebooted fell silent, if it is still so."""
    signal, ready = awaited(patch), patch.node.condition("Ready")
    if signal and ready and ready.status == "Unknown" and (ready.changed or 0) > signal.at:
        return ready.changed
    return None


def _clear_faults(patch: NodePatch, signal: Signal, seen: Boot | None) -> None:
    booted, down = signal.at, float("inf")
    if seen and seen.down_since:  # it may have booted at any time since, and run a monitor before its kubelet
        booted = down = max(seen.down_since, signal.at)
    elif seen and not seen.at <= signal.at <= seen.at + 1:  # it has whole seconds
        booted = seen.at
    patch.memory.repaired, patch.memory.recovered = min(booted, patch.now), {}
    patch.live.faults = patch.live.fault_notes(patch.faults.values())
    for fault in list(patch.faults.values()):
        if fault.identity and fault.identity[0] != ALERTMANAGER and fault.since >= down:
            fault.handled = False
        elif _outlasts_a_reboot(fault):
            fault.rebooted = fault.wants == "reboot"
        else:
            del patch.faults[fault.key]


def _outlasts_a_reboot(fault: Fault) -> bool:
    if fault.condition is not None or fault.awaits_recovery:
        return True
    return fault.wants == "terminate" and not fault.dismissed


def _unseen(node: Node, signal: Signal, now: float) -> Boot:
    """Ready's transition or else its heartbeat, if from after the signal, is the nearest to the boot's time."""
    if signal.rebooted and signal.boot is None:  # under a release that noted no boots
        return Boot(id=node.boot_id, at=signal.at, assumed=True)
    ready, since = node.condition("Ready"), int(signal.boot.at + 1 if signal.boot else signal.at)
    stamps = [ready.changed, ready.heartbeat] if ready else []
    at = min([now, *(stamp for stamp in stamps if stamp and stamp >= since)])
    undated = [one for one in node.status.conditions if not (one.heartbeat or one.changed)]
    return Boot(id=node.boot_id, at=at, before=_reports(undated))


def _reports(conditions: Iterable[Condition]) -> dict[str, str]:
    return {one.type: one.report for one in conditions}
