"""Which volumes must leave the node before the signal."""

from collections.abc import Collection, Iterable

from nodemend._decisions.stages.drain import Pods
from nodemend._decisions.stages.verdicts import Done, GoBack, Wait
from nodemend._records.objects import Node, Pod
from nodemend._records.run import Run
from nodemend._text import some

_RECHECK = 60.0  # a pod that is bound late wakes nothing


def keepers(pods: Pods, run: Run) -> list[Pod]:
    """The pods whose volumes stay attached. Kubernetes detaches those of a finished pod."""
    left = pods.remaining if "drain" in run.left_behind else []
    return [pod for pod in (*pods.staying, *pods.stuck, *left) if not pod.finished]


def may_be_unseen(pods: Iterable[Pod], attached: Collection[str]) -> bool:
    """Either some volumes need no attachment, or the watch that `attached` comes from lags."""
    return len({(pod.metadata.namespace, claim) for pod in pods for claim in pod.claims}) > len(attached)


def decide(node: Node, run: Run, pods: Pods, attached: Collection[str], kept: Collection[str]) -> Done | Wait | GoBack:
    """`kept` names the volumes of `keepers`."""
    if pods.remaining and "drain" not in run.left_behind:
        return GoBack("drain", f"{some(pod.full_name for pod in pods.remaining)} turned up after the drain")
    pending = set(attached) - set(kept)
    if pending and node.ready == "Unknown":
        return Done(f"not waiting for {some(pending)}, since the kubelet is unreachable", pods.exemptions)
    if pending and "detach_volumes" not in run.left_behind:
        details = (f"{some(pending, 5)}: still attached",)
        return Wait("VolumesAttached", "waiting on volumes", details, recheck=_RECHECK)
    return Done("no volume is left to detach", pods.exemptions)
