"""Evict the node's pods."""

from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache, partial

import structlog

from nodemend._decisions.stages import drain as decide
from nodemend._decisions.stages.detach_volumes import may_be_unseen
from nodemend._kube import events
from nodemend._kube.api import ApiError, ConflictError, NotFoundError
from nodemend._records.memory import Event
from nodemend._records.objects import DisruptionBudget, Pod
from nodemend._store import shared_clock
from nodemend._text import colon, rfc3339
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step

log = structlog.get_logger()

_PATIENCE_PAST_DEADLINE = 2  # seconds for which a step still awaits evictions, which a webhook can hold for 30
_PATIENCE_FOR_A_WAVE, _PATIENCE_ONCE_SLOW = 2.0, 0.1  # or a slow webhook's delays would add up
_UNANSWERED = "the API server has not answered yet"


@stage
def drain(step: Step) -> decide.Evictions:
    listed, noted = step.list_pods(), step.cache
    noted.pods_seen, noted.returns = decide.note_arrivals(noted, listed, step.run.policy.drain)
    noted.volumes_in_doubt |= may_be_unseen(listed, step.attached)
    pods = step.classify(listed)
    _tell_deadline(step, [pod for pod, _ in pods.waited_for])
    answers = _evict(step, pods.evict)
    kept = {pod.uid: noted.refused_since[pod.uid] for pod in pods.later if pod.uid in noted.refused_since}
    noted.refused_since = kept | {uid: noted.refused_since.get(uid, step.now) for uid in answers}
    budgets = cache(partial(_budgets, step))
    refused = [pod for pod in pods.evict if pod.uid in answers]
    causes = {
        pod.uid: decide.explain_refusal(pod, budgets(pod.metadata.namespace), answers[pod.uid]) for pod in refused
    }
    selecting = {one.full_name for pod in refused for one in budgets(pod.metadata.namespace) if one.selects(pod)}
    for pod in decide.to_delete(pods, answers, step.run):
        step.confirm()
        _delete(step, pod, causes.pop(pod.uid))
    return decide.Evictions(pods, causes, list(selecting), noted.refused_since)


def _budgets(step: Step, namespace: str) -> list[DisruptionBudget]:
    """They only explain a refusal, which the API server's own answer does too."""
    try:
        return step.cluster.budgets(namespace)
    except ApiError as error:
        log.warning("cannot list PodDisruptionBudgets", namespace=namespace, error=str(error))
        return []


def _tell_deadline(step: Step, pods: list[Pod]) -> None:
    deadline = rfc3339(step.run.deadline)
    untold = [pod for pod in pods if pod.annotations.get(decide.DEADLINE_ANNOTATION) != deadline]
    for pod in untold:
        if shared_clock.now() >= step.run.deadline:
            return
        step.confirm()
        with suppress(ApiError):  # a courtesy: the pod may be gone, or a webhook may guard it
            step.cluster.annotate_pod(pod, decide.DEADLINE_ANNOTATION, deadline)


def _evict(step: Step, pods: list[Pod]) -> dict[str, str]:
    """The API server's answer, by UID, for each pod that it refused. An error on one pod does not spare the others."""
    give_up, patience = max(step.run.deadline, step.now + _PATIENCE_PAST_DEADLINE), _PATIENCE_FOR_A_WAVE
    asked: dict[str, Future[str | None]] = {}
    for wave in decide.waves(pods):
        if (left := give_up - shared_clock.now()) <= 0:
            break
        step.confirm()
        asked |= {pod.uid: step.evictors.submit(_ask, step, pod) for pod in wave}
        if wait([asked[pod.uid] for pod in wave], min(left, patience)).not_done:
            patience = _PATIENCE_ONCE_SLOW
        if any(_about_the_server(future.exception()) for future in asked.values() if future.done()):
            break
    answered, unanswered = wait(asked.values(), max(give_up - shared_clock.now(), 0))
    for future in unanswered:
        future.add_done_callback(_log_failure)
    answers = {pod.uid: asked[pod.uid].result() if asked.get(pod.uid) in answered else _UNANSWERED for pod in pods}
    return {uid: answer for uid, answer in answers.items() if answer}


def _about_the_server(error: BaseException | None) -> bool:
    return error is not None and (not isinstance(error, ApiError) or error.status in (0, 401, 429, 503))


def _log_failure(eviction: Future[str | None]) -> None:
    if error := eviction.exception():
        log.warning("a slow eviction failed", error=str(error))


def _ask(step: Step, pod: Pod) -> str | None:
    try:
        step.cluster.evict(pod)
    except ApiError as error:
        if error.status == 404 or (error.status == 409 and "UID" in error.answer):  # gone, or its name has passed on
            return None
        if not _about_the_pod(error):
            raise
        return error.answer
    if step.run.policy.drain.pod_events:
        _tell_owner(step, pod, "Evicted", f"evicted for {_purpose(step)}")
    return None


def _delete(step: Step, pod: Pod, cause: str) -> None:
    """An eviction would have set the condition, by which a Job's `podFailurePolicy` tells this from a failure."""
    why = f"deleted for {_purpose(step)}, since the drain timed out and drain.on_timeout is force ({cause})"
    try:
        step.cluster.mark_disrupted(pod, why, step.now)
    except ApiError as error:
        log.warning("cannot set DisruptionTarget", pod=pod.full_name, error=str(error))
    with suppress(NotFoundError, ConflictError):
        step.cluster.delete_pod(pod)
        _tell_owner(step, pod, "Deleted", why, warning=True)


def _purpose(step: Step) -> str:
    return colon(f"the {step.run.action} of {step.node.name}, asked by {step.run.by}", step.run.reason)


def _tell_owner(step: Step, pod: Pod, reason: str, text: str, *, warning: bool = False) -> None:
    event = Event(run=step.run.id, reason=reason, message=text, warning=warning, cause=pod.uid, at=step.now)
    events.emit_on_pod(step.cluster.api, pod, event)


def _about_the_pod(error: ApiError) -> bool:
    """A budget or a webhook refuses one pod, and the others can go. Two budgets on one pod give a 500."""
    if error.status == 500:
        return "PodDisruptionBudget" in error.answer or "webhook" in error.answer
    return error.denied or error.status in (400, 403, 422)
