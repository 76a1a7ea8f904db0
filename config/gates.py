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
    key: LabelKey = Field(json_schema_extra={"allOf": [_NOT_THEIRS]})
    value: LabelValue = ""
    effect: AnyCase[Literal["NoSchedule", "PreferNoSchedule", "NoExecute"]] = "NoSchedule"

    @field_validator("key")
    @classmethod
    def _not_kubernetes_own(cls, key: str) -> str:
        if key.startswith(_KUBERNETES_OWN):
            raise ValueError(f"Kubernetes sets and lifts the taints under {_KUBERNETES_OWN} itself; choose another key")
        return key


class GateCondition(ConditionMatch):
    fresh: bool = Field(True, description="After a reboot it counts only once it has been reported again.")


class Gate(Section):
    name: Name
    nodes: Selector = Field("", description="The nodes that it guards.")
    conditions: Many[GateCondition] = Field(min_length=1, description="All of them must hold.")
    taint: GateTaint
    mode: AnyCase[Literal["bootstrap", "continuous"]] = Field(
        "bootstrap", description="Once per Node, or whenever they fail."
    )
