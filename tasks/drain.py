"""Evict the node's pods."""

from concurrent.futures import wait
from contextlib import suppress
from functools import cache

from nodemend._decisions.stages import drain as decide
from nodemend._decisions.stages.detach_volumes import may_be_unseen
from nodemend._kube.api import ApiError, NotFoundError
from nodemend._records.objects import Pod
from nodemend._text import rfc3339
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step


@stage
def drain(step: Step) -> decide.Evictions:
    listed = step.list_pods()
    step.cache.pods_seen, step.cache.returns = decide.note_arrivals(step.cache, listed)
    step.cache.volumes_in_doubt |= may_be_unseen(listed, step.attached)
    pods = step.classify(listed)
    _tell_deadline(step, [pod for pod, _ in pods.waited_for])
    answers = _evict(step, pods.evict)
    budgets = cache(step.cluster.budgets)
    refusals = {
        pod.uid: decide.explain_refusal(pod, budgets(pod.metadata.namespace), answers[pod.uid])
        for pod in pods.evict
        if pod.uid in answers
    }
    return decide.Evictions(pods, refusals)


def _tell_deadline(step: Step, pods: list[Pod]) -> None:
    deadline = rfc3339(step.run.deadline)
    untold = [pod for pod in pods if pod.annotations.get(decide.DEADLINE_ANNOTATION) != deadline]
    for pod in untold:
        step.confirm()
        with suppress(ApiError):  # a courtesy: the pod may be gone, or a webhook may guard it
            step.cluster.annotate_pod(pod, decide.DEADLINE_ANNOTATION, deadline)


def _evict(step: Step, pods: list[Pod]) -> dict[str, str]:
    """The API server's answer, by UID, for each pod that it refused."""
    answers: dict[str, str] = {}
    for wave in decide.waves(pods):
        step.confirm()
        asked = {pod.uid: step.evictors.submit(_remove, step, pod) for pod in wave}
        wait(asked.values())  # so that none outlives the step if another fails
        answers |= {uid: answer for uid, future in asked.items() if (answer := future.result())}
    return answers


def _remove(step: Step, pod: Pod) -> str | None:
    try:
        step.cluster.evict(pod)
    except ApiError as error:
        if error.status == 404 or (error.status == 409 and "UID" in error.answer):  # gone, or its name has passed on
            return None
        if not _about_the_pod(error):
            raise
        if not step.run.forced:
            return error.answer
        with suppress(NotFoundError):
            step.cluster.delete_pod(pod)
    return None


def _about_the_pod(error: ApiError) -> bool:
    """A budget or a webhook refuses one pod, and the others can go. Two budgets on one pod give a 500."""
    if error.status == 429:
        return "DisruptionBudget" in error.causes or "denied the request" in error.answer
    if error.status == 500:
        return "PodDisruptionBudget" in error.answer or "webhook" in error.answer
    return error.status in (400, 403, 422)
