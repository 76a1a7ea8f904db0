"""The settings that a record keeps, so that a run goes on as it began.

These classes have the keys of their namesakes in `config/`, but they are a stored format: the settings may gain checks
and change defaults, and these may not. Version 1 calls a record corrupt if it finds an unknown key in one of these
parts. So every new key here needs the mark `Since`, and is left out of the record while it has its default.
"""

import operator
from functools import lru_cache, partial
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, JsonValue, PlainSerializer

from nodemend._records import versions
from nodemend._records.versions import Since
from nodemend._values import names, quantities, selectors
from nodemend._values.actions import Method
from nodemend._values.durations import format_duration, parse_duration

_Duration = Annotated[float, BeforeValidator(parse_duration), PlainSerializer(format_duration)]
_Timeout = Annotated[_Duration, Field(gt=0)]
_LabelKey = Annotated[str, AfterValidator(names.label_key)]
_LabelValue = Annotated[str, AfterValidator(names.label_value)]
_JobName = Annotated[str, AfterValidator(names.rule_name)]


class Snapshot(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @classmethod
    def __pydantic_init_subclass__(cls, **_: Any) -> None:
        for field in versions.fields(cls):
            if field.since > versions.FIRST:
                cls.model_fields[field.name].exclude_if = partial(operator.eq, field.default)
                cls.model_rebuild(force=True)

    @classmethod
    def of(cls, settings: BaseModel) -> Self:
        """From the part of the settings that has the same keys."""
        snapshot: Self = _parse(cls, settings.model_dump_json(include=set(cls.model_fields)))
        return snapshot

    @classmethod
    def shared(cls, given: object) -> object:
        """A validator. Most runs have the same settings, and checking those is most of the cost of reading a record."""
        if isinstance(given, dict):
            return _parse(cls, msgspec.json.encode(given))
        return given


@lru_cache(256)
def _parse(kind: type[Snapshot], text: str | bytes) -> Any:
    return kind.model_validate_json(text)


class PodMatch(Snapshot):
    namespace: str = "*"
    selector: Annotated[str, AfterValidator(selectors.selector)] = ""


class Fence(Snapshot):
    enabled: bool = True
    timeout: _Timeout = 300


class Drain(Snapshot):
    timeout: _Timeout = 1800
    on_timeout: Literal["fail", "force", "continue"] = "fail"
    settle: _Duration = 5
    stuck_after: _Duration = 120
    respect_do_not_disrupt: bool = True
    wait_for: list[PodMatch] = []
    skip: Annotated[list[PodMatch], Since(2)] = []
    pod_events: Annotated[bool, Since(2)] = False


class Volumes(Snapshot):
    timeout: _Timeout = 600
    on_timeout: Literal["fail", "continue"] = "fail"


class Step(Snapshot):
    provider: str = Field(pattern=r"^[\w.-]{1,63}$")
    method: Method | None = None
    timeout: _Timeout | None = None


class Remediate(Snapshot):
    timeout: _Timeout = 1800
    provider: str = Field("label", pattern=r"^[\w.-]{1,63}$")
    steps: Annotated[list[Step], Since(2)] = []
    params: dict[str, JsonValue] = {}
    before: Annotated[list[_JobName], Since(2)] = []


class Verify(Snapshot):
    timeout: _Timeout = 900
    stable_for: _Duration = 0
    allocatable: dict[_LabelKey, Annotated[str, AfterValidator(quantities.quantity)]] = {}
    same_resources: Annotated[bool, Since(2)] = True
    labels: dict[_LabelKey, _LabelValue] = {}
    jobs: Annotated[list[_JobName], Since(2)] = []
    kernel: Annotated[str, Since(2)] = ""


class Policy(Snapshot):
    drain: Drain = Drain()
    volumes: Volumes = Volumes()
    remediate: Remediate = Remediate()
    verify: Verify = Verify()
    fence: Annotated[Fence, Since(2)] = Fence()
    on_failure: Annotated[Literal["hold", "park"], Since(2)] = "hold"


class SignalLabel(Snapshot):
    key: _LabelKey
    value: Annotated[str, AfterValidator(names.label_template)] = "requested"

    def value_for(self, reason: str) -> str:
        if "{reason}" not in self.value:
            return self.value
        return names.as_label_value(self.value.replace("{reason}", names.as_label_value(reason)))


class Annotations(Snapshot):
    signal: _LabelKey = "nodemend.io/signal"
    ack: _LabelKey = "nodemend.io/ack"
    error: _LabelKey = "nodemend.io/error"


class Contract(Snapshot):
    reboot: SignalLabel = SignalLabel(key="nodemend.io/reboot")
    terminate: SignalLabel = SignalLabel(key="nodemend.io/terminate")
    annotations: Annotations = Annotations()
    completion: Literal["boot_id", "label_removed"] = "boot_id"

    def label_for(self, action: str) -> SignalLabel:
        return self.terminate if action == "terminate" else self.reboot


class ConditionMatch(Snapshot):
    type: str = Field(min_length=1, max_length=316)
    status: list[Literal["True", "False", "Unknown"]] = Field(["True"], min_length=1)


class GateCondition(ConditionMatch):
    fresh: Annotated[bool, Since(2)] = True


class GateTaint(Snapshot):
    key: _LabelKey
    value: _LabelValue = ""
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] = "NoSchedule"
