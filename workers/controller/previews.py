"""Makes a preview of a plan, and of what the node's pods, budgets and volumes would do to it. It only reads."""

from functools import cache

from msgspec.structs import replace

from nodemend._decisions import preview
from nodemend._decisions.admission.limits import QueueReason
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import ReconcileResult
from nodemend._decisions.stages import detach_volumes, drain, remediate
from nodemend._decisions.stages.verdicts import Done, Fail
from nodemend._kube.api import ApiError
from nodemend._kube.cluster import Cluster
from nodemend._records.intake import UNDER_WAY, Request
from nodemend._records.objects import Node
from nodemend._records.reports import Preview
from nodemend._records.run import Run
from nodemend.tasks.remediate import labels_for


class Previewer:
    """For one batch of previews, which share their reads of the budgets."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._budgets = cluster, cache(cluster.budgets)

    def complete(self, begun: Preview, patch: NodePatch | None, attached: list[str]) -> Preview:
        if patch is None or patch.run is None or patch.run.action == "cordon" or begun.verdict == "skipped":
            return begun
        node, run = patch.node, patch.run.next or patch.run
        try:
            pods = drain.classify(self._cluster.pods(node.name, consistent=False), node, patch.run, {}, patch.now)
            namespaces = {pod.metadata.namespace for pod in pods.remaining}
            fates = preview.fates(pods, [budget for name in namespaces for budget in self._budgets(name)])
            keepers = detach_volumes.keepers(pods, patch.run) if attached else []
            kept = {volume for pod in keepers for volume in self._cluster.volumes(pod)}
        except ApiError as error:
            return replace(begun, problem=f"its pods could not be read: {error}")
        going, staying = tuple(v for v in attached if v not in kept), tuple(v for v in attached if v in kept)
        found = replace(begun, pods=fates, volumes=going, volumes_kept=staying)
        if run.action == "drain" or (patch.run.signal and not patch.run.next):
            return found
        to_signal = patch.run.model_copy(update=dict(run))
        labels, problem = _signal(node, to_signal, tuple(pod.full_name for pod in pods.stuck), patch.now)
        return replace(found, labels=labels, provider=run.policy.remediate.provider, problem=problem)


def _signal(node: Node, run: Run, pods_left: tuple[str, ...], now: float) -> tuple[dict[str, str], str | None]:
    try:
        labels = dict(labels_for(node, run, pods_left, now))
    except Exception as error:  # a provider can raise anything
        return {}, f"would fail: {remediate.refused(run, str(error)).message}"
    ours = run.signal is not None  # the label of the run that this one would follow
    verdicts = (remediate.obstacle(node, run, Done("")), None if ours else remediate.send(node, run, labels, Done("")))
    return labels, next((f"would fail: {v.message}" for v in verdicts if isinstance(v, Fail)), None)


def begin_preview(result: ReconcileResult, request: Request, reason: QueueReason | None) -> Preview:
    """`hold` is what would keep it queued."""
    name, run = result.name, result.patch.run if result.patch else None
    if (skip := result.skips.get(request.id)) or run is None:
        code, why = (skip.outcome.code, skip.why) if skip else ("", "")
        return Preview(node=name, action=request.action, verdict="skipped", code=code, why=why)
    action = (run.next or run).action
    if run.state != "queued":
        why = f"it would {'follow' if run.next else 'join'} run {run.id}, which is {run.state}"
        return Preview(node=name, action=action, verdict="joined", code="Joined", why=why)
    code, why = (reason.code, reason.why) if reason else ("Admitted", "it would start now")
    if result.patch and (before := result.patch.before) and before.state not in UNDER_WAY:
        why += f"; its {before.action} is {before.state} now, and this takes over from it"
    return Preview(node=name, action=action, verdict="queued" if reason else "admitted", code=code, why=why)
