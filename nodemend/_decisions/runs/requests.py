"""What a request does to a node: open a run, join one, upgrade it, or follow it."""

from collections.abc import Mapping
from typing import Any

from nodemend._decisions import resources
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.rolls.membership import roll_of
from nodemend._decisions.runs import batches, policies, transitions
from nodemend._decisions.runs.endings import final_state
from nodemend._decisions.stages import table
from nodemend._records.objects import Node
from nodemend._records.rolls import RollOptions
from nodemend._records.run import Demand, Run, RunRequest, RunSpec
from nodemend._records.snapshots import Contract, GateCondition, Policy
from nodemend._text import some
from nodemend._values.actions import UNDER_WAY, strength
from nodemend._values.codes import Code, EventReason
from nodemend._values.selectors import matches
from nodemend.config import policy as config
from nodemend.config.settings import Settings

_JOINS_KEPT = 32
_NOTES_KEPT = 3


def spec_for(node: Node, request: RunRequest, policy: config.Policy, settings: Settings) -> RunSpec:
    """Fix the settings that the run will keep."""
    gates = [gate for gate in settings.gates if matches(gate.nodes, node.labels)]
    return RunSpec(
        **dict(request) | {"pool": settings.pool_for(node.labels)},
        policy=Policy.of(policy),
        label=Contract.of(settings.label),
        gates={gate.name: list(map(GateCondition.of, gate.conditions)) for gate in gates},
        ignore_labels=settings.ignore_labels,
        resources=resources.offered(node),
    )


def demand(request: RunRequest) -> Demand:
    return Demand(wants=request.action, reason=request.reason, by=request.by)


def submit(patch: NodePatch, spec: RunSpec, overrides: Mapping[str, Any]) -> str:
    """Returns the id of the run that now stands for the request."""
    run = patch.run
    before = None
    if run and (spec.batch or run.batched):
        before = run.model_copy(deep=True)
    if run is None:
        transitions.queue(patch, spec)
        run_id = spec.id
    elif run.state == "failed" and _starts_anew(run, spec, overrides):
        transitions.close(patch, "failed")
        transitions.queue(patch, spec)
        run_id = spec.id
    elif run.signal:
        run_id = _after_signal(patch, run, spec, overrides)
    else:
        _before_signal(patch, run, spec, overrides)
        run_id = run.id
    batches.note(patch, before, spec)
    if run_id != spec.id and "person" in spec.demands:
        _note_what_was_not_taken(patch, spec.id, run_id, overrides)
    return run_id


def _starts_anew(failed: Run, spec: RunSpec, overrides: Mapping[str, Any]) -> bool:
    """Otherwise only a `retry` or a stronger request restarts it."""
    if failed.cordon is None and (spec.action != failed.action or not spec.planned):
        return True  # it failed before its cordon, which this one must not go without
    return bool(spec.batch) and is_a_rerun(failed, spec.action, spec.roll.canary if spec.roll else 0, overrides)


def is_a_rerun(run: Run, action: str, canary: int, overrides: Mapping[str, Any]) -> bool:
    """Whether a batch that asks for this tries another batch's failed run again."""
    is_the_same = run.state == "failed" and bool(run.batch) and run.planned and action == run.action
    return is_the_same and bool(canary or "kernel" in (overrides.get("verify") or ()))


def _note_what_was_not_taken(patch: NodePatch, request_id: str, run_id: str, overrides: Mapping[str, Any]) -> None:
    run = patch.live
    joined = run.next if run.next and run.next.id == run_id else run
    if not (keys := policies.not_taken(overrides, joined.policy)):
        return
    note = f"the request joined run {run_id}, which keeps its own {some(keys, 4)}"
    if run.state == "running" and any(key.endswith(".timeout") for key in keys):
        note += f"; `nodemend extend {patch.node.name} DURATION` moves the deadline of its current stage"
    elif run.state not in UNDER_WAY:
        note += "; `nodemend retry` takes `--policy`"
    elif run.signal or patch.faults:  # a `cancel` would hold the node, or dismiss those
        note += "; should it fail, `nodemend retry` takes `--policy`"
    else:
        note += "; to change that, `cancel` it and ask again"
    run.notes = dict([*run.notes.items(), (request_id, note)][-_NOTES_KEPT:])
    patch.record_event(EventReason.POLICY_NOT_APPLIED, f"{patch.node.name}: {note}", warning=True, cause=note)


def _before_signal(patch: NodePatch, run: Run, spec: RunSpec, overrides: Mapping[str, Any]) -> None:
    stronger, before, was_urgent = strength(spec.action) > strength(run.action), run.policy, run.urgent
    if stronger and run.state not in UNDER_WAY and run.planned and spec.planned and not run.signalled:
        run.resources = {}  # it may have been cordoned to be reconfigured
    _join(run, spec, overrides, at_rest=run.state not in UNDER_WAY)
    has_options = bool(spec.batch and spec.roll)
    if stronger and has_options and run.state in ("held", "parked"):  # its fault has had its drain
        run.urgent = False
    if run.state not in UNDER_WAY:  # what was asked for before is done
        run.cordons_anyway = False
    if stronger:
        run.version = max(run.version, table.version_for(run.action))
    # What an earlier request's `on_timeout` excused is not excused for a stronger one.
    # Nor does a place that it had let it past the options of a batch.
    if stronger and (run.state not in UNDER_WAY or run.left_behind or run.forced or (has_options and roll_of(run))):
        transitions.queue(patch, run)
    elif run.state == "running" and table.for_action(spec.action):
        # Otherwise a deadline that a person has extended stands.
        hurried, stage = run.urgent and not was_urgent, table.current(run)
        if hurried or run.policy.drain.timeout < before.drain.timeout:
            run.drain_deadline = min(run.drain_deadline, patch.now + run.policy.drain.timeout)
        if hurried or stage.timeout(run.policy) < stage.timeout(before):
            run.deadline = min(run.deadline, patch.now + stage.timeout(run.policy))


