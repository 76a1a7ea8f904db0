"""Rules: which health events and node conditions start which action."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_serializer,
    model_serializer,
    model_validator,
)

from nodemend._records.health_events import RecommendedAction
from nodemend._text import suggestion
from nodemend.config.fields import Duration, Many, Mapped, Name, Section, Selector, Text, Timeout, duration
from nodemend.config.policy import Policy


def _status(value: object) -> object:
    return str(value).capitalize() if isinstance(value, str | bool) else value


def _recommended(text: str) -> str:
    names = list(RecommendedAction.__members__)
    if text.upper() not in names:
        raise ValueError(f"{text!r} is not a recommended action; {suggestion(text, names)}")
    return text.upper()


_Status = Annotated[Literal["True", "False", "Unknown"], BeforeValidator(_status)]


class ConditionMatch(Section):
    type: Text = Field(min_length=1, max_length=316, description="The condition's type.")
    status: Many[_Status] = Field(["True"], min_length=1, description="The statuses that match.")


class LastingCondition(ConditionMatch):
    lasting: Duration = Field("0s", alias="for", validate_default=True, description="How long it must have matched.")


class EventMatch(Section):
    """Every key that is given must match, by any of its values. In text, * and ? are wildcards."""

    agent: Many[Text] = []
    component_class: Many[Text] = Field([], alias="componentClass")
    check_name: Many[Text] = Field([], alias="checkName")
    error_code: Many[Text] = Field([], alias="errorCode")
    entity_type: Many[Text] = Field([], alias="entityType")
    recommended_action: Many[Annotated[Text, AfterValidator(_recommended)]] = Field([], alias="recommendedAction")
    custom_recommended_action: Many[Text] = Field([], alias="customRecommendedAction")
    is_fatal: bool | None = Field(None, alias="isFatal")
    metadata: Mapped[dict[Text, Many[Text]]] = {}

    @model_validator(mode="after")
    def _no_blanks(self) -> Self:
        given = {self.__class__.model_fields[name].alias or name: getattr(self, name) for name in self.model_fields_set}
        given |= {f"metadata.{k}": v for k, v in self.metadata.items()}
        for key, value in given.items():
            if value in (None, [], {}):
                raise ValueError(f"{key} has no value, and so would match every event; give one or leave the key out")
        return self

    @model_serializer(mode="wrap")
    def _only_given(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value not in (None, [], {})}


class Rule(Section):
    name: Name
    event: EventMatch | None = None
    condition: LastingCondition | None = None
    nodes: Selector = Field("", description="The nodes to which it applies.")
    action: Literal["ignore", "cordon", "drain", "reboot", "terminate"]
    policy: Policy = Field(Policy(), description="Overrides for its runs; only the keys given count.")
    planned: bool = Field(False, description="Maintenance, not a fault: it queues behind faults.")
    ignore_windows: bool = Field(False, description="Its runs start at any time.")
    wait_for_recovery: bool = Field(False, description="A reboot does not clear the fault; a healthy event must.")
    cancel_on_recovery: bool | None = Field(
        None, description="Call the run off if the fault clears before the signal. Default: true, but false for alerts."
    )

    @model_validator(mode="after")
    def _one_trigger(self) -> Self:
        if (self.event is None) == (self.condition is None):
            raise ValueError("a rule needs either `event` or `condition`")
        if self.event == EventMatch() and self.action != "ignore":
            raise ValueError("an empty `event` would match every event, harmless ones too; give at least one key")
        return self

    @property
    def overrides(self) -> dict[str, Any]:
        return self.policy.model_dump(mode="json", exclude_unset=True)

    @field_serializer("policy")
    def _only_given(self, _: Policy) -> dict[str, Any]:
        return self.overrides


class Repeats(Section):
    limit: int = Field(3, ge=1, le=100, description="How many automatic reboots a node may have.")
    within: Timeout = duration("24h", "In how long a time.")
    then: Literal["drain", "terminate"] = Field("drain", description="What a further fault gets instead.")
