"""The Job that a run creates, from the PodSpec in the settings."""

from collections.abc import Iterable, Mapping
from typing import Any

from nodemend._decisions.stages.jobs import lifetime
from nodemend._records import keys
from nodemend._records.faults import Fault
from nodemend._records.jobs import JobRun
from nodemend._records.keys import DRAIN_LABEL
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._text import unexpanded

_Json = dict[str, Any]
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def variables(node: Node, run: Run, job: JobRun, faults: Iterable[Fault]) -> dict[str, str]:
    return {
        "NODEMEND_NODE": node.name,
        "NODEMEND_RUN": run.id,
        "NODEMEND_STEP": str(job.step),
        "NODEMEND_FAULT": "; ".join(note.what for note in run.fault_notes(faults)),
        "NODEMEND_REASON": run.reason,
    }


def manifest(node: Node, job: JobRun, pod: _Json, keep: float, env: Mapping[str, str]) -> _Json:
    labels = {keys.JOB_LABEL: job.name, keys.RUN_LABEL: job.run}
    annotations = {keys.JOB_NODE: node.name, keys.JOB_BOOT_ID: node.boot_id}
    template = {
        "metadata": {"labels": labels | {DRAIN_LABEL: "skip"}, "annotations": annotations},
        "spec": _pod(node, pod, env),
    }
    spec = {
        "template": template,
        "backoffLimit": 0,
        "activeDeadlineSeconds": lifetime(job),
        "ttlSecondsAfterFinished": int(keep),
    }
    metadata = {"name": job.object_name, "labels": labels, "annotations": annotations}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _pod(node: Node, written: _Json, env: Mapping[str, str]) -> _Json:
    defaults = {"automountServiceAccountToken": "serviceAccountName" in written, "enableServiceLinks": False}
    # The node is cordoned, and may get any taint meanwhile: a gate's, a monitor's, or Kubernetes' own.
    spec = defaults | written | {"restartPolicy": "Never", "tolerations": [{"operator": "Exists"}]}
    ours = [{"name": name, "value": unexpanded(value)} for name, value in env.items()]
    for key in {"containers", "initContainers"} & written.keys():
        spec[key] = [
            {"terminationMessagePolicy": "FallbackToLogsOnError"} | one | {"env": [*ours, *one.get("env", [])]}
            for one in written[key]
        ]
    if not _has_claims(written):
        return spec | {"nodeName": node.name}
    pinned = {
        "nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node.name]}]}]
    }
    return spec | {"affinity": written.get("affinity", {}) | {"nodeAffinity": {_REQUIRED: pinned}}}


def _has_claims(spec: _Json) -> bool:
    """Only the scheduler allocates devices and binds volumes, and `nodeName` would pass it by."""
    volumes = spec.get("volumes", [])
    return bool(spec.get("resourceClaims")) or any(
        one.keys() & {"persistentVolumeClaim", "ephemeral"} for one in volumes
    )
