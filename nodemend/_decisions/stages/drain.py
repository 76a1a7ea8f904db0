"""Draining in three steps: classify the pods, (the task) act on them, decide."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import zip_longest

from nodemend._decisions.stages.verdicts import Done, Exemption, Wait
from nodemend._records.objects import DisruptionBudget, Node, Pod
from nodemend._records.run import Run
from nodemend._records.snapshots import Drain
from nodemend._records.steps import StepCache, WakeOn
from nodemend._text import count, some
from nodemend._values.codes import Code, EventReason
from nodemend._values.durations import format_duration
from nodemend._values.selectors import matches

DEADLINE_ANNOTATION = "nodemend.io/drain-deadline"
_MARKS = ("nodemend.io/do-not-disrupt", "karpenter.sh/do-not-disrupt")
_SYSTEM_CRITICAL = 2_000_000_000
_RETURNS_ALLOWED = 2
_CAUSES_SHOWN = 6
_WAVE = 10
# A webhook that stops refusing, or a pod that is bound late, wakes nothing.
_RECHECK_REFUSED = 15.0
_RECHECK = 60.0


@dataclass
class Pods:
    """A node's pods, by what becomes of them."""

    evict: list[Pod] = field(default_factory=list)
    later: list[Pod] = field(default_factory=list)  # critical or our own: they go when the others have gone
    stopping: list[Pod] = field(default_factory=list)
    waited_for: list[tuple[Pod, str]] = field(default_factory=list)
    returning: list[Pod] = field(default_factory=list)
    stuck: list[Pod] = field(default_factory=list)
    staying: list[Pod] = field(default_factory=list)
    exemptions: tuple[Exemption, ...] = ()

    @property
    def remaining(self) -> list[Pod]:
        return [*self.evict, *self.later, *self.stopping, *self.returning, *(pod for pod, _ in self.waited_for)]


@dataclass(frozen=True)
class Evictions:
    pods: Pods
    refusals: Mapping[str, str]  # the cause, by UID, for each pod in `pods.evict` that is not on its way out


def classify(pods: Iterable[Pod], node: Node, run: Run, returns: Mapping[str, int], now: float) -> Pods:
    policy, found = run.policy.drain, Pods()
    for pod in pods:
        if why_it_stays(pod):
            found.staying.append(pod)
        elif pod.deleting and now >= _stuck_at(pod, policy):
            found.stuck.append(pod)
        elif pod.deleting:
            found.stopping.append(pod)
        elif returns.get(_owner(pod), 0) > _RETURNS_ALLOWED:
            found.returning.append(pod)
        elif (why := _why_waited_for(pod, policy)) and node.ready != "Unknown" and not run.forced:
            found.waited_for.append((pod, why))
        else:
            found.evict.append(pod)
    first = min(map(_turn, found.remaining), default=0)
    found.later = [pod for pod in found.evict if _turn(pod) > first]
    found.evict = [pod for pod in found.evict if _turn(pod) == first]
    found.exemptions = _exemptions(found, node, policy)
    return found


def note_arrivals(cache: StepCache, pods: Sequence[Pod]) -> tuple[set[str], dict[str, int]]:
    """The pods now present, and how often each owner has put new ones here since the drain began."""
    present = {pod.uid for pod in pods}
    if cache.pods_seen is None:
        return present, {}
    owners = {_owner(pod) for pod in pods if pod.uid not in cache.pods_seen and not why_it_stays(pod)}
    return present, cache.returns | {owner: cache.returns.get(owner, 0) + 1 for owner in owners}


def waves(pods: Iterable[Pod]) -> Iterator[list[Pod]]:
    """Pods to evict at once. One owner's go one by one, since evictions that race for a budget are retried slowly."""
    by_owner = defaultdict(list)
    for pod in pods:
        by_owner[_owner(pod) if pod.controller else pod.uid].append(pod)
    for row in zip_longest(*by_owner.values()):
        others = [pod for pod in row if pod]
        yield from (others[start : start + _WAVE] for start in range(0, len(others), _WAVE))


def explain_refusal(pod: Pod, budgets: Iterable[DisruptionBudget], answer: str) -> str:
    """Why the API server would not evict this pod; its own `answer` if no budget accounts for it."""
    selecting = [budget for budget in budgets if budget.selects(pod)]
    if len(selecting) > 1:
        names = some(budget.full_name for budget in selecting)
        return f"selected by more than one PodDisruptionBudget ({names}), so Kubernetes cannot evict it"
    if selecting and not selecting[0].status.disruptions_allowed:
        budget = selecting[0]
        if budget.uncountable:
            return f"PodDisruptionBudget {budget.full_name} allows nothing, since no controller owns its pods"
        needs, has = count(budget.status.desired_healthy, "healthy pod"), budget.status.current_healthy
        return f"PodDisruptionBudget {budget.full_name} needs {needs} and has {has}"
    return f"eviction refused: {answer}"


