"""The settings that a request may override for its own run."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    ValidationError,
    field_serializer,
    field_validator,
    model_validator,
)

from nodemend._errors import InvalidInputError
from nodemend._text import suggestion
from nodemend._values import kernels
from nodemend._values.actions import Method
from nodemend._values.problems import MISTAKES_SHOWN, explain
from nodemend.config import schema
from nodemend.config.fields import (
    AnyCase,
    Duration,
    LabelKey,
    LabelValue,
    Many,
    Mapped,
    Name,
    Quantity,
    Selector,
    Text,
    Timeout,
    duration,
    spelled_as,
)
from nodemend.config.sections import Section, unless_bad

_PARAMS_BYTES = 4096
_PARAMS_DEPTH = 8
_POLICY_BYTES = 16_384


def _depth(value: JsonValue) -> int:
    if not isinstance(value, dict | list):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_depth, children), default=0)


class PodMatch(Section):
    namespace: Text = Field("*", description="The pod's namespace. `*` and `?` are wildcards.")
    selector: Selector = Field("", description="A selector on the pod's labels. By default any pod fits.")


class Fence(Section):
    enabled: bool = Field(
        True, description="Fence a node whose Ready is `Unknown`, if a step's provider can prove the machine off."
    )
    timeout: Timeout = duration(
        "5m", "How long it may take to prove the machine off, and to free its pods and volumes."
    )


class Drain(Section):
    timeout: Timeout = duration("30m", "How long the drain may take.")
    on_timeout: AnyCase[Literal["fail", "force", "continue"]] = Field(
        "fail",
        description="At the deadline: fail the run, delete the pods that refused eviction, or leave them and go on.",
    )
    settle: Duration = duration("5s", "The least time that a drain takes, for pods already on their way to the node.")
    stuck_after: Duration = duration("2m", "How long past its grace period a terminating pod counts as gone.")
    respect_do_not_disrupt: bool = Field(
        True, description="Wait for pods marked do-not-disrupt, instead of evicting them."
    )
    wait_for: Many[PodMatch] = Field(
        [], description="More pods to wait for instead of evicting them. A pod must match both keys of one entry."
    )
    skip: Many[PodMatch] = Field(
        [],
        description="Pods to leave in place, as a DaemonSet's are. An entry that matches every pod is refused.",
    )
    pod_events: bool = Field(
        False, description="Write an Event on each evicted pod, for its owner. That is one more request a pod."
    )

    @field_validator("skip")
    @classmethod
    def _not_every_pod(cls, skip: list[PodMatch]) -> list[PodMatch]:
        if any(not match.selector and not match.namespace.strip("*") for match in skip):
            raise ValueError("an entry without a namespace or a selector would leave every pod in place")
        return skip


class Volumes(Section):
    timeout: Timeout = duration("10m", "How long volumes may take to detach.")
    on_timeout: AnyCase[Literal["fail", "continue"]] = Field(
        "fail", description="At the deadline: fail the run, or go on with the volumes attached."
    )


_ProviderName = Annotated[
    Text, Field(pattern=r"^[\w.-]{1,63}$"), AfterValidator(partial(spelled_as, ("label", "delete"))), schema.PROVIDER
]


def _snake_case(value: object) -> object:
    return re.sub(r"(?i)^\s*power[- ]?cycle\s*$", "power_cycle", value) if isinstance(value, str) else value


class Step(Section):
    provider: _ProviderName = Field(description="`label`, `delete`, an installed provider, or one in `providers`.")
    method: Annotated[AnyCase[Method], BeforeValidator(_snake_case), schema.METHOD] | None = Field(
        None, description="By default it is `power_cycle` if the provider has that, and else `restart`."
    )
    timeout: Timeout | None = Field(
        None, description="How long the machine has, from the step's signal. By default it is `remediate.timeout`."
    )


def _each_once(names: list[str]) -> list[str]:
    if len(set(names)) < len(names):
        raise ValueError("a Job runs once for each step, so name it once")
    return names


_Jobs = Annotated[Many[Name], Field(max_length=5), AfterValidator(_each_once)]


class Remediate(Section):
    timeout: Timeout = duration("30m", "How long the platform has, from the signal.")
    provider: _ProviderName = Field(
        "label", description="`label`, `delete`, an installed provider, or one in `providers`."
    )
    steps: Many[Step] = Field(
        [], max_length=8, description="In place of `provider`: each step follows if the one before it fails."
    )
    params: Mapped[dict[str, JsonValue]] = Field(
        {}, description="JSON values that are passed to the platform with the signal."
    )
    before: _Jobs = Field([], description="Jobs that run after the drain, and before the first step.")

    @field_validator("steps")
    @classmethod
    def _terminate_last(cls, steps: list[Step]) -> list[Step]:
        if any(one.method == "terminate" != after.method for one, after in pairwise(steps)):
            raise ValueError("nothing can be rebooted after it was terminated; put `method: terminate` last")
        return steps

    @field_validator("params")
    @classmethod
    def _small(cls, params: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if len(json.dumps(params, allow_nan=False)) > _PARAMS_BYTES:
            raise ValueError(f"must fit into {_PARAMS_BYTES} bytes of JSON")
        if _depth(params) > _PARAMS_DEPTH:
            raise ValueError(f"must not be nested more than {_PARAMS_DEPTH} levels deep")
        return params


def _not_a_float(value: object) -> object:
    if isinstance(value, float):  # 6.10 would be 6.1
        raise ValueError("write it as text, such as '6.10.*'")
    return value


class Verify(Section):
    timeout: Timeout = duration("15m", "How long the rebooted node has to prove healthy.")
    stable_for: Duration = duration("0s", "How long the node must stay healthy.")
    allocatable: Mapped[dict[LabelKey, Quantity]] = Field(
        {}, description="The least quantity that the node must offer of each resource. It replaces `same_resources`."
    )
    same_resources: bool = Field(
        True,
        description="The node must offer the extended resources, such as GPUs, that it had when last healthy. "
        "Turn it off for a reboot that changes them, as a MIG change does.",
    )
    labels: Mapped[dict[LabelKey, LabelValue]] = Field(
        {}, description="Labels that the node must carry, with their values. A label outlives a reboot."
    )
    jobs: _Jobs = Field([], description="Jobs that must pass, after the other checks.")
    kernel: Annotated[Text, BeforeValidator(_not_a_float), AfterValidator(kernels.pattern)] = Field(
        "", description="A pattern, such as `6.8.*`, for the kernel that the node must have booted."
    )


class Policy(Section):
    drain: Drain = Drain()
    volumes: Volumes = Volumes()
    remediate: Remediate = Remediate()
    verify: Verify = Verify()
    fence: Fence = Fence()
    on_failure: AnyCase[Literal["hold", "park"]] = Field(
        "hold", description="A run that fails after its drain keeps its place in the budget, or parks its node."
    )

    @model_validator(mode="after")
    def _fits_on_a_node(self) -> Self:
        if len(self.model_dump_json(include=set(Policy.model_fields))) > _POLICY_BYTES:
            raise ValueError(f"a policy must fit into {_POLICY_BYTES} bytes of JSON")
        return self

    def overridden(self, overrides: Mapping[str, Any]) -> "Policy":
        """Each key in `overrides`, as `parse_overrides` returns them, replaces ours whole; `params` are merged.

        Setting `provider` or `steps` clears the other.
        """
        merged = self.model_dump(mode="json", include=set(Policy.model_fields))
        if "provider" in (given := overrides.get("remediate", {})) or given.get("steps"):
            del merged["remediate"]["provider"], merged["remediate"]["steps"]
        for name, value in overrides.items():
            merged[name] = merged[name] | value if isinstance(value, dict) else value
        merged["remediate"]["params"] = self.remediate.params | merged["remediate"]["params"]
        return Policy.model_validate(merged)

    def unknown_jobs(self, defined: Collection[str]) -> Iterator[str]:
        for section, key in (("remediate", "before"), ("verify", "jobs")):
            with unless_bad():
                for name in getattr(getattr(self, section), key):
                    if name not in defined:
                        fix = suggestion(name, defined, "only the settings define one, under `jobs`")
                        yield f"{section}.{key}: no Job is named {name}; {fix}"

    def contradiction(self) -> str | None:
        """Why no run could succeed under this policy."""
        return "; ".join(self.contradictions()) or None

    def contradictions(self, overrides: "Policy | None" = None) -> Iterator[str]:
        """Those of this policy once the keys that `overrides` sets have replaced ours."""

        def seconds(section: str, key: str) -> float:
            overridden = overrides and key in getattr(overrides, section).model_fields_set
            return float(getattr(getattr(overrides if overridden else self, section), key))

        with unless_bad():
            if seconds("drain", "settle") > seconds("drain", "timeout"):
                yield "drain.settle is longer than drain.timeout, so every drain would time out"
        with unless_bad():
            if seconds("verify", "stable_for") >= seconds("verify", "timeout"):
                yield "verify.stable_for is not shorter than verify.timeout, so every verify would time out"


class Overriding(Section):
    """A pool or a rule. Of its policy, only the keys that it sets count."""

    if TYPE_CHECKING:
        policy: Policy

    @property
    def overrides(self) -> dict[str, Any]:
        return self.policy.model_dump(mode="json", exclude_unset=True)

    @field_serializer("policy", check_fields=False)
    def _only_given(self, _: Policy) -> dict[str, Any]:
        return self.overrides


def parse_overrides(given: object) -> dict[str, Any]:
    """Check a request's policy, and return only the keys that it sets, as JSON values."""
    try:
        return Policy.model_validate(given).model_dump(mode="json", exclude_unset=True)
    except ValidationError as error:
        raise InvalidInputError(explain(error, "policy", most=MISTAKES_SHOWN)) from None
