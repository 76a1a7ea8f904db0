"""Previews a request for many nodes: the same decisions, order and admission as for a real one, on drafts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace as with_fields

from msgspec.structs import replace

from nodemend._decisions import reconcile
from nodemend._decisions.admission import limits
from nodemend._decisions.admission.fleet_state import QueueReason, turns_of
from nodemend._decisions.admission.limits import Admission
from nodemend._decisions.result import ReconcileResult
from nodemend._decisions.rolls.forecast import Forecast
from nodemend._decisions.rolls.membership import options_of, roll_of
from nodemend._decisions.rolls.order import awaiting_idle
from nodemend._kube.cluster import Cluster
from nodemend._records.intake import Request
from nodemend._records.objects import Node, Pod
from nodemend._records.reports import Preview
from nodemend._records.run import Run
from nodemend._store import shared_clock
from nodemend.workers.controller.previews import Previewer, begin_preview
from nodemend.workers.controller.reconciler import Reconciler

_READ_AT_MOST = 100  # nodes whose pods are read afresh; for more, the watch's summaries serve


class BatchPreview:
    """It copies what it needs from the leader's loop, so that `make` can run on another thread."""

    def __init__(self, cluster: Cluster, reconciler: Reconciler, request: Request, names: Sequence[str]) -> None:
        cache = reconciler.cache
        self._cluster, self._request, self._now = cluster, request, shared_clock.now()
        self._contexts = {name: reconciler.decider.context(name) for name in names}
        self._volumes = {name: cache.attachments.volumes(name) for name in names}
        self._nodes = {name: entry.node for name, entry in cache.entries.items()}
        self._pods, self._pods_in_step = cache.pods.snapshot(), cache.pods.in_step
        self._waiting, self._ledger = reconciler.waiting({}), reconciler.budget.ledger
        self._fleet_state = cache.fleet_state({})

    def make(self) -> list[Preview]:
        results = {name: self._decide(name, number) for number, name in enumerate(self._contexts)}
        patches = (result.patch for result in results.values() if result.patch)
        queued = {one.node.name: (one.node, one.run) for one in patches if one.run and one.run.state == "queued"}
        forecast = Forecast(self._nodes, self._pods, self._now)
        admission = self._admit(self._waiting | queued, forecast)
        own = [name for name in admission.order if name in queued and self._request.id not in results[name].skips]
        turns = {name: turn for turn, name in enumerate(own, 1)}
        canaries = [name for name in own if roll_of(queued[name][1])][: self._request.canary]
        effects = forecast.effects({name: queued[name][1] for name in own})
        from_the_watch = len(results) > _READ_AT_MOST and self._pods_in_step
        previewer, found = Previewer(self._cluster, self._pods_on if from_the_watch else None), []
        for name, result in results.items():
            preview = begin_preview(result, self._request, admission.queue_reasons.get(name))
            if name in turns:
                preview = replace(preview, turn=turns[name], canary=name in canaries, **effects[name]._asdict())
            found.append(previewer.complete(preview, result.patch, self._volumes[name]))
        return found

    def _decide(self, name: str, number: int) -> ReconcileResult:
        context = self._contexts[name]
        asked = replace(self._request, node=name, at=self._now - context.skew + number / 1e6)
        return reconcile.reconcile(name, self._nodes.get(name), [asked], context)

    def _admit(self, waiting: Mapping[str, tuple[Node, Run]], forecast: Forecast) -> Admission:
        planned = (pair for pair in waiting.values() if pair[1].state == "queued" and roll_of(pair[1]))
        candidates = {node.name: forecast.candidate(node, run) for node, run in planned}

        def roll_reason(node: Node, run: Run) -> QueueReason | None:
            if not candidates[node.name].awaits_idle:
                return None
            return awaiting_idle(candidates[node.name].load, options_of(run).idle_until, self._now)

        turns = turns_of(forecast.order(candidates.values()), (one.created for one in candidates.values()))
        return limits.admit(
            waiting.values(), self._ledger, with_fields(self._fleet_state, turns=turns, roll_reason=roll_reason)
        )

    def _pods_on(self, name: str) -> list[Pod]:
        return [pod.unpacked() for pod in self._pods.get(name, ())]
