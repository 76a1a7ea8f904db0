"""Every setting, with its default."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, Field, JsonValue, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from nodemend._values import names
from nodemend._values.selectors import implies, matches, satisfiable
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
from nodemend.config.history import History, Lemons
from nodemend.config.jobs import Job
from nodemend.config.listeners import Api, Flower, Grpc, Http
from nodemend.config.notify import Receiver
from nodemend.config.policy import Policy
from nodemend.config.pools import DEFAULT, Pool
from nodemend.config.rules import Repeats, Rule
from nodemend.config.sections import Check, Section, unless_bad
from nodemend.config.windows import Window

T = TypeVar("T")


class Budget(Section):
    max_concurrent: Many[Limit] = Field(
        ["10%", "10"],
        min_length=1,
        description="How many nodes may be out of service. The smallest limit applies, and 0 admits none.",
    )
    per_label: Mapped[dict[LabelKey, Limit]] = Field(
        {}, description="For each label key, the limit on the nodes that share a value of it."
    )
    max_quarantined: Limit = Field("10%", description="How many faulty nodes may be cordoned while they queue.")
    max_unhealthy: Limit = Field("30%", description="With more unhealthy nodes than this, the breaker is open.")
    max_parked: Limit = Field("5%", description="How many nodes `on_failure: park` may park.")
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

    redis_url: SecretStr | None = Field(None, description="The URL of Redis. Without it, `up` starts a Redis.")
    namespace: Annotated[Text, AfterValidator(names.namespace_name)] | None = Field(
        None, description="Where the Lease and the ledger are. By default it is the pod's own, or else `default`."
    )
    lease: Duration = duration("15s", "How soon a dead leader's or worker's work is taken over. At least `1s`.")
    requests_per_second: float = Field(
        500,
        ge=1,
        description="The most that each controller or worker asks of the API server, in bursts of up to one second's "
        "worth. Lease renewals are exempt, and so is a watch that would wait over 5 s.",
    )
    dry_run: bool = Field(False, description="Decide and report, but change no node or pod.")
    node_selector: Selector = Field(
        "", description="A selector for the nodes that nodemend manages. By default it manages all."
    )
    ignore_labels: Many[LabelMatch] = Field(
        [], description="Each is `key=value` or `key`. A node with any of them is left alone."
    )
    protect_selector: Selector | None = Field(
        None,
        description="A selector for the nodes that are drained and terminated when someone deletes them.",
        json_schema_extra={"minLength": 1},
    )
    include_control_plane: bool = Field(False, description="Manage control-plane nodes too, one at a time.")
    providers: Mapped[dict[Name, Mapped[dict[str, JsonValue]]]] = Field(
        {}, description="Named providers, each with its `type` and that type's keys."
    )
    job_namespace: Annotated[Text, AfterValidator(names.namespace_name)] = Field(
        "nodemend-jobs", description="Where Jobs and the `node` provider's pods run."
    )
    jobs: Mapped[dict[Name, Job]] = Field({}, description="Jobs, by name, for `remediate.before` and `verify.jobs`.")
    notify: Many[Receiver] = Field([], max_length=32, description="The receivers of notifications.")
    cluster_name: Name | None = Field(None, description="What notifications call this cluster.")
    budget: Budget = Budget()
    windows: Many[Window] = Field([], description="When a drain may start. With no window, it may at any time.")
    pools: Many[Pool] = Field(
        [], description="Groups of nodes. A node is in the first that matches, or else in the pool `default`."
    )
    gang_keys: Many[LabelKey] = Field(
        [], max_length=32, description="More pod labels or annotations whose value names a gang."
    )
    label: Contract = Contract()
    repeats: Repeats = Repeats()
    rules: Many[Rule] = Field(
        [], description="What health events and conditions start. The first rule that matches counts."
    )
    gates: Many[Gate] = Field([], description="Taints that stay until a node's conditions hold.")
    http: Http = Http()
    grpc: Grpc = Grpc()
    alertmanager: Alertmanager = Alertmanager()
    flower: Flower = Flower()
    api: Api = Api()
    history: History = History()
    lemons: Lemons = Lemons()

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
    def _each_policy_fits(self) -> Self:
        for pool, rule in self.layers():
            self.policy_for(pool, rule)
        return self

    def checks(self) -> list[Check]:
        return [
            self.contradictions,
            self._rules_workable,
            self._pools_workable,
            self._names_distinct,
            self._jobs_defined,
        ]

    def _rules_workable(self) -> Iterator[str]:
        inherited = set(self.contradictions())
        for rule in self.rules:
            with unless_bad():
                for problem in self.contradictions(rule.policy):
                    if problem not in inherited:
                        yield f"rules: in {rule.name}, {problem}"

    def _pools_workable(self) -> Iterator[str]:
        for pool, rule in self.layers():
            if not self.pool(pool):
                continue
            known = set(self.policy_for("", rule).contradictions())
            if rule:
                known |= set(self.policy_for(pool).contradictions())
            for problem in set(self.policy_for(pool, rule).contradictions()) - known:
                yield f"{place_of(pool, rule)}{problem}"

    def _jobs_defined(self) -> Iterator[str]:
        yield from self.unknown_jobs(self.jobs)
        with unless_bad():
            for pool in self.pools:
                yield from (place_of(pool.name, "") + problem for problem in pool.policy.unknown_jobs(self.jobs))
        for rule in self.rules:
            yield from (place_of("", rule.name) + problem for problem in rule.policy.unknown_jobs(self.jobs))

    def _names_distinct(self) -> Iterator[str]:
        with unless_bad():
            yield from _used_twice("notify: the name", self.notify, lambda receiver: receiver.name)
        with unless_bad():
            yield from _used_twice("rules: the name", self.rules, lambda rule: rule.name)
        with unless_bad():
            yield from _used_twice("pools: the name", self.pools, lambda pool: pool.name)
        yield from _used_twice("gates: the name", self.gates, lambda gate: gate.name)
        yield from _used_twice("gates: the taint", self.gates, lambda gate: f"{gate.taint.key}:{gate.taint.effect}")

    def pool(self, name: str) -> Pool | None:
        return next((pool for pool in self.pools if pool.name == name), None)

    def pool_names(self) -> list[str]:
        """Empty if there are no pools."""
        names = [pool.name for pool in self.pools]
        return [*names, DEFAULT] if names and DEFAULT not in names else names

    def pool_for(self, labels: Mapping[str, str]) -> str:
        """Empty if there are no pools."""
        if not self.pools:
            return ""
        return next((pool.name for pool in self.pools if pool.name != DEFAULT and matches(pool.nodes, labels)), DEFAULT)

    def pool_selectors(self) -> str:
        """All that decides a node's pool."""
        return "; ".join(f"{pool.name}: {pool.nodes}" for pool in self.pools if pool.name != DEFAULT)

    def windows_of(self, name: str) -> list[Window]:
        pool = self.pool(name)
        return self.windows if pool is None or pool.windows is None else pool.windows

    def policy_for(self, pool: str, rule: str = "") -> Policy:
        """These settings, then the pool's, then the rule's."""
        policy: Policy = self
        for layer in (self.pool(pool), self.rule(rule)):
            if layer and layer.policy.model_fields_set:
                policy = policy.overridden(layer.overrides)
        return policy

    def layers(self) -> Iterator[tuple[str, str]]:
        """The names of each pool and rule that can meet on a node. An empty one stands for none."""
        named = [pool for pool in self.pools if pool.name != DEFAULT]
        rest = DEFAULT if self.pool(DEFAULT) else ""
        yield from ((name, "") for name in ("", *(pool.name for pool in self.pools)))
        for rule in self.rules:
            for pool in named:
                if satisfiable(pool.nodes, rule.nodes):
                    yield pool.name, rule.name
                if implies(rule.nodes, pool.nodes):
                    break
            else:
                yield rest, rule.name

    def overrides_of(self, rule: str) -> dict[str, Any]:
        """Empty if no rule has this name, or has it any more."""
        found = self.rule(rule)
        return found.overrides if found else {}

    def rule(self, name: str) -> Rule | None:
        return next((rule for rule in self.rules if rule.name == name), None)


def place_of(pool: str, rule: str) -> str:
    """How a mistake in one of `layers` begins."""
    if pool and rule:
        return f"rules: in {rule}, for the pool {pool}, "
    if pool:
        return f"pools: in {pool}, "
    return f"rules: in {rule}, " if rule else ""


def _used_twice(what: str, items: Iterable[T], value_of: Callable[[T], str]) -> Iterator[str]:
    uses: Counter[str] = Counter()
    for item in items:
        with unless_bad():
            uses[value_of(item)] += 1
    for value, times in uses.items():
        if times > 1:
            yield f"{what} {value} is used {times} times; each needs its own"
