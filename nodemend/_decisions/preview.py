"""What a drain would do to each pod, from the classification that a real one uses."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from nodemend._decisions.pod_rules import why_it_stays
from nodemend._decisions.stages import drain, table
from nodemend._decisions.stages.drain import Pods
from nodemend._records.objects import DisruptionBudget, Pod
from nodemend._records.reports import PodPreview, Preview
from nodemend._records.snapshots import Drain
from nodemend._text import count, some
from nodemend._values.actions import step_title

_ORDER = ("block", "wait", "evict", "stay")


def fates(pods: Pods, budgets: Sequence[DisruptionBudget], policy: Drain) -> tuple[PodPreview, ...]:
    found = [*_evictions(pods, budgets), *((pod, "wait", why) for pod, why in pods.waited_for)]
    found += [(pod, "wait", "already stopping") for pod in pods.stopping]
    found += [(pod, "stay", "stuck, so it counts as gone") for pod in pods.stuck]
    found += [(pod, "stay", why_it_stays(pod, policy) or "") for pod in pods.staying]
    return tuple(_pod(*one) for one in sorted(found, key=lambda one: (_ORDER.index(one[1]), one[0].full_name)))


def fates_in_a_fence(going: Iterable[Pod], staying: Iterable[Pod]) -> tuple[PodPreview, ...]:
    found = [_pod(pod, "evict", "deleted without grace, once the machine is off") for pod in going]
    return (*found, *(_pod(pod, "stay", "it tolerates the out-of-service taint") for pod in staying))


def summary(preview: Preview) -> str:
    """One sentence, for the history of an engine that runs dry."""
    if preview.verdict == "queued":
        start = f"would queue ({preview.why}), then {preview.action}"
    else:
        start = f"would {preview.action}"
    numbers = Counter(pod.fate for pod in preview.pods)
    parts = [start]
    if preview.fences:
        parts.append(f"power it off first, and delete {count(numbers['evict'], 'pod')}")
    elif table.for_action(preview.action):
        parts.append(f"evict {count(numbers['evict'], 'pod')}")
    for fate, verb in (("wait", "wait for"), ("block", "be blocked by")):
        if numbers[fate]:
            parts.append(f"{verb} {some(pod.name for pod in preview.pods if pod.fate == fate)}")
    parts += [f"set {key}={value}" for key, value in preview.labels.items()]
    if usable := [step_title(step.method, step.provider) for step in preview.steps if step.result == "pending"]:
        parts.append(f"try {', then '.join(usable)}")
    return "; ".join([*parts, *filter(None, [preview.problem])])


def _evictions(pods: Pods, budgets: Sequence[DisruptionBudget]) -> Iterator[tuple[Pod, str, str]]:
    """The API server's rule: each healthy pod uses up one of its budget's disruptions."""
    used: Counter[str] = Counter()
    for pod in (*pods.evict, *pods.later):
        selecting = [budget for budget in budgets if budget.selects(pod)] if pod.status.phase != "Pending" else []
        if len(selecting) == 1 and not selecting[0].guards(pod):
            selecting = []
        if len(selecting) == 1:
            used[selecting[0].uid] += 1
        if not selecting or (len(selecting) == 1 and used[selecting[0].uid] <= selecting[0].status.disruptions_allowed):
            yield pod, "evict", "after the others" if pod in pods.later else ""
        elif len(selecting) == 1 and (allowed := selecting[0].status.disruptions_allowed):
            pace = f"PodDisruptionBudget {selecting[0].full_name} allows {count(allowed, 'eviction')} at a time"
            yield pod, "wait", f"{pace}, so it goes once others are healthy elsewhere"
        else:
            yield pod, "block", drain.explain_refusal(pod, selecting, "")


def _pod(pod: Pod, fate: str, why: str) -> PodPreview:
    goes = fate != "stay"
    empty_dirs = tuple(volume.name for volume in pod.spec.volumes if volume.empty_dir and goes)
    return PodPreview(
        name=pod.full_name, fate=fate, why=why, recreated=bool(pod.controller) or not goes, empty_dirs=empty_dirs
    )
