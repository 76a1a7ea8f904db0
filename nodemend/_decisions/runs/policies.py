"""The policy of a run that another request has joined."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from nodemend._decisions.stages import table
from nodemend._records.run import RunSpec
from nodemend._records.snapshots import Policy
from nodemend.config import policy as config


def joined(run: RunSpec, spec: RunSpec, base: Policy, overrides: Mapping[str, Any]) -> Policy:
    """`base` with `overrides`, and with the shorter timeout for each stage that both actions have."""
    policy = _amended(base, overrides)
    shared = [stage for stage in table.for_action(run.action) if spec.action in stage.actions]
    for section in dict.fromkeys(stage.deadline for stage in shared):
        shortest = min((getattr(one.policy, section) for one in (spec, run)), key=lambda part: part.timeout)
        policy = _amended(policy, {section: shortest.model_dump(mode="json", include={"timeout"})})
    return policy


def _amended(policy: Policy, overrides: Mapping[str, Any]) -> Policy:
    """Unchanged if two policies that each make sense would together be too large, or could never succeed."""
    with suppress(ValidationError):
        amended = config.Policy.model_validate(policy.model_dump(mode="json")).overridden(overrides)
        if not amended.contradiction():
            return Policy.of(amended)
    return policy
