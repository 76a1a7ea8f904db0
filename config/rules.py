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

    agent: Many[Text] = []
    component_class: Many[Text] = Field([], alias="componentClass")
    check_name: Many[Text] = Field([], alias="checkName")
    error_code: Many[Text] = Field([], alias="errorCode")
    entity_type: Many[Text] = Field([], alias="entityType")
    recommended_action: Many[_Recommended] = Field([], alias="recommendedAction")
    custom_recommended_action: Many[Text] = Field([], alias="customRecommendedAction")
    is_fatal: bool | None = Field(None, alias="isFatal")
    metadata: Mapped[dict[Text, Many[Text]]] = {}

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

    name: Name
    event: EventMatch | None = None
    condition: LastingCondition | None = None
    nodes: Selector = Field("", description="The nodes to which it applies.")
    action: AnyCase[Literal["ignore", "cordon", "drain", "reboot", "terminate"]]
    policy: Policy = Field(Policy(), description="Overrides for its runs; only the keys given count.")
    planned: bool = Field(False, description="Maintenance, not a fault: it queues behind faults.")
    when_idle: Timeout | None = Field(
        None, description="With `planned`: how long a node may wait for its gangs and marked pods to end."
    )
    ignore_windows: bool = Field(False, description="Its runs start at any time.")
    wait_for_recovery: bool = Field(False, description="A reboot does not clear the fault; a healthy event must.")
    cancel_on_recovery: bool | None = Field(
        None, description="Call the run off if the fault clears before the signal. Default: true, but false for alerts."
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
    within: Timeout = duration("24h", "In how long a time.")
    then: AnyCase[Literal["drain", "terminate"]] = Field("drain", description="What a further fault gets instead.")
