"""Power a dead node's machine off, prove it, and free its pods and volumes."""

from nodemend._decisions.stages import calls
from nodemend._decisions.stages import fence as decide
from nodemend._decisions.stages.fence import Left, Seen
from nodemend._decisions.stages.machines import Reading
from nodemend._decisions.stages.power import pause_left
from nodemend._kube.api import ApiError
from nodemend._records.fencing import Fence
from nodemend._records.objects import Pod
from nodemend._records.steps import VOLUMES_UNKNOWN
from nodemend.tasks import power
from nodemend.tasks.census import read_heartbeat
from nodemend.tasks.check import read_once
from nodemend.tasks.stage import stage
from nodemend.tasks.step import Step

_DELETIONS_AT_ONCE = 32


@stage
def fence(step: Step) -> Seen:
    assert step.run.fence is not None
    if step.run.fence.proved:
        return _free(step)
    power.call_if_intended(step, decide.may_send)
    seen, run = Seen(step.call_result(), api_server_away_at=step.api_server_away_at), step.run
    assert run.fence is not None
    if step.caller.called or calls.pending(run, seen.call, step.now):
        return seen
    if run.signal and not run.fence.confirmed_by:
        if pause_left(run.signal, step.now) > 0 and (run.signal.landed() or not decide.may_be_off_already(run.signal)):
            return seen
        seen.readings = {run.provider: power.read(step)}
    seen.heartbeat = read_heartbeat(step.cluster, step.node.name)
    if decide.may_power_off(step.node, run, run.fence, step.now):
        _prepare(step, run.fence, seen)
    return seen


def _prepare(step: Step, fence: Fence, seen: Seen) -> None:
    """The breaker comes first, since a failed network takes the BMCs with it; and last, since a BMC can be slow."""
    seen.breaker = _breaker(step, fence)
    if not (seen.readings or decide.obstacle(step.run, fence, seen, step.now)):
        seen.readings = _read_candidates(step, fence)
        seen.breaker = _breaker(step, fence)
        step.confirm()  # Kubernetes taints a node that has just died, and a conflict would cost a whole look
        seen.heartbeat = read_heartbeat(step.cluster, step.node.name)
    seen.intent_id = step.caller.offer()


def _breaker(step: Step, fence: Fence) -> str:
    return "" if fence.asked_by else step.census.breaker(step.run.pool)


def _read_candidates(step: Step, fence: Fence) -> dict[str, Reading]:
    readings = {}
    for _, candidate in decide.candidates(step.run, fence):
        reading = readings[candidate.provider] = read_once(step, candidate.provider)
        if decide.problem_with(step.node, candidate, reading) is None:
            break
    return readings


def _free(step: Step) -> Seen:
    listed = step.cluster.pods_with_tolerations(step.node.name)
    step.confirm()
    heartbeat, taint = read_heartbeat(step.cluster, step.node.name), decide.taint_on(step.node)
    if taint is None or not decide.stands(step.node, step.run, heartbeat):
        return Seen(heartbeat=heartbeat)
    going, staying = decide.sort_pods(listed, taint)
    unevicted = {pod.full_name for pod in going if decide.awaits_eviction(step.node, pod, step.now)}
    going = sorted((pod for pod in going if pod.full_name not in unevicted), key=lambda pod: not pod.claims)
    refusals: dict[str, str] = {}
    for start in range(0, len(going), _DELETIONS_AT_ONCE):
        step.confirm()
        wave = going[start : start + _DELETIONS_AT_ONCE]
        answers = step.evictors.map(lambda pod: _delete(step, pod), wave)
        refusals |= {pod.full_name: why for pod, why in zip(wave, answers, strict=True) if why}
    if unevicted:  # it looks again in a moment, and the volumes cost a list of the whole cluster's
        return Seen(heartbeat=heartbeat, left=Left(unevicted=unevicted))
    kept = {volume for pod in staying for volume in step.cluster.volumes(pod)}
    volumes = set(step.attached) - kept - {VOLUMES_UNKNOWN}
    if not (volumes or refusals) or VOLUMES_UNKNOWN in step.attached:  # the power-on must not rest on a watch
        volumes = set(step.cluster.attached(step.node.name)) - kept
    return Seen(heartbeat=heartbeat, left=Left(refusals, volumes))


def _delete(step: Step, pod: Pod) -> str | None:
    """Why the pod could not be deleted. One that a finalizer keeps must be seen to have ended, as a Job's does."""
    try:
        if pod.metadata.finalizers and not pod.finished:
            step.cluster.mark_disrupted(pod, f"{step.node.name} is fenced: its machine is off", step.now, failed=True)
        step.cluster.force_delete_pod(pod)
    except ApiError as error:
        gone = error.status == 404 or (error.status in (409, 422) and "uid" in error.answer.lower())
        return None if gone else str(error)
    return None
