"""Gates: a taint that stays on a node until its conditions hold."""

from typing import Literal

from pydantic import Field, field_validator

from nodemend.config.fields import LabelKey, LabelValue, Many, Name, Section, Selector
from nodemend.config.rules import ConditionMatch


class GateTaint(Section):
    key: LabelKey
    value: LabelValue = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"


class GateCondition(ConditionMatch):
    fresh: bool = Field(True, description="After a reboot it counts only once it has been reported again.")


class Gate(Section):
    name: Name
    nodes: Selector = Field("", description="The nodes that it guards.")
    conditions: Many[GateCondition] = Field(min_length=1, description="All of them must hold.")
    taint: GateTaint
    mode: Literal["bootstrap", "continuous"] = Field("bootstrap", description="Once per Node, or whenever they fail.")

    @field_validator("taint")
    @classmethod
    def _not_kubernetes_own(cls, taint: GateTaint) -> GateTaint:
        if taint.key.startswith("node.kubernetes.io/"):
            raise ValueError(
                "Kubernetes sets and lifts the taints under node.kubernetes.io/ itself; choose another key"
            )
        return taint