def decide(node: Node, run: Run, seen: Evictions, now: float) -> Done | Wait:
    pods, refusals = seen.pods, seen.refusals
    if not pods.remaining:
        if (settling := run.drain_since + run.policy.drain.settle - now) > 0 and now < run.deadline:
            detail = "no pod is left; the scheduler may still have one on its way"
            return Wait(Code.DRAIN_SETTLING, "settling", (detail,), recheck=settling)
        return Done("no pod is left to evict", pods.exemptions, Code.DRAINED)
    refused = [(pod, refusals[pod.uid]) for pod in pods.evict if pod.uid in refusals]
    blocked = refused + pods.waited_for + [(pod, _keeps_returning(pod)) for pod in pods.returning]
    stopping = pods.stopping + [pod for pod in pods.evict if pod.uid not in refusals]
    wake_on = WakeOn(
        all_gone=[pod.uid for pod in stopping],
        any_changed=[pod.uid for pod, _ in blocked],
        budgets_in=sorted({pod.metadata.namespace for pod, _ in refused}),
    )
    recheck = _RECHECK_REFUSED if refused else _RECHECK
    recheck = min([recheck, *(_seconds_until_stuck(pod, run.policy.drain, now) for pod in stopping)])
    details = _by_cause(blocked) + _by_cause((pod, "stopping") for pod in stopping)
    if not blocked:
        return Wait(Code.PODS_STOPPING, "draining", details, recheck=recheck, wake_on=wake_on)
    cause = "\n".join(sorted({why for _, why in blocked}))
    return Wait(Code.DRAIN_BLOCKED, "drain blocked", details, cause, recheck, wake_on)


def on_timeout(run: Run) -> str:
    """`force` gets one more timeout, and after that the run fails."""
    return "fail" if run.forced else run.policy.drain.on_timeout


def why_it_stays(pod: Pod) -> str | None:
    if pod.controller is not None and pod.controller.kind == "DaemonSet":
        return "DaemonSet"
    if pod.finished:
        return "finished"
    if "kubernetes.io/config.mirror" in pod.annotations:
        return "mirror pod"
    return None


def _turn(pod: Pod) -> int:
    if pod.labels.get("app.kubernetes.io/name") == "nodemend":
        return 2
    if pod.spec.priority >= _SYSTEM_CRITICAL:
        return 1
    return 0


def _seconds_until_stuck(pod: Pod, policy: Drain, now: float) -> float:
    if pod.deleting:
        return _stuck_at(pod, policy) - now
    return max(policy.stuck_after, 1)  # it was evicted just now, and shows its grace period at the next look


def _stuck_at(pod: Pod, policy: Drain) -> float:
    assert pod.metadata.deletion_timestamp is not None
    return pod.metadata.deletion_timestamp.timestamp() + policy.stuck_after  # the timestamp ends the grace period


def _why_waited_for(pod: Pod, policy: Drain) -> str | None:
    marks = [place[key] for place in (pod.annotations, pod.labels) for key in _MARKS if key in place]
    if policy.respect_do_not_disrupt and any(mark.lower() != "false" for mark in marks):
        return "marked do-not-disrupt"
    if any(
        fnmatchcase(pod.metadata.namespace, m.namespace) and matches(m.selector, pod.labels) for m in policy.wait_for
    ):
        return "matched by drain.wait_for"
    return None


def _owner(pod: Pod) -> str:
    """Pods without a controller count by namespace, since whatever makes them may vary their names."""
    owner = pod.controller
    return f"{owner.kind} {pod.metadata.namespace}/{owner.name}" if owner else f"something in {pod.metadata.namespace}"


def _keeps_returning(pod: Pod) -> str:
    return f"{_owner(pod)} keeps putting pods on the cordoned node, so they are no longer evicted"


def _exemptions(pods: Pods, node: Node, policy: Drain) -> tuple[Exemption, ...]:
    found = []
    if pods.stuck:
        names, late = some(pod.full_name for pod in pods.stuck), format_duration(policy.stuck_after)
        text = f"going on without {names}: still terminating {late} past the grace period"
        found.append(Exemption(EventReason.POD_STUCK, text))
    if node.ready == "Unknown":
        text = "Ready is Unknown, so neither marked pods nor volumes are waited for"
        found.append(Exemption(EventReason.KUBELET_UNREACHABLE, text))
    return tuple(found)


def _by_cause(pods: Iterable[tuple[Pod, str]]) -> tuple[str, ...]:
    groups = defaultdict(list)
    for pod, cause in pods:
        groups[cause].append(pod.full_name)
    lines = sorted(f"{some(names)}: {cause}" for cause, names in groups.items())
    if len(lines) > _CAUSES_SHOWN:
        lines[_CAUSES_SHOWN - 1 :] = [f"and {len(lines) - _CAUSES_SHOWN + 1} more causes"]
    return tuple(lines)
