"""Rules: which health events and node conditions start which action."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    WithJsonSchema,
    model_serializer,
)

from nodemend._records.health_events import RecommendedAction
from nodemend._text import suggestion
from nodemend.config import schema
from nodemend.config.fields import AnyCase, Duration, Many, Mapped, Name, Selector, Text, Timeout, duration
from nodemend.config.policy import Overriding, Policy
from nodemend.config.sections import Check, Section

_TAKE_THE_MACHINE_DOWN = ("reboot", "terminate")


def _recommended(text: str) -> str:
    names = list(RecommendedAction.__members__)
    if text.upper() not in names:
        raise ValueError(f"{text!r} is not a recommended action; {suggestion(text, names)}")
    return text.upper()


_Status = AnyCase[Literal["True", "False", "Unknown"]]
_Recommended = Annotated[
    Text, AfterValidator(_recommended), WithJsonSchema(schema.one_of(RecommendedAction.__members__))
]


class ConditionMatch(Section):
    type: Text = Field(min_length=1, max_length=316, description="The condition's type.")
    status: Many[_Status] = Field(["True"], min_length=1, description="The statuses that match.")


class LastingCondition(ConditionMatch):
    lasting: Duration = Field("0s", alias="for", validate_default=True, description="How long it must have matched.")


class EventMatch(Section):
    """Every key that is given must match, by any of its values. In text, * and ? are wildcards."""

    model_config = ConfigDict(json_schema_extra=schema.NO_BLANKS)

    agent: Many[Text] = Field([], description="The monitor that sent it. For an alert it is `alertmanager`.")
    component_class: Many[Text] = Field([], alias="componentClass", description="The kind of part, such as `GPU`.")
    check_name: Many[Text] = Field([], alias="checkName", description="The check, or an alert's name.")
    error_code: Many[Text] = Field([], alias="errorCode", description="One of its error codes, such as an XID.")
    entity_type: Many[Text] = Field(
        [], alias="entityType", description="The type of one of its entities, such as `PCI`."
    )
    recommended_action: Many[_Recommended] = Field(
        [],
        alias="recommendedAction",
        description="What the monitor recommends, such as `RESTART_BM`. It has no wildcards.",
    )
    custom_recommended_action: Many[Text] = Field(
        [], alias="customRecommendedAction", description="The monitor's own word for what it recommends."
    )
    is_fatal: bool | None = Field(None, alias="isFatal", description="Whether it is fatal.")
    metadata: Mapped[dict[Text, Many[Text]]] = Field(
        {}, description="For each key, the values that match. An alert's labels are its metadata."
    )

    def checks(self) -> list[Check]:
        return [self._no_blanks]

    def _no_blanks(self) -> Iterator[str]:
        fields = type(self).model_fields
        given = {fields[name].alias or name: value for name, value in self if name in self.model_fields_set}
        given |= {f"metadata.{key}": values for key, values in given.get("metadata", {}).items()}
        for key, value in given.items():
            if value in (None, [], {}):
                yield f"{key} has no value, and so would match every event; give one or leave the key out"

    @model_serializer(mode="wrap")
    def _only_given(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value not in (None, [], {})}


class Rule(Overriding):
    model_config = ConfigDict(json_schema_extra=schema.rule_checks(_TAKE_THE_MACHINE_DOWN))

    name: Name = Field(description="A unique name, of at most 58 characters.")
    event: EventMatch | None = Field(
        None, description="The health events that it matches. It may be empty only with the action `ignore`."
    )
    condition: LastingCondition | None = Field(
        None,
        description="In place of `event`: the node condition that it matches. A `Ready` rule that reboots or "
        "terminates must give `status`.",
    )
    nodes: Selector = Field("", description="A selector for the nodes to which it applies; by default, all.")
    action: AnyCase[Literal["ignore", "cordon", "drain", "reboot", "terminate"]] = Field(description="What it starts.")
    policy: Policy = Field(Policy(), description="Any keys of the policy, for its runs. Only the keys given count.")
    planned: bool = Field(
        False,
        description="It is maintenance. Its runs queue behind faults, go in a roll's order, and neither quarantine "
        "the node nor count toward the breaker.",
    )
    when_idle: Timeout | None = Field(
        None, description="With `planned`: how long a node may wait for its gangs and marked pods to end."
    )
    ignore_windows: bool = Field(False, description="Its runs start outside the windows too.")
    wait_for_recovery: bool = Field(
        False,
        description="A reboot does not clear the fault, so verify waits for a healthy event. It is for monitors that "
        "report health after a boot.",
    )
    cancel_on_recovery: bool | None = Field(
        None,
        description="Call the run off if its faults clear before the signal. By default it is `true`, but `false` "
        "for alerts. Turn it off for a monitor that forgets its faults when it restarts.",
    )

    def checks(self) -> list[Check]:
        return [self._one_trigger, self._not_every_event, self._not_every_ready_node, self._idle_is_for_planned]

    def _one_trigger(self) -> Iterator[str]:
        if (self.event is None) == (self.condition is None):
            yield "a rule needs either `event` or `condition`"

    def _idle_is_for_planned(self) -> Iterator[str]:
        if self.when_idle and not self.planned:
            yield "`when_idle` needs `planned: true`, since a fault does not wait for its node to fall idle"

    def _not_every_event(self) -> Iterator[str]:
        if self.event and not self.event.model_fields_set and self.action != "ignore":
            yield "an empty `event` would match every event, harmless ones too; give at least one key"

    def _not_every_ready_node(self) -> Iterator[str]:
        if not self.condition or self.condition.type != "Ready" or "status" in self.condition.model_fields_set:
            return
        if self.action in _TAKE_THE_MACHINE_DOWN:
            yield (
                f"this would {self.action} healthy nodes, since condition.status defaults to True; "
                "for nodes that are not ready, add `status: [False, Unknown]`"
            )


class Repeats(Section):
    limit: int = Field(3, ge=1, le=100, description="How many automatic reboots a node may have.")
    within: Timeout = duration("24h", "The time within which those reboots count.")
    then: AnyCase[Literal["drain", "terminate"]] = Field("drain", description="What a further fault gets instead.")
