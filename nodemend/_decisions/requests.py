"""What a request does to a node: open a run, join one, upgrade it, or follow it."""

from collections.abc import Mapping
from typing import Any

from nodemend._decisions import transitions
from nodemend._decisions.change import Change
from nodemend._decisions.record import Plan, Run
from nodemend._messages import ACTIONS
from nodemend.config.policy import Policy

_JOINS_KEPT = 32
# The parts of a policy that matter to each action.
_SECTIONS = {
    "cordon": (),
    "drain": ("drain", "volumes"),
    "reboot": ("drain", "volumes", "remediate", "verify"),
    "terminate": ("drain", "volumes", "remediate"),
}


def strength(action: str) -> int:
    return ACTIONS.index(action)


def submit(change: Change, plan: Plan, overrides: Mapping[str, Any]) -> str:
    """Returns the id of the run that now stands for the request."""
    run = change.run
    if run is None:
        transitions.queue(change, plan)
    elif run.signal:
        return _after_signal(change, run, plan, overrides)
    else:
        _before_signal(change, run, plan, overrides)
    return change.live.id


def _before_signal(change: Change, run: Run, plan: Plan, overrides: Mapping[str, Any]) -> None:
    stronger = strength(plan.action) > strength(run.action)
    _join(run, plan, overrides)
    if run.state == "running" and plan.action != "cordon":
        run.drain_deadline = min(run.drain_deadline, change.now + plan.policy.drain.timeout)
        assert run.stage is not None
        run.deadline = min(run.deadline, change.now + transitions.timeout_of(run.policy, run.stage))
    elif stronger and run.state != "queued":
        transitions.queue(change, run)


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
        run.requests = [*run.requests, plan.id][-_JOINS_KEPT:]
        return run.id
    return plan.id


def final_state(run: Run) -> str:
    """How a run that someone ends or replaces goes into the history."""
    if run.state == "failed":
        return "failed"
    done = run.state == "held" and run.code != "CancelledAfterSignal"
    return "succeeded" if done else "cancelled"


def _join(run: Plan, plan: Plan, overrides: Mapping[str, Any]) -> None:
    """A request that asks for as much or more brings its policy along. Of two timeouts the shorter wins."""
    run.requests = [*run.requests, plan.id][-_JOINS_KEPT:]
    merged = run.policy.overridden(overrides) if strength(plan.action) >= strength(run.action) else run.policy
    timeouts = {}
    for name in _SECTIONS[plan.action]:
        policies = [plan.policy, run.policy] if name in _SECTIONS[run.action] else [plan.policy]
        timeouts[name] = {"timeout": _shortest(policies, name)}
    run.policy = merged.overridden(timeouts)
    if strength(plan.action) > strength(run.action):
        run.action, run.reason, run.by = plan.action, plan.reason or run.reason, plan.by


def _shortest(policies: list[Policy], section: str) -> str:
    shortest = min((getattr(policy, section) for policy in policies), key=lambda part: part.timeout)
    return str(shortest.model_dump(mode="json")["timeout"])