def _after_signal(patch: NodePatch, run: Run, spec: RunSpec, overrides: Mapping[str, Any]) -> str:
    stronger = strength(spec.action) > strength(run.action)
    if run.next and strength(spec.action) >= strength(run.next.action):
        _join(run.next, spec, overrides)
        return run.next.id
    if stronger and run.state == "running" and (run.stage == "remediate" or run.emptying):
        run.next = spec
    elif stronger or (run.state == "held" and spec.action == run.action):  # a held run would never act on it
        text = f"a {spec.action} follows this {run.action}"
        transitions.replace(patch, spec, final_state(run), Code.SUPERSEDED, text)
    else:
        _add(run, spec)
        if run.state != "running" and spec.action == run.action:
            run.policy = spec.policy  # for `retry`
        return run.id
    return spec.id


def _add(run: RunSpec, spec: RunSpec) -> None:
    """Add who asks for what. A demand keeps its own policy if the run has another's."""
    if "person" in spec.demands:
        run.requests = [*run.requests, spec.id][-_JOINS_KEPT:]
    weaker = strength(spec.action) < strength(run.action)
    _take_options(run, spec)
    for kind, new in spec.demands.items():
        old = run.demands.get(kind)
        if old is None or strength(new.wants) > strength(old.wants):
            run.demands[kind] = new.model_copy(update={"policy": spec.policy if weaker else None})
            if old and kind == "person":
                _cover(run.demands[kind], old, run.policy)
        elif kind == "person":
            _cover(old, new, spec.policy)
    run.planned &= spec.planned
    run.resources = resources.most(run.resources, spec.resources)
    run.deletion |= spec.deletion
    run.cordons_anyway |= table.signals(spec.action) != table.signals(run.action)
    if strength(spec.action) > strength(run.action):
        for old in run.demands.values():
            if old.policy is None and old.wants != spec.action:
                old.policy = run.policy
        run.batch, run.in_window = spec.batch or run.batch, spec.in_window
        return
    run.batch = run.batch or spec.batch
    if not weaker:
        run.in_window &= spec.in_window


def _cover(kept: Demand, other: Demand, policy: Policy) -> None:
    """A run has one demand for all people. Another's must still be known: `rights.py` and `pool_changes.py` ask."""
    if other.wants == kept.wants and not other.pool:
        kept.pool = ""
    own = other.model_copy(update={"policy": other.policy or policy, "roll": None, "covers": None})
    others = [one for one in (kept.covers, own, other.covers) if one and one.by != kept.by]
    kept.covers = max(others, key=lambda one: (not one.pool, strength(one.wants)), default=None)


def _take_options(run: RunSpec, spec: RunSpec) -> None:
    """The latest batch takes over a run that is not running, so a roll that has stopped can be asked for anew."""
    stronger, equal = strength(spec.action) > strength(run.action), spec.action == run.action
    state = run.state if isinstance(run, Run) else "queued"
    if spec.batch:
        alone = run.direct or not (run.batch or run.automatic)
        run.direct = alone and state in UNDER_WAY and not stronger
        if stronger or (equal and state != "running"):
            run.batch, run.roll = spec.batch, spec.roll
    elif "person" in spec.demands:
        run.direct |= bool(run.batch) and (stronger or equal)
    elif spec.planned and not run.batch and (stronger or (equal and _idle_until(spec) < _idle_until(run))):
        run.roll = spec.roll
    elif spec.planned and stronger and _idle_until(spec) > _idle_until(run):
        run.roll = (run.roll or RollOptions()).model_copy(update={"idle_until": _idle_until(spec)})


def _idle_until(run: RunSpec) -> float:
    return run.roll.idle_until if run.roll else 0


def _join(run: RunSpec, spec: RunSpec, overrides: Mapping[str, Any], *, at_rest: bool = False) -> None:
    """A stronger request brings its whole policy, and an equal one the keys that it sets. A run at rest has no
    deadline left to keep; otherwise the shorter of two timeouts wins."""
    before = run.policy
    _add(run, spec)
    stronger, equal = strength(spec.action) > strength(run.action), spec.action == run.action
    if at_rest:
        if stronger or equal:
            run.policy = spec.policy
    elif stronger:
        run.policy = policies.joined(run, spec, spec.policy, {})
    else:
        run.policy = policies.joined(run, spec, run.policy, overrides if equal else {})
    _keep_urgency(run, spec, before, at_rest=at_rest)
    if stronger:
        run.action, run.reason, run.by = spec.action, spec.reason or run.reason, spec.by


def _keep_urgency(run: RunSpec, spec: RunSpec, before: Policy, *, at_rest: bool) -> None:
    """Between a fault and planned work, whichever came first, the node is drained by the fault's policy."""
    if spec.urgent and not run.urgent:
        for earlier in run.demands.values():
            earlier.policy = earlier.policy or before
        run.policy, run.urgent = policies.draining_as(run.policy, policies.hastened(spec.policy, before)), True
    elif run.urgent and spec.planned and (spec.batch or "person" not in spec.demands):
        if asked := run.demands.get("person"):
            asked.policy = asked.policy or spec.policy
        run.policy = policies.draining_as(run.policy, before)
    elif run.urgent and not at_rest:
        run.policy = policies.waiting_no_longer(run.policy, before)
        if spec.urgent:
            run.policy = policies.waiting_no_longer(run.policy, spec.policy)
