"""What a drain's policy says of one pod, whatever the others on its node do."""

import math
from collections.abc import Iterable
from fnmatch import fnmatchcase

from nodemend._records.keys import DRAIN_LABEL
from nodemend._records.objects import Node, Pod, moment
from nodemend._records.snapshots import Drain, PodMatch
from nodemend._values.durations import parse_duration
from nodemend._values.selectors import matches

_MARKS = ("nodemend.io/do-not-disrupt", "karpenter.sh/do-not-disrupt")
_MIRROR = "kubernetes.io/config.mirror"
ANNOTATIONS = (*_MARKS, _MIRROR)  # all that these rules read
_SKIP_LABELS = (DRAIN_LABEL, "cluster.x-k8s.io/drain")
_SYSTEM_CRITICAL = 2_000_000_000


def why_it_stays(pod: Pod, policy: Drain) -> str | None:
    if pod.controller is not None and pod.controller.kind == "DaemonSet":
        return "DaemonSet"
    if _MIRROR in pod.annotations:
        return "mirror pod"
    if pod.finished and not pod.deleting:  # the kubelet unmounts a terminating pod's volumes only after it has finished
        return "finished"
    for key in _SKIP_LABELS:
        if pod.labels.get(key) == "skip":
            return f"labelled {key}=skip"
    if _matched(pod, policy.skip):
        return "matched by drain.skip"
    return None


def why_waited_for(pod: Pod, policy: Drain, now: float) -> str | None:
    if now < protected_until(pod, policy):
        return "marked do-not-disrupt"
    if _matched(pod, policy.wait_for):
        return "matched by drain.wait_for"
    return None


def protected_until(pod: Pod, policy: Drain) -> float:
    """A mark with a duration counts from the pod's start, as it does for Karpenter."""
    marks = [place[key] for place in (pod.annotations, pod.labels) for key in _MARKS if key in place]
    if not policy.respect_do_not_disrupt:
        return 0
    return max((_end_of(mark, moment(pod.status.start_time)) for mark in marks), default=0)


def stuck_at(pod: Pod, node: Node, policy: Drain) -> float:
    """When a terminating pod counts as gone. Only a kubelet that is there can use a grace period."""
    grace_ends = moment(pod.metadata.deletion_timestamp) or 0
    if node.ready == "Unknown":
        grace_ends -= pod.metadata.deletion_grace_period_seconds
    return grace_ends + policy.stuck_after


def turn(pod: Pod) -> int:
    """Ordinary pods go first, then critical ones, then our own."""
    if pod.labels.get("app.kubernetes.io/name") == "nodemend":
        return 2
    if pod.spec.priority >= _SYSTEM_CRITICAL:
        return 1
    return 0


def owner(pod: Pod) -> str:
    """Pods without a controller count by namespace, since whatever makes them may vary their names."""
    found = pod.controller
    return f"{found.kind} {pod.metadata.namespace}/{found.name}" if found else f"something in {pod.metadata.namespace}"


def _end_of(mark: str, started: float | None) -> float:
    if mark.lower() == "false":
        return 0
    try:
        seconds = parse_duration(mark)
    except ValueError:
        return math.inf
    return started + seconds if started and seconds else math.inf


def _matched(pod: Pod, entries: Iterable[PodMatch]) -> bool:
    return any(
        fnmatchcase(pod.metadata.namespace, one.namespace) and matches(one.selector, pod.labels) for one in entries
    )
