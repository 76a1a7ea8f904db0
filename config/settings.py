"""Every setting, with its default."""

from typing import Annotated, Self

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from nodemend.config import names, urls
from nodemend.config.contract import Contract
from nodemend.config.fields import Duration, Limit, Many, Port, Section, Selector, Text, duration
from nodemend.config.policy import Policy


class Budget(Section):
    max_concurrent: Many[Limit] = Field(
        ["10%", "10"], min_length=1, description="How many nodes may be out of service; the smallest limit wins."
    )
    replacement_timeout: Duration = duration("1h", "How long a terminated node keeps its place without a replacement.")


class Http(Section):
    host: str = Field("127.0.0.1", description="The address on which the controller listens.")
    port: Port = Field(8470, description="Its port.")


class Flower(Section):
    enabled: bool = Field(True, description="Whether `up` starts Flower.")
    host: str = Field("127.0.0.1", description="The address on which Flower listens.")
    port: Port = Field(5555, description="Its port.")
    basic_auth: SecretStr | None = Field(None, description="user:password.")

    @field_validator("basic_auth")
    @classmethod
    def _user_and_password(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret and not all(secret.get_secret_value().partition(":")):
            raise ValueError("write it as user:password")
        return secret or None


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
    node_selector: Selector = Field("", description="The nodes that nodemend manages.")
    include_control_plane: bool = Field(False, description="Manage control-plane nodes too, one at a time.")
    budget: Budget = Budget()
    label: Contract = Contract()
    http: Http = Http()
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

    @model_validator(mode="after")
    def _workable(self) -> Self:
        if problem := self.contradiction():
            raise ValueError(problem)
        return self
