"""PodDisruptionBudgets that would block a drain. Each check yields a message and its fix."""

from collections import defaultdict
from collections.abc import Iterator

from nodemend._kube.cluster import Cluster
from nodemend._kube.watch import list_all
from nodemend._records.objects import DisruptionBudget, Pod
from nodemend._text import some


def closed(budgets: list[DisruptionBudget]) -> Iterator[tuple[str, str]]:
    for budget in budgets:
        if budget.uncountable:
            message = f"{budget.full_name} allows no eviction, since no controller owns its pods"
            yield message, "Use a number for minAvailable, or give the pods a controller."
        elif budget.never_opens:
            message = f"{budget.full_name} allows no eviction even with every pod healthy, so it blocks each drain"
            yield message, "Add a replica, lower minAvailable, or raise maxUnavailable."


def overlapping(cluster: Cluster, budgets: list[DisruptionBudget]) -> Iterator[tuple[str, str]]:
    by_namespace = defaultdict(list)
    for budget in budgets:
        by_namespace[budget.metadata.namespace].append(budget)
    for namespace, near in by_namespace.items():
        pods = list_all(cluster.api, f"/api/v1/namespaces/{namespace}/pods", Pod).items if near[1:] else []
        shared = {tuple(one.full_name for one in near if one.selects(pod)): pod for pod in pods if not pod.finished}
        for names, pod in shared.items():
            if names[1:]:
                message = f"{some(names)} select the same pods, such as {pod.name}, so Kubernetes cannot evict those"
                yield message, "Narrow their selectors, or delete all but one."
