"""The `dry_run` setting: the same decisions and admission, with what would go onto each Node kept in Redis."""

from msgspec.structs import replace

from nodemend._decisions import preview
from nodemend._decisions.admission.fleet_state import QueueReason
from nodemend._decisions.admission.limits import Admission
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.result import ReconcileResult, Skip
from nodemend._decisions.runs import transitions
from nodemend._decisions.scope import Exclusion
from nodemend._records import keys
from nodemend._records.explanations import explanation
from nodemend._records.intake import Command, Reply, Request
from nodemend._records.memory import Event
from nodemend._store import dry_run
from nodemend._values.codes import Code
from nodemend._values.digests import digest
from nodemend.workers.controller.decider import WorkItem
from nodemend.workers.controller.previews import Previewer, begin_preview
from nodemend.workers.controller.reconciler import Reconciler

_KEPT = (keys.MEMORY, keys.FAULTS)
_HIDDEN = (*_KEPT, keys.RUN, keys.FENCED)
# Nothing is repaired, so an event's fault would stand for ever and, over a trial week, trip the breaker.
_AS_IF_REPAIRED_AFTER = 3600


class DryRunReconciler(Reconciler):
    """Each run ends as soon as it has been decided, as `skipped` with the code DryRun and what it would have done."""

    def turn(self) -> tuple[list[WorkItem], Admission]:
        decided = self._decide_next()
        drafts = {name: item.result.patch for name, item in decided.items() if item.result.patch}
        waiting = {name: (patch.node, patch.run) for name, patch in drafts.items() if patch.run}
        queue_reasons = self.budget.would_admit(waiting, self.cache.fleet_state(drafts)).queue_reasons
        previewer = Previewer(self.cluster)
        for name, patch in drafts.items():
            result = decided[name].result
            _tell_other_changes(result, patch)
            if patch.run:
                self._conclude(result, patch, queue_reasons.get(name), previewer)
            self._keep(patch)
        self.workqueue.may_wait.clear()
        return [self._finish(item) for item in decided.values()], Admission({})

    def _decide(self, name: str) -> WorkItem:
        """A real run, from before the setting was switched on, is hidden here and left as it is."""
        node = self.cache.node(name)
        if node:
            theirs = {key: value for key, value in node.annotations.items() if key not in _HIDDEN}
            node = replace(node, metadata=replace(node.metadata, annotations=theirs | dry_run.load(self.redis, name)))
        item = self._decided(name, node)
        for given in item.inputs.values():
            if isinstance(given, Command):
                item.result.replies[given.id] = Reply(refusal=f"{name}: dry_run is on, so there is nothing to steer")
        return item

    def _conclude(
        self, result: ReconcileResult, patch: NodePatch, reason: QueueReason | None, previewer: Previewer
    ) -> None:
        run, name = patch.live, result.name
        begun = begin_preview(result, Request(id=run.id, node=name, action=run.action), reason)
        why = explanation(name, preview.summary(previewer.complete(begun, patch, self.cache.attachments.volumes(name))))
        outcome = transitions.outcome_of(run, "skipped", Code.DRY_RUN, why, patch.now)
        event = Event(run=run.id, reason=Code.DRY_RUN, message=why.message, at=patch.now)
        result.skips[run.id] = Skip(outcome, event, standing=False)
        patch.run, patch.memory.events = None, []

    def _keep(self, patch: NodePatch) -> None:
        name, now = patch.node.name, patch.now
        patch.events.clear()
        ends = {key: fault.since + _AS_IF_REPAIRED_AFTER for key, fault in patch.faults.items() if fault.identity}
        patch.faults = {key: fault for key, fault in patch.faults.items() if ends.get(key, now + 1) > now}
        if later := [end for end in ends.values() if end > now]:
            self.decider.recheck_at[name] = min(*later, self.decider.recheck_at.get(name, later[0]))
        patch.memory.protected = False
        kept = {key: text for key, text in patch.stored().items() if key in _KEPT}
        if kept != {key: patch.node.annotations[key] for key in _KEPT if key in patch.node.annotations}:
            dry_run.keep(self.redis, name, kept)
        self.cache.pretend(patch)


def _tell_other_changes(result: ReconcileResult, patch: NodePatch) -> None:
    node = patch.node
    edits = [f"add the taint {taint.key}" for taint in patch.taints if taint not in node.spec.taints]
    edits += [f"lift the taint {taint.key}" for taint in node.spec.taints if taint not in patch.taints]
    if patch.memory.protected:
        edits.append("protect it with finalizers")
    request = Request(
        id=digest(node.uid, "marks"), node=node.name, action="mark", by="gates and protection", at=patch.now
    )
    if edits:
        result.skip(request, Exclusion(Code.DRY_RUN, f"would {', '.join(edits)}"), episode="")
    else:
        result.skips_over.add(request.id)
