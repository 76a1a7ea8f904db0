"""Which volumes must leave the node before the signal."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from nodemend._decisions.stages.drain import Pods
from nodemend._decisions.stages.verdicts import Done, Exemption, GoBack, Wait
from nodemend._records.fencing import fenced
from nodemend._records.objects import Node, Pod
from nodemend._records.run import Run
from nodemend._text import some
from nodemend._values.codes import Code, EventReason

_RECHECK = 60.0  # a pod that is bound late wakes nothing


@dataclass(frozen=True)
class Volumes:
    pods: Pods = field(default_factory=Pods)
    attached: Collection[str] = ()
    kept: Collection[str] = ()  # those of `keepers`


def keepers(pods: Pods, run: Run) -> list[Pod]:
    """The pods whose volumes stay attached. Kubernetes detaches those of a finished pod."""
    staying = [*pods.staying, *pods.stuck, *pods.given_up]
    if "drain" in run.left_behind:
        staying += pods.remaining
    return [pod for pod in staying if not pod.finished]


def may_be_unseen(pods: Iterable[Pod], attached: Collection[str]) -> bool:
    """Either some volumes need no attachment, or the watch that `attached` comes from lags."""
    return len({(pod.metadata.namespace, claim) for pod in pods for claim in pod.claims}) > len(attached)


def decide(node: Node, run: Run, seen: Volumes, now: float) -> Done | Wait | GoBack:
    pods = seen.pods
    if pods.remaining and "drain" not in run.left_behind:
        return GoBack("drain", f"{some(pod.full_name for pod in pods.remaining)} turned up after the drain")
    pending = set(seen.attached) - set(seen.kept)
    can_detach = node.ready != "Unknown" or fenced(node) is not None
    if pending and can_detach and "detach_volumes" not in run.left_behind:
        details = (f"{some(pending, 5)}: still attached",)
        return Wait(Code.VOLUMES_ATTACHED, "waiting on volumes", details, recheck=_RECHECK)
    if not seen.attached:
        return Done("no volume is left to detach", pods.exemptions, EventReason.VOLUMES_DETACHED)
    text = f"going on with {some(seen.attached)} still attached"
    if pending or any(pod.claims for pod in pods.stuck):
        return Done(text, (*pods.exemptions, Exemption(EventReason.VOLUMES_LEFT_ATTACHED, text)))
    return Done(f"{text}, to pods that stay", pods.exemptions, EventReason.VOLUMES_DETACHED)


def on_timeout(run: Run) -> str:
    return run.policy.volumes.on_timeout
