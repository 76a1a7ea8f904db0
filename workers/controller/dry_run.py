"""The `dry_run` setting: the same planning and admission, with what would go onto each Node kept in Redis."""

from msgspec.structs import replace

from nodemend._decisions import preview
from nodemend._decisions.admission.limits import Admission, Hold
from nodemend._decisions.node_patch import Change
from nodemend._decisions.result import Planned, Skip
from nodemend._decisions.runs import transitions
from nodemend._decisions.scope import Exclusion
from nodemend._records import run as record
from nodemend._records.fault_keys import digest
from nodemend._records.intake import Command, Reply, Request
from nodemend._records.run import Notice
from nodemend._store import dry_run
from nodemend.workers.controller.decider import Settled
from nodemend.workers.controller.previews import Inspection, begin_preview
from nodemend.workers.controller.reconciler import Reconciler

_KEPT = (record.MEMORY, record.FAULTS)
# Nothing is repaired, so an event's fault would stand for ever and, over a trial week, trip the breaker.
_AS_IF_REPAIRED_AFTER = 3600


class Rehearsal(Reconciler):
    """Each run ends as soon as it has been decided, as `skipped` with the code DryRun and what it would have done."""

    def turn(self) -> tuple[list[Settled], Admission]:
        batch = self._plan_batch()
        drafts = {name: item.planned.change for name, item in batch.items() if item.planned.change}
        waiting = {name: (change.node, change.run) for name, change in drafts.items() if change.run}
        held = self.places.would_admit(waiting, self.view.situation(drafts)).held
        inspection = Inspection(self.cluster)
        for name, change in drafts.items():
            planned = batch[name].planned
            _tell_other_changes(planned, change)
            if change.run:
                self._conclude(planned, change, held.get(name), inspection)
            self._keep(change)
        self.work.may_wait.clear()
        return [self._finish(item) for item in batch.values()], Admission({})

    def _plan(self, name: str) -> Settled:
        """A real run, from before the setting was switched on, is hidden here and left as it is."""
        node = entry.node if (entry := self.view.entries.get(name)) else None
        if node:
            theirs = {key: value for key, value in node.annotations.items() if key not in (*_KEPT, record.RUN)}
            node = replace(node, metadata=replace(node.metadata, annotations=theirs | dry_run.load(self.redis, name)))
        item = self.planner.plan(name, node)
        for given in item.inputs.values():
            if isinstance(given, Command):
                item.planned.replies[given.id] = Reply(refusal=f"{name}: dry_run is on, so there is nothing to steer")
        return item

    def _conclude(self, planned: Planned, change: Change, hold: Hold | None, inspection: Inspection) -> None:
        run, name = change.live, planned.name
        begun = begin_preview(planned, Request(id=run.id, node=name, action=run.action), hold)
        message = f"{name}: {preview.summary(inspection.complete(begun, change, self.view.attachments.volumes(name)))}"
        outcome = transitions.outcome_of(run, "skipped", "DryRun", message, change.now)
        notice = Notice(run=run.id, reason="DryRun", message=message, at=change.now)
        planned.skips[run.id] = Skip(outcome, notice, standing=False)
        change.run, change.memory.notices = None, []

    def _keep(self, change: Change) -> None:
        name, now = change.node.name, change.now
        change.notices.clear()
        ends = {key: fault.since + _AS_IF_REPAIRED_AFTER for key, fault in change.faults.items() if fault.identity}
        change.faults = {key: fault for key, fault in change.faults.items() if ends.get(key, now + 1) > now}
        if later := [end for end in ends.values() if end > now]:
            self.planner.recheck_at[name] = min(*later, self.planner.recheck_at.get(name, later[0]))
        change.memory.protected = False
        annotations = change.stored()
        kept = {key: text for key in _KEPT if (text := annotations[key])}
        if kept != {key: change.node.annotations[key] for key in _KEPT if key in change.node.annotations}:
            dry_run.keep(self.redis, name, kept)
        self.view.pretend(change)


def _tell_other_changes(planned: Planned, change: Change) -> None:
    node = change.node
    edits = [f"add the taint {taint.key}" for taint in change.taints if taint not in node.spec.taints]
    edits += [f"lift the taint {taint.key}" for taint in node.spec.taints if taint not in change.taints]
    edits += ["protect it with finalizers"] * change.memory.protected
    request = Request(
        id=digest(node.uid, "marks"), node=node.name, action="mark", by="gates and protection", at=change.now
    )
    if edits:
        planned.skip(request, Exclusion("DryRun", f"would {', '.join(edits)}"), episode="")
    else:
        planned.skips_over.add(request.id)
