"""What a request does to a node: open a run, join one, upgrade it, or follow it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import batches, transitions
from nodemend._records.intake import CALLED_OFF, UNDER_WAY
from nodemend._records.objects import Node
from nodemend._records.run import Demand, Run, RunRequest, RunSpec, strength
from nodemend._values.selectors import matches
from nodemend.config.policy import Policy
from nodemend.config.settings import Settings

_JOINS_KEPT = 32
# The parts of a policy that matter to each action.
_SECTIONS = {
    "cordon": (),
    "drain": ("drain", "volumes"),
    "reboot": ("drain", "volumes", "remediate", "verify"),
    "terminate": ("drain", "volumes", "remediate"),
}


def spec_for(node: Node, request: RunRequest, overrides: Mapping[str, Any], settings: Settings) -> RunSpec:
    """Fix the settings that the run will keep. Raises ValidationError."""
    gates = {gate.name: gate.conditions for gate in settings.gates if matches(gate.nodes, node.labels)}
    policy, ignore_labels = settings.overridden(overrides), settings.ignore_labels
    return RunSpec(**dict(request), policy=policy, label=settings.label, gates=gates, ignore_labels=ignore_labels)


def demand(request: RunRequest) -> Demand:
    return Demand(wants=request.action, reason=request.reason, by=request.by)


def submit(patch: NodePatch, spec: RunSpec, overrides: Mapping[str, Any]) -> str:
    """Returns the id of the run that now stands for the request."""
    run = patch.run
    before = run.model_copy(deep=True) if run and (spec.batch or run.batched) else None
    run_id = run.id if run else spec.id
    if run is None:
        transitions.queue(patch, spec)
    elif run.signal:
        run_id = _after_signal(patch, run, spec, overrides)
    else:
        _before_signal(patch, run, spec, overrides)
    batches.note(patch, before, spec)
    return run_id


def _before_signal(patch: NodePatch, run: Run, spec: RunSpec, overrides: Mapping[str, Any]) -> None:
    stronger = strength(spec.action) > strength(run.action)
    _join(run, spec, overrides, at_rest=run.state not in UNDER_WAY)
    # What an earlier request's `on_timeout` excused is not excused for a stronger one.
    if stronger and (run.state not in UNDER_WAY or run.left_behind or run.forced):
        transitions.queue(patch, run)
    elif run.state == "running" and spec.action != "cordon":
        run.drain_deadline = min(run.drain_deadline, patch.now + run.policy.drain.timeout)
        assert run.stage is not None
        run.deadline = min(run.deadline, patch.now + transitions.timeout_of(run.policy, run.stage))


def _after_signal(patch: NodePatch, run: Run, spec: RunSpec, overrides: Mapping[str, Any]) -> str:
    stronger = strength(spec.action) > strength(run.action)
    if run.next and strength(spec.action) >= strength(run.next.action):
        _join(run.next, spec, overrides)
        return run.next.id
    if stronger and run.state == "running" and run.stage == "remediate":
        run.next = spec
    elif stronger or (run.state == "held" and spec.action == run.action):  # a held run would never act on it
        transitions.replace(patch, spec, final_state(run), "Superseded", f"a {spec.action} follows this {run.action}")
    else:
        _add(run, spec)
        if run.state != "running" and spec.action == run.action:
            run.policy = spec.policy  # for `retry`
        return run.id
    return spec.id


def final_state(run: Run) -> str:
    """How a run that someone ends or replaces goes into the history."""
    if run.state == "failed":
        return "failed"
    done = run.state == "held" and run.code not in CALLED_OFF
    return "succeeded" if done else "cancelled"


def _add(run: RunSpec, spec: RunSpec) -> None:
    if "person" in spec.demands:
        run.requests = [*run.requests, spec.id][-_JOINS_KEPT:]
    more = strength(spec.action) - strength(run.action)
    for kind, new in spec.demands.items():
        if kind not in run.demands or strength(new.wants) > strength(run.demands[kind].wants):
            run.demands[kind] = new.model_copy(update={"policy": spec.policy if more < 0 else None})
    for old in run.demands.values() if more > 0 else ():
        old.policy = old.policy or (run.policy if old.wants != spec.action else None)
    run.batch = spec.batch or run.batch if more > 0 else run.batch or spec.batch
    run.planned &= spec.planned
    run.in_window = spec.in_window if more > 0 else run.in_window and (spec.in_window or more < 0)
    run.deletion |= spec.deletion


def _join(run: RunSpec, spec: RunSpec, overrides: Mapping[str, Any], *, at_rest: bool = False) -> None:
    """A stronger request brings its whole policy, and an equal one the keys that it sets. A run at rest has no
    deadline left to keep; otherwise the shorter of two timeouts wins."""
    _add(run, spec)
    more = strength(spec.action) - strength(run.action)
    policy = spec.policy if more > 0 or (more == 0 and at_rest) else run.policy
    if not at_rest:
        policy = _amended(policy, overrides if more == 0 else {})
        for name in set(_SECTIONS[spec.action]) & set(_SECTIONS[run.action]):
            policy = _amended(policy, {name: {"timeout": _shortest([spec.policy, run.policy], name)}})
    run.policy = policy
    if more > 0:
        run.action, run.reason, run.by = spec.action, spec.reason or run.reason, spec.by


def _amended(policy: Policy, overrides: Mapping[str, Any]) -> Policy:
    """Unchanged if two policies that each make sense would together be too large, or could never succeed."""
    with suppress(ValidationError):
        if not (amended := policy.overridden(overrides)).contradiction():
            return amended
    return policy


def _shortest(policies: list[Policy], section: str) -> str:
    shortest = min((getattr(policy, section) for policy in policies), key=lambda part: part.timeout)
    return str(shortest.model_dump(mode="json")["timeout"])
