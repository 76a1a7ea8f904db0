"""Draining in three steps: classify the pods, (the task) act on them, decide."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from nodemend._decisions.pod_rules import owner, protected_until, stuck_at, turn, why_it_stays, why_waited_for
from nodemend._decisions.stages.verdicts import Done, Exemption, Wait
from nodemend._records.objects import DisruptionBudget, Node, Pod
from nodemend._records.run import Run
from nodemend._records.snapshots import Drain
from nodemend._records.steps import StepCache, WakeOn
from nodemend._records.times import past
from nodemend._text import count, some
from nodemend._values.codes import Code, EventReason
from nodemend._values.durations import format_duration

DEADLINE_ANNOTATION = "nodemend.io/drain-deadline"
_REFUSAL_SECONDS = 5.0  # after which a pod that refuses eviction no longer holds back those whose turn is later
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
    given_up: list[Pod] = field(default_factory=list)  # under `force`, those that would only come back again
    exemptions: tuple[Exemption, ...] = ()

    @property
    def remaining(self) -> list[Pod]:
        return [*self.evict, *self.later, *self.stopping, *self.returning, *(pod for pod, _ in self.waited_for)]


@dataclass(frozen=True)
class Evictions:
    pods: Pods
    refusals: Mapping[str, str]  # the cause, by UID, for each pod in `pods.evict` that is not on its way out
    budgets: Sequence[str] = ()  # those that select the refused pods
    refused_since: Mapping[str, float] = field(default_factory=dict)  # by UID


def classify(pods: Iterable[Pod], node: Node, run: Run, cache: StepCache, now: float) -> Pods:
    policy, found = run.policy.drain, Pods()
    for pod in pods:
        if why_it_stays(pod, policy):
            found.staying.append(pod)
        elif pod.deleting and now >= stuck_at(pod, node, policy):
            found.stuck.append(pod)
        elif pod.deleting:
            found.stopping.append(pod)
        elif cache.returns.get(owner(pod), 0) > _RETURNS_ALLOWED:
            (found.given_up if run.forced else found.returning).append(pod)
        elif (why := why_waited_for(pod, policy, now)) and node.ready != "Unknown" and not run.forced:
            found.waited_for.append((pod, why))
        else:
            found.evict.append(pod)
    # A budget may open only once a later pod has gone, as Longhorn's does when its volumes' users have left.
    refusing = {uid for uid, since in cache.refused_since.items() if now >= _passed_over_at(since, run, now)}
    leaving = [pod for pod in found.evict if pod.uid not in refusing]
    first = min(map(turn, [*leaving, *found.stopping, *(pod for pod, _ in found.waited_for)]), default=math.inf)
    found.later = [pod for pod in found.evict if turn(pod) > first]
    found.evict = [pod for pod in found.evict if turn(pod) <= first]
    found.exemptions = _exemptions(found, node, policy)
    return found


def to_delete(pods: Pods, refused: Collection[str], run: Run) -> list[Pod]:
    """Under `force`, the refused pods to delete now. Any may serve another's volume, so those with one go first."""
    if not run.forced or pods.later:
        return []
    waiting = [pod for pod in pods.evict if pod.uid in refused]
    users = [pod for pod in (*pods.evict, *pods.stopping) if pod.claims]
    if users:
        waiting = [pod for pod in waiting if pod.claims]
    first = min(map(turn, waiting), default=0)
    return [pod for pod in waiting if turn(pod) == first]


def note_arrivals(cache: StepCache, pods: Sequence[Pod], policy: Drain) -> tuple[set[str], dict[str, int]]:
    """The pods now present, and how often each owner has put new ones here since the drain began."""
    present = {pod.uid for pod in pods}
    if cache.pods_seen is None:
        return present, {}
    owners = {owner(pod) for pod in pods if pod.uid not in cache.pods_seen and not why_it_stays(pod, policy)}
    return present, cache.returns | {name: cache.returns.get(name, 0) + 1 for name in owners}


def waves(pods: Iterable[Pod]) -> Iterator[list[Pod]]:
    """Pods to evict at once. One owner's go one by one, since evictions that race for a budget are retried slowly."""
    by_owner = defaultdict(list)
    for pod in pods:
        by_owner[owner(pod) if pod.controller else pod.uid].append(pod)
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
        budgets=sorted(seen.budgets),
    )
    policy, times = run.policy.drain, [now + (_RECHECK_REFUSED if refused else _RECHECK)]
    times += [_look_again_at(pod, node, policy, now) for pod in stopping]
    times += [protected_until(pod, policy) for pod, _ in pods.waited_for]
    if pods.later:
        times += [_passed_over_at(since, run, now) for since in seen.refused_since.values()]
    recheck = min(time for time in times if time > now) - now
    details = _by_cause(blocked) + _by_cause((pod, "stopping") for pod in stopping)
    if not blocked:
        return Wait(Code.PODS_STOPPING, "draining", details, recheck=recheck, wake_on=wake_on)
    cause = "\n".join(sorted({why for _, why in blocked}))
    return Wait(Code.DRAIN_BLOCKED, "drain blocked", details, cause, recheck, wake_on)


def on_timeout(run: Run) -> str:
    """`force` gets one more timeout, and after that the run fails."""
    return "fail" if run.forced else run.policy.drain.on_timeout


def _passed_over_at(refused_since: float, run: Run, now: float) -> float:
    return past(refused_since, now) + min(_REFUSAL_SECONDS, run.policy.drain.timeout / 4)


def _look_again_at(pod: Pod, node: Node, policy: Drain, now: float) -> float:
    if pod.deleting:
        return stuck_at(pod, node, policy)
    return now + max(policy.stuck_after, 1)  # it was evicted just now, and shows its grace period at the next look


def _keeps_returning(pod: Pod) -> str:
    return f"{owner(pod)} keeps putting pods on the cordoned node; `drain.skip` would leave them in place"


def _exemptions(pods: Pods, node: Node, policy: Drain) -> tuple[Exemption, ...]:
    found = []
    if pods.stuck:
        names, late = some(pod.full_name for pod in pods.stuck), format_duration(policy.stuck_after)
        since = "after its deletion began" if node.ready == "Unknown" else "past the grace period"
        found.append(Exemption(EventReason.POD_STUCK, f"going on without {names}: still terminating {late} {since}"))
    if pods.given_up:
        text = f"going on with the pods of {some(set(map(owner, pods.given_up)))} in place: they keep coming back"
        found.append(Exemption(EventReason.PODS_LEFT, text))
    if node.ready == "Unknown":
        text = "Ready is Unknown, so neither marked pods, grace periods nor volumes are waited for"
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
