"""What a request does to a node: open a run, join one, upgrade it, or follow it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from nodemend._decisions.node_patch import Change
from nodemend._decisions.runs import batches, transitions
from nodemend._records.intake import CALLED_OFF, UNDER_WAY
from nodemend._records.objects import Node
from nodemend._records.run import Ask, Demand, Plan, Run, strength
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


def plan_for(node: Node, ask: Ask, overrides: Mapping[str, Any], settings: Settings) -> Plan:
    """Fix the settings that the run will keep. Raises ValidationError."""
    gates = {gate.name: gate.conditions for gate in settings.gates if matches(gate.nodes, node.labels)}
    policy, ignore_labels = settings.overridden(overrides), settings.ignore_labels
    return Plan(**dict(ask), policy=policy, label=settings.label, gates=gates, ignore_labels=ignore_labels)


def demand(ask: Ask) -> Demand:
    return Demand(wants=ask.action, reason=ask.reason, by=ask.by)


def submit(change: Change, plan: Plan, overrides: Mapping[str, Any]) -> str:
    """Returns the id of the run that now stands for the request."""
    run = change.run
    before = run.model_copy(deep=True) if run and (plan.batch or run.batched) else None
    run_id = run.id if run else plan.id
    if run is None:
        transitions.queue(change, plan)
    elif run.signal:
        run_id = _after_signal(change, run, plan, overrides)
    else:
        _before_signal(change, run, plan, overrides)
    batches.note(change, before, plan)
    return run_id


def _before_signal(change: Change, run: Run, plan: Plan, overrides: Mapping[str, Any]) -> None:
    stronger = strength(plan.action) > strength(run.action)
    _join(run, plan, overrides, at_rest=run.state not in UNDER_WAY)
    # What an earlier request's `on_timeout` excused is not excused for a stronger one.
    if stronger and (run.state not in UNDER_WAY or run.left_behind or run.forced):
        transitions.queue(change, run)
    elif run.state == "running" and plan.action != "cordon":
        run.drain_deadline = min(run.drain_deadline, change.now + run.policy.drain.timeout)
        assert run.stage is not None
        run.deadline = min(run.deadline, change.now + transitions.timeout_of(run.policy, run.stage))


def _after_signal(change: Change, run: Run, plan: Plan, overrides: Mapping[str, Any]) -> str:
    stronger = strength(plan.action) > strength(run.action)
    if run.next and strength(plan.action) >= strength(run.next.action):
        _join(run.next, plan, overrides)
        return run.next.id
    if stronger and run.state == "running" and run.stage == "remediate":
        run.next = plan
    elif stronger or (run.state == "held" and plan.action == run.action):  # a held run would never act on it
        transitions.replace(change, plan, final_state(run), "Superseded", f"a {plan.action} follows this {run.action}")
    else:
        _add(run, plan)
        if run.state != "running" and plan.action == run.action:
            run.policy = plan.policy  # for `retry`
        return run.id
    return plan.id


def final_state(run: Run) -> str:
    """How a run that someone ends or replaces goes into the history."""
    if run.state == "failed":
        return "failed"
    done = run.state == "held" and run.code not in CALLED_OFF
    return "succeeded" if done else "cancelled"


def _add(run: Plan, plan: Plan) -> None:
    if "person" in plan.demands:
        run.requests = [*run.requests, plan.id][-_JOINS_KEPT:]
    more = strength(plan.action) - strength(run.action)
    for kind, new in plan.demands.items():
        if kind not in run.demands or strength(new.wants) > strength(run.demands[kind].wants):
            run.demands[kind] = new.model_copy(update={"policy": plan.policy if more < 0 else None})
    for old in run.demands.values() if more > 0 else ():
        old.policy = old.policy or (run.policy if old.wants != plan.action else None)
    run.batch = plan.batch or run.batch if more > 0 else run.batch or plan.batch
    run.planned &= plan.planned
    run.in_window = plan.in_window if more > 0 else run.in_window and (plan.in_window or more < 0)
    run.deletion |= plan.deletion


def _join(run: Plan, plan: Plan, overrides: Mapping[str, Any], *, at_rest: bool = False) -> None:
    """A stronger request brings its whole policy, and an equal one the keys that it sets. A run at rest has no
    deadline left to keep; otherwise the shorter of two timeouts wins."""
    _add(run, plan)
    more = strength(plan.action) - strength(run.action)
    policy = plan.policy if more > 0 or (more == 0 and at_rest) else run.policy
    if not at_rest:
        policy = _amended(policy, overrides if more == 0 else {})
        for name in set(_SECTIONS[plan.action]) & set(_SECTIONS[run.action]):
            policy = _amended(policy, {name: {"timeout": _shortest([plan.policy, run.policy], name)}})
    run.policy = policy
    if more > 0:
        run.action, run.reason, run.by = plan.action, plan.reason or run.reason, plan.by


def _amended(policy: Policy, overrides: Mapping[str, Any]) -> Policy:
    """Unchanged if two policies that each make sense would together be too large, or could never succeed."""
    with suppress(ValidationError):
        if not (amended := policy.overridden(overrides)).contradiction():
            return amended
    return policy


def _shortest(policies: list[Policy], section: str) -> str:
    shortest = min((getattr(policy, section) for policy in policies), key=lambda part: part.timeout)
    return str(shortest.model_dump(mode="json")["timeout"])
