"""Makes a preview of a request, with what the node's pods, budgets and volumes would do to it. It only reads."""

from collections.abc import Callable, Sequence
from functools import cache, partial

from msgspec.structs import replace

from nodemend._decisions import preview
from nodemend._decisions.admission.fleet_state import QueueReason
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import ReconcileResult
from nodemend._decisions.stages import detach_volumes, drain, fence, remediate, table
from nodemend._decisions.stages.detach_volumes import Volumes
from nodemend._decisions.stages.remediate import BeforeSignal
from nodemend._decisions.stages.verdicts import Fail
from nodemend._kube.api import ApiError
from nodemend._kube.cluster import Cluster
from nodemend._records.intake import Request
from nodemend._records.ladder import shown
from nodemend._records.objects import Node, Pod
from nodemend._records.reports import PodPreview, Preview, Step
from nodemend._records.run import Run
from nodemend._records.steps import StepCache
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code
from nodemend.config.pools import DEFAULT
from nodemend.providers._installed import provider_names
from nodemend.tasks.remediate import labels_for

_Pods = tuple[tuple[PodPreview, ...], Sequence[Pod], tuple[str, ...]]  # fates; those that keep volumes; stuck ones


class Previewer:
    """For one batch of previews, which share their reads of the budgets."""

    def __init__(self, cluster: Cluster, pods_on: Callable[[str], list[Pod]] | None = None) -> None:
        """Without `pods_on`, each node's pods are read."""
        self._cluster, self._budgets = cluster, cache(cluster.budgets)
        self._pods_on = pods_on or partial(cluster.pods, consistent=False)

    def complete(self, begun: Preview, patch: NodePatch | None, attached: list[str]) -> Preview:
        if patch is None or patch.run is None or begun.verdict == "skipped":
            return begun
        begun = replace(begun, pool=patch.run.pool or DEFAULT)
        if not table.of(patch.run):
            return begun
        node, run = patch.node, patch.run.next or patch.run
        try:
            fates, keepers, stuck = self._fenced(node) if patch.run.fencing else self._drained(patch)
            kept = {volume for pod in keepers for volume in self._cluster.volumes(pod)} if attached else set()
        except ApiError as error:
            return replace(begun, problem=f"its pods could not be read: {error}")
        going, staying = tuple(v for v in attached if v not in kept), tuple(v for v in attached if v in kept)
        found = replace(begun, pods=fates, volumes=going, volumes_kept=staying, fences=bool(patch.run.fencing))
        if not table.signals(run.action) or (patch.run.signal and not patch.run.next):
            return found
        before = () if found.fences else tuple(run.policy.remediate.before)
        found = replace(found, before_jobs=before, verify_jobs=tuple(run.policy.verify.jobs) * (run.action == "reboot"))
        to_signal = patch.run.model_copy(update=dict(run))
        if patch.run.next:
            to_signal.steps = []
        if to_signal.steps:
            found = replace(found, steps=_steps(to_signal), provider=to_signal.provider)
            if not to_signal.step or to_signal.step.reaches_machine:  # only a worker could ask it
                return found
        elif run.policy.remediate.provider not in provider_names():
            return replace(found, provider=run.policy.remediate.provider)
        labels, problem = _signal(node, to_signal, stuck, patch.now)
        return replace(found, labels=labels, provider=to_signal.provider, problem=problem)

    def _drained(self, patch: NodePatch) -> _Pods:
        node, run = patch.node, patch.live
        pods = drain.classify(self._pods_on(node.name), node, run, StepCache(), patch.now)
        namespaces = {pod.metadata.namespace for pod in pods.remaining}
        budgets = [budget for name in namespaces for budget in self._budgets(name)]
        stuck = tuple(pod.full_name for pod in pods.stuck)
        return preview.fates(pods, budgets, run.policy.drain), detach_volumes.keepers(pods, run), stuck

    def _fenced(self, node: Node) -> _Pods:
        going, staying = fence.sort_pods(self._cluster.pods_with_tolerations(node.name), fence.TAINT)
        return preview.fates_in_a_fence(going, staying), staying, ()


def _steps(run: Run) -> tuple[Step, ...]:
    barred = run.action == "reboot" and not run.may_terminate
    return tuple(
        replace(step, result="passed_over", detail=remediate.NOT_FOR_A_FAULT)
        if barred and step.method == "terminate"
        else step
        for step in shown(run.steps)
    )


def _signal(node: Node, run: Run, pods_left: tuple[str, ...], now: float) -> tuple[dict[str, str], str | None]:
    try:
        labels = dict(labels_for(node, run, pods_left, now))
    except Exception as error:  # a provider can raise anything
        return {}, f"would fail: {remediate.refused(run, str(error)).message}"
    # The labels on the Node may be those of the run that this one would follow.
    seen = BeforeSignal(Volumes(), labels={} if run.signal else labels)
    verdict = remediate.decide(node, run, seen, now)
    if isinstance(verdict, Fail):
        return labels, f"would fail: {verdict.message}"
    return labels, None


def begin_preview(result: ReconcileResult, request: Request, reason: QueueReason | None) -> Preview:
    """`reason` is what would keep it queued."""
    name, patch = result.name, result.patch
    if skip := result.skips.get(request.id):
        return Preview(node=name, action=request.action, verdict="skipped", code=skip.outcome.code, why=skip.why)
    if patch is None or patch.run is None:
        return Preview(node=name, action=request.action, verdict="skipped", code="", why="")
    run = patch.run
    action = (run.next or run).action
    if run.state != "queued":
        why = f"it would {'follow' if run.next else 'join'} run {run.id}, which is {run.state}"
        return Preview(node=name, action=action, verdict="joined", code=Code.JOINED, why=why)
    verdict, code, why = "admitted", Code.ADMITTED, "it would start now"
    if reason:
        verdict, code, why = "queued", reason.code, reason.why
    if patch.before and patch.before.state not in UNDER_WAY:
        why += f"; its {patch.before.action} is {patch.before.state} now, and this takes over from it"
    return Preview(node=name, action=action, verdict=verdict, code=code, why=why)
