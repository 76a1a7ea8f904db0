"""Whether the loss of one node would take all of nodemend's pods of a kind. Kubernetes moves no pod that is running."""

from collections import defaultdict
from collections.abc import Iterator

from nodemend._kube.api import Api
from nodemend._kube.watch import list_all
from nodemend._records.objects import Pod
from nodemend.workers.checks.finding import Finding

# The components that stand in for each other. The last is the one to move.
_GROUPS = {
    "all controllers": ("controller",),
    "all workers": ("worker",),
    "both Redis and its standby": ("redis", "redis-standby"),
}


def findings(api: Api, namespace: str) -> Iterator[Finding]:
    nodes = defaultdict(list)  # by component, one for each pod
    for pod in list_all(api, f"/api/v1/namespaces/{namespace}/pods", Pod).items:
        labels = pod.metadata.labels
        ours = labels.get("app.kubernetes.io/name") == "nodemend"
        if ours and pod.spec.node_name and not (pod.finished or pod.deleting):
            nodes[labels.get("app.kubernetes.io/component")].append(pod.spec.node_name)
    for what, components in _GROUPS.items():
        held = [node for component in components for node in nodes[component]]
        if len(held) > 1 and len(set(held)) == 1:
            restart = f"kubectl -n {namespace} rollout restart deployment/nodemend-{components[-1]}"
            yield Finding("spread", "warning", f"{held[0]} holds {what}", f"Once another node takes pods: {restart}")
