"""Gates: a taint that stays on a node until its conditions hold."""

import re
from typing import Literal

from pydantic import Field, field_validator

from nodemend.config.fields import AnyCase, LabelKey, LabelValue, Many, Name, Selector
from nodemend.config.rules import ConditionMatch
from nodemend.config.schema import must_be
from nodemend.config.sections import Section

_KUBERNETES_OWN = "node.kubernetes.io/"
_NOT_THEIRS = must_be(
    {"not": {"type": "string", "pattern": f"^{re.escape(_KUBERNETES_OWN)}"}}, f"outside {_KUBERNETES_OWN}"
)


class GateTaint(Section):
    key: LabelKey = Field(
        description="The taint's key, not under `node.kubernetes.io/`. No two gates may share key and effect.",
        json_schema_extra={"allOf": [_NOT_THEIRS]},
    )
    value: LabelValue = Field("", description="The taint's value.")
    effect: AnyCase[Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]] = Field(
        "NoSchedule", description="The taint's effect."
    )

    @field_validator("key")
    @classmethod
    def _not_kubernetes_own(cls, key: str) -> str:
        if key.startswith(_KUBERNETES_OWN):
            raise ValueError(f"Kubernetes sets and lifts the taints under {_KUBERNETES_OWN} itself; choose another key")
        return key


class GateCondition(ConditionMatch):
    fresh: bool = Field(
        True, description="After a reboot, verify waits until it is reported again. Turn it off if it is set only once."
    )


class Gate(Section):
    name: Name = Field(description="A unique name, of at most 58 characters.")
    nodes: Selector = Field("", description="A selector for the nodes that it guards. By default it guards all.")
    conditions: Many[GateCondition] = Field(min_length=1, description="All of them must hold.")
    taint: GateTaint
    mode: AnyCase[Literal["bootstrap", "continuous"]] = Field(
        "bootstrap", description="The taint is on until the conditions first hold, or whenever they do not hold."
    )
