"""Every setting, with its default."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, Field, JsonValue, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from nodemend._values import names
from nodemend.config import urls
from nodemend.config.contract import Contract
from nodemend.config.fields import (
    Duration,
    LabelKey,
    LabelMatch,
    Limit,
    Many,
    Mapped,
    Name,
    Selector,
    Text,
    duration,
)
from nodemend.config.gates import Gate
from nodemend.config.listeners import Flower, Grpc, Http
from nodemend.config.policy import Policy
from nodemend.config.rules import Repeats, Rule
from nodemend.config.sections import Check, Section, unless_bad
from nodemend.config.windows import Window

T = TypeVar("T")


class Budget(Section):
    max_concurrent: Many[Limit] = Field(
        ["10%", "10"], min_length=1, description="How many nodes may be out of service; the smallest limit wins."
    )
    per_label: Mapped[dict[LabelKey, Limit]] = Field(
        {}, description="The limit for the nodes that share a value of a label."
    )
    max_quarantined: Limit = Field("10%", description="How many faulty nodes may be cordoned while they queue.")
    max_unhealthy: Limit = Field("30%", description="With more unhealthy nodes than this, the breaker is open.")
    replacement_timeout: Duration = duration("1h", "How long a terminated node keeps its place without a replacement.")


class Alertmanager(Section):
    node_labels: Many[Text] = Field(
        ["node", "Hostname", "hostname"],
        min_length=1,
        description="The alert labels that may name its node; the first one wins.",
    )


class Settings(BaseSettings, Policy):
    """nodemend's settings."""

    model_config = SettingsConfigDict(
        env_prefix="NODEMEND_", env_nested_delimiter="__", env_ignore_empty=True, enable_decoding=False, frozen=True
    )

    redis_url: SecretStr | None = Field(None, description="Redis. Without it, `up` starts one of its own.")
    namespace: Annotated[Text, AfterValidator(names.namespace_name)] | None = Field(
        None, description="Of the Lease and the ledger: the pod's own, else default."
    )
    lease: Duration = duration("15s", "How soon a dead leader's or worker's work is taken over.")
    requests_per_second: float = Field(500, ge=1, description="The most that each process asks of the API server.")
    dry_run: bool = Field(False, description="Decide and report, but change no node or pod.")
    node_selector: Selector = Field("", description="The nodes that nodemend manages.")
    ignore_labels: Many[LabelMatch] = Field([], description="key=value or key; a node with any of them is left alone.")
    protect_selector: Selector | None = Field(
        None, description="Nodes that are drained and terminated when deleted.", json_schema_extra={"minLength": 1}
    )
    include_control_plane: bool = Field(False, description="Manage control-plane nodes too, one at a time.")
    providers: Mapped[dict[Name, Mapped[dict[str, JsonValue]]]] = Field(
        {}, description="Named providers, each with its `type` and that type's keys."
    )
    job_namespace: Annotated[Text, AfterValidator(names.namespace_name)] = Field(
        "nodemend-jobs", description="Where the `node` provider's pods run."
    )
    budget: Budget = Budget()
    windows: Many[Window] = Field([], description="When a drain may start; with none, at any time.")
    label: Contract = Contract()
    repeats: Repeats = Repeats()
    rules: Many[Rule] = Field([], description="What events and conditions start; the first that matches counts.")
    gates: Many[Gate] = Field([], description="Taints that stay until a node's conditions hold.")
    http: Http = Http()
    grpc: Grpc = Grpc()
    alertmanager: Alertmanager = Alertmanager()
    flower: Flower = Flower()

    @field_validator("redis_url")
    @classmethod
    def _url(cls, url: SecretStr | None) -> SecretStr | None:
        return SecretStr(urls.redis_url(url.get_secret_value())) if url else None

    @field_validator("lease")
    @classmethod
    def _renewable(cls, seconds: float) -> float:
        if seconds < 1:
            raise ValueError("must be at least 1s")
        return seconds

    @field_validator("protect_selector")
    @classmethod
    def _deliberate(cls, selector: str | None) -> str | None:
        if selector == "":
            raise ValueError("an empty selector would put finalizers on every node; write null, or name a label")
        return selector

    @model_validator(mode="after")
    def _each_rules_policy_fits(self) -> Self:
        for rule in self.rules:
            self.overridden(rule.overrides)
        return self

    def checks(self) -> list[Check]:
        return [self.contradictions, self._rules_workable, self._rules_distinct, self._gates_distinct]

    def _rules_workable(self) -> Iterator[str]:
        inherited = set(self.contradictions())
        for rule in self.rules:
            with unless_bad():
                for problem in self.contradictions(rule.policy):
                    if problem not in inherited:
                        yield f"rules: in {rule.name}, {problem}"

    def _rules_distinct(self) -> Iterator[str]:
        return _used_twice("rules: the name", self.rules, lambda rule: rule.name)

    def _gates_distinct(self) -> Iterator[str]:
        yield from _used_twice("gates: the name", self.gates, lambda gate: gate.name)
        yield from _used_twice("gates: the taint", self.gates, lambda gate: f"{gate.taint.key}:{gate.taint.effect}")

    def overrides_of(self, rule: str) -> dict[str, Any]:
        """Empty if no rule has this name, or has it any more."""
        found = self.rule(rule)
        return found.overrides if found else {}

    def rule(self, name: str) -> Rule | None:
        return next((rule for rule in self.rules if rule.name == name), None)


def _used_twice(what: str, items: Iterable[T], value_of: Callable[[T], str]) -> Iterator[str]:
    uses: Counter[str] = Counter()
    for item in items:
        with unless_bad():
            uses[value_of(item)] += 1
    for value, times in uses.items():
        if times > 1:
            yield f"{what} {value} is used {times} times; each needs its own"
