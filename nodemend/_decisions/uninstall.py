"""What `nodemend uninstall` takes off a node. It has to work on records that cannot be read."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nodemend._decisions import gates, node_records, opt_outs
from nodemend._decisions.stages import power
from nodemend._decisions.stages.table import FINALIZERS
from nodemend._records import keys
from nodemend._records.base import UnreadableError
from nodemend._records.fencing import fenced
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._records.snapshots import Contract, GateTaint
from nodemend._values.selectors import matches
from nodemend.config.settings import Settings

_OFF = "its machine {} powered off, and nothing will power it on; do that yourself, then uncordon it"


@dataclass(frozen=True)
class Cleanup:
    node: str
    finalizers: list[str]
    labels: list[str]
    annotations: list[str]
    taints: list[str]
    warning: str | None
    patch: dict[str, Any]
    off: bool  # its machine is, or may be


def cleanup(node: Node, settings: Settings) -> Cleanup | None:
    """The cordon is never undone: nothing has verified the node. The settings serve where no record does."""
    run = None
    with suppress(UnreadableError):
        run = node_records.read_run(node)
    labels, annotations = _signal(node, run, run.label if run else Contract.of(settings.label))
    labels += [key for key in (keys.STATE_LABEL, keys.STAGE_LABEL) if key in node.labels]
    ours = (*keys.RECORDS, keys.FENCED)
    annotations += [key for key in node.annotations if key in ours or key.startswith(keys.GATE_PREFIX)]
    restored = opt_outs.annotations(node, wanted=False)
    annotations += [key for key in restored if key in node.annotations]
    finalizers = [name for name in node.metadata.finalizers if name in FINALIZERS]
    fence = fenced(node)
    taints = [taint for taint in node.spec.taints if taint.key != keys.PENDING and not (fence and fence.owns(taint))]
    recorded = node_records.read_gates(node, even_newer=True)
    holding = [gate.taint for _, gate in recorded if gate.taint and not gate.completed]
    configured = [GateTaint.of(gate.taint) for gate in settings.gates if matches(gate.nodes, node.labels)]
    for taint in (*holding, *configured):
        taints = gates.without(taints, taint)
    if not (labels or annotations or finalizers or len(taints) < len(node.spec.taints)):
        return None
    metadata = {
        "uid": node.uid,
        "resourceVersion": node.metadata.resource_version,
        "labels": dict.fromkeys(labels),
        "annotations": dict.fromkeys(annotations) | restored,
        "finalizers": [name for name in node.metadata.finalizers if name not in finalizers],
    }
    lifted = [f"{taint.key}:{taint.effect}" for taint in node.spec.taints if taint not in taints]
    patch = {"metadata": metadata, "spec": {"taints": taints}}
    off = bool((fence and not fence.powered_on) or (run and power.owes_on(run, if_cancelled=True)))
    warning = _OFF.format("is" if fence else "may be") if off else _warning(node, run)
    return Cleanup(node.name, finalizers, labels, annotations, lifted, warning, patch, off)


def _signal(node: Node, run: Run | None, contract: Contract) -> tuple[list[str], list[str]]:
    """A signal label without our annotation beside it is someone else's."""
    ours = contract.annotations
    answers = [key for key in (ours.ack, ours.error) if key in node.annotations and keys.RUN in node.annotations]
    if ours.signal not in node.annotations:
        return [], answers
    signalled = run.signal.labels if run and run.signal else (contract.reboot.key, contract.terminate.key)
    return [key for key in dict.fromkeys(signalled) if key in node.labels], [ours.signal, *answers]


def _warning(node: Node, run: Run | None) -> str | None:
    if node.deleting:
        return "it is being deleted, and goes without further draining"
    if keys.RUN in node.annotations:
        why = f"its {run.action} is {run.state}" if run else "it is in mid-run"
    elif keys.FAULTS in node.annotations:
        why = "it has an open fault"
    else:
        return None
    if node.cordoned:
        return f"stays cordoned, since {why}; `kubectl uncordon {node.name}` returns it"
    return f"{why}, but it is not cordoned, and stays so"
