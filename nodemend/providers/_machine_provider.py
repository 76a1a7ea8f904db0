"""The protocol for a provider that reaches a machine.

A provider only translates: one method reads the machine's state, and each of the others sends one request and returns.
The engine does the rest, once for all of them. It writes the intent, compares identities, retries, keeps the deadlines,
makes a power cycle of "off", a read and "on", and waits for the boot.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

from pydantic import Field

from nodemend._values.actions import Method, Power
from nodemend.config.fields import Timeout, duration
from nodemend.config.sections import Section
from nodemend.providers._errors import ProviderError


class ProviderSettings(Section):
    """The keys of an entry in `providers`, apart from `type`. Checking them must read no file and reach nothing."""

    verify_identity: bool = Field(True, description="Compare the machine's UUID with the Node's before each effect.")
    call_timeout: Timeout = duration("30s", "How long a call may take, and so how long one stays in doubt.")


@dataclass(frozen=True, kw_only=True)
class NodeInfo:
    """A Node. Its kubelet can write all of this but the name and the UID, so only those two may pick a machine."""

    name: str
    uid: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    addresses: tuple[str, ...] = ()
    provider_id: str = ""
    system_uuid: str = ""
    boot_id: str = ""
    ready: str | None = "True"
    """The status of its Ready condition: Unknown if the kubelet is dead."""

    @property
    def short_name(self) -> str:
        return self.name.partition(".")[0]


@dataclass(frozen=True, kw_only=True)
class MachineStatus:
    """What the far end says of a machine now."""

    power: Power = "unknown"
    """`changing` is on the way to on or off. `gone` is a machine that has been terminated."""
    machine: str = ""
    """The far end's name for it. A power cycle sends its "on" only where it sent its "off"."""
    uuid: str = ""
    """Its system UUID, which the engine compares with the Node's."""
    identified: bool = False
    """The far end's own record names this Node, so it needs no UUID."""
    one_of_many: bool = False
    """Its address has other machines too, and this one was told from them."""
    lacks: Mapping[Method, str] = field(default_factory=dict)
    """The provider's methods that cannot work on this machine now, each with the reason."""
    handle: Any = None
    """For the provider itself. It comes back in the call, which thus acts on the very machine that was compared."""


@dataclass(frozen=True, kw_only=True)
class Call:
    """One request to send."""

    id: str
    """The step's signal id: the same for all calls of one step, and for no other."""
    node: NodeInfo
    status: MachineStatus
    """As read just before."""
    timeout: float
    """The seconds within which the method must return or raise."""
    deadline: datetime
    """The step's. What acts later by itself must not begin after it."""
    reason: str = ""
    params: Mapping[str, Any] = field(default_factory=dict)
    """From the request. Like the reason, it must never pick a machine or a command."""


@dataclass(frozen=True, kw_only=True)
class Sent:
    """A step's restart or termination, after its call."""

    id: str
    node: NodeInfo
    receipt: str = ""
    """What the call returned, if it did."""


class Permission(NamedTuple):
    """What a worker must be allowed, for `doctor`."""

    verbs: str  # such as "get patch"
    resource: str  # such as "baremetalhosts.metal3.io"
    namespace: str = ""


class Kubernetes(Protocol):
    """The API server, with the worker's credentials. It fails with the errors that a provider would raise."""

    @property
    def job_namespace(self) -> str: ...

    def get(self, path: str, **query: str) -> dict[str, Any] | None:
        """An object or a list; None if there is none."""
        ...

    def create(self, path: str, body: Mapping[str, Any]) -> None:
        """An object that exists already is left as it is."""
        ...

    def patch(self, path: str, body: Mapping[str, Any]) -> None:
        """A JSON merge patch. A conflict is a NotNowError."""
        ...

    def delete(self, path: str, options: Mapping[str, Any] | None = None) -> None:
        """An object that has gone already is no error."""
        ...


S = TypeVar("S", bound=ProviderSettings)


class MachineProvider(ABC, Generic[S]):
    """A package adds one with an entry point in the group `nodemend.provider_types`.

    A worker makes one instance for each name in the settings, and calls it from many threads. Only `restart`,
    `power_off`, `power_on`, `terminate` and `clean_up` may change anything. None of them may send its request twice.
    """

    Settings: ClassVar[type[ProviderSettings]] = ProviderSettings
    reads_at_once: ClassVar[int] = 16
    """How many nodes `doctor` may ask it about at a time."""
    follows_up: ClassVar[bool] = False
    """Whether the engine is to call `follow_up`."""

    def __init__(self, settings: S, kubernetes: Kubernetes) -> None:
        """Must read no file and reach nothing."""
        self.settings, self.kubernetes = settings, kubernetes

    @classmethod
    @abstractmethod
    def methods(cls, settings: S) -> Collection[Method]:
        """`power_cycle` needs `power_off`, `power_on`, and a status that has the power."""

    @classmethod
    def terminates_by_power_off(cls) -> bool:
        """Without a `terminate` of its own, the engine powers the machine off, sees that, and deletes the Node."""
        return cls.terminate is MachineProvider.terminate

    def permissions(self) -> Collection[Permission]:
        return ()

    def check_files(self) -> None:
        """Raise SetupError if a file that the settings name cannot be used. Workers call it every few seconds."""

    def shared_address(self, name: str) -> str | None:
        """Where the settings lead for a Node of this name, if another name could lead there too; else None.

        The engine asks it for every Node, and makes no call for two that have the same.
        """
        return None

    def account(self, name: str) -> str | None:
        """Names the login that a Node of this name uses, if other Nodes may use it at the same far end; else None.

        Once that has been refused twice, `doctor` asks about no more of them.
        """
        return None

    @abstractmethod
    def status(self, node: NodeInfo) -> MachineStatus:
        """Find the Node's machine and read its state, within `call_timeout`. It comes before every call."""

    def restart(self, call: Call) -> str | None:
        """Ask for a graceful reboot. It may return a receipt."""
        raise ProviderError("it cannot restart a machine")

    def power_off(self, call: Call) -> None:
        """Cut the power, without waiting for the operating system or for the result."""
        raise ProviderError("it cannot power a machine off")

    def power_on(self, call: Call) -> None:
        raise ProviderError("it cannot power a machine on")

    def terminate(self, call: Call) -> str | None:
        """Ask for the machine's removal. It may return a receipt."""
        raise ProviderError("it cannot terminate a machine")

    def follow_up(self, sent: Sent) -> None:
        """Raise ProviderError if the far end has given up. The engine asks now and then while it waits."""

    def clean_up(self, sent: Sent) -> None:
        """Remove what a restart has left behind, once its step is over. A crash can make the engine miss it."""
