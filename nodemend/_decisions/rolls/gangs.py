"""Which pods are one job that restarts as a whole, by the marks that schedulers and operators put on them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from nodemend._records.keys import JOB_LABEL
from nodemend._records.sized_pods import SizedPod

# A pod can have several marks. Those of the wider unit come first: a JobSet's pods belong to Indexed Jobs too.
_KEYS = {
    "jobset.sigs.k8s.io/jobset-name": "JobSet",
    "training.kubeflow.org/job-name": "Kubeflow job",
    "leaderworkerset.sigs.k8s.io/group-key": "LeaderWorkerSet group",
    "scheduling.k8s.io/group-name": "PodGroup",  # Volcano
    "pod-group-name": "PodGroup",  # KAI
    "kueue.x-k8s.io/pod-group-name": "Kueue pod group",
    "scheduling.x-k8s.io/pod-group": "PodGroup",  # scheduler-plugins
}
_JOB_INDEX = "batch.kubernetes.io/job-completion-index"
_NAME = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,251}[A-Za-z0-9])?")


class GangId(NamedTuple):
    name: str  # with its namespace
    kind: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def gang_of(pod: SizedPod, gang_keys: Iterable[str]) -> GangId | None:
    """A mark that could not be the name of an object is no mark."""
    if JOB_LABEL in pod.labels:
        return None
    for kind, value in _marks(pod, gang_keys):
        if value and _NAME.fullmatch(value):
            return GangId(f"{pod.metadata.namespace}/{value}", kind)
    return None


def _marks(pod: SizedPod, gang_keys: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    labels, annotations = pod.labels, pod.annotations
    for key in (*gang_keys, *_KEYS):
        if key in labels or key in annotations:
            yield _KEYS.get(key, key), labels.get(key) or annotations.get(key)
    if pod.spec.scheduling_group:
        yield "PodGroup", pod.spec.scheduling_group.pod_group_name
    if (_JOB_INDEX in annotations or _JOB_INDEX in labels) and pod.controller and pod.controller.kind == "Job":
        yield "Indexed Job", pod.controller.name
