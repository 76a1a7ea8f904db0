"""What `nodemend uninstall` takes off a node. It has to work on records that cannot be read."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from nodemend._decisions import gates
from nodemend._records import run as record
from nodemend._records.objects import Node
from nodemend._records.run import FINALIZERS, Run, UnreadableError
from nodemend._values.selectors import matches
from nodemend.config.contract import Contract
from nodemend.config.settings import Settings


@dataclass(frozen=True)
class Cleanup:
    node: str
    finalizers: list[str]
    labels: list[str]
    annotations: list[str]
    taints: list[str]
    warning: str | None
    patch: dict[str, Any]


def removal(node: Node, settings: Settings) -> Cleanup | None:
    """The cordon is never undone: nothing has verified the node. The settings serve where no record does."""
    run = None
    with suppress(UnreadableError):
        run = record.read_run(node)
    labels, annotations = _signal(node, run, run.label if run else settings.label)
    labels += [key for key in (record.STATE_LABEL, record.STAGE_LABEL) if key in node.labels]
    annotations += [key for key in node.annotations if key in record.RECORDS or key.startswith(record.GATE_PREFIX)]
    finalizers = [name for name in node.metadata.finalizers if name in FINALIZERS.values()]
    taints = list(node.spec.taints)
    holding = [gate.taint for _, gate in gates.records(node) if gate.taint and not gate.completed]
    for taint in (*holding, *(gate.taint for gate in settings.gates if matches(gate.nodes, node.labels))):
        taints = gates.without(taints, taint)
    if not (labels or annotations or finalizers or len(taints) < len(node.spec.taints)):
        return None
    metadata = {
        "uid": node.uid,
        "resourceVersion": node.metadata.resource_version,
        "labels": dict.fromkeys(labels),
        "annotations": dict.fromkeys(annotations),
        "finalizers": [name for name in node.metadata.finalizers if name not in finalizers],
    }
    lifted = [f"{taint.key}:{taint.effect}" for taint in node.spec.taints if taint not in taints]
    patch = {"metadata": metadata, "spec": {"taints": taints}}
    return Cleanup(node.name, finalizers, labels, annotations, lifted, _warning(node, run), patch)


def _signal(node: Node, run: Run | None, contract: Contract) -> tuple[list[str], list[str]]:
    """A signal label without our annotation beside it is someone else's."""
    keys = contract.annotations
    answers = [key for key in (keys.ack, keys.error) if key in node.annotations and record.RUN in node.annotations]
    if keys.signal not in node.annotations:
        return [], answers
    signalled = run.signal.labels if run and run.signal else (contract.reboot.key, contract.terminate.key)
    return [key for key in dict.fromkeys(signalled) if key in node.labels], [keys.signal, *answers]


def _warning(node: Node, run: Run | None) -> str | None:
    if node.deleting:
        return "it is being deleted, and goes without further draining"
    if record.RUN in node.annotations:
        why = f"its {run.action} is {run.state}" if run else "it is in mid-run"
    elif record.FAULTS in node.annotations:
        why = "it has an open fault"
    else:
        return None
    if node.cordoned:
        return f"stays cordoned, since {why}; `kubectl uncordon {node.name}` returns it"
    return f"{why}, but it is not cordoned, and stays so"
