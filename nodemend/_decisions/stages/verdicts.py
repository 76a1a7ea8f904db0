"""What a stage can conclude from one look at the cluster."""

from dataclasses import dataclass, field

from msgspec import Struct

from nodemend._records.run import Stage


@dataclass(frozen=True)
class Exemption:
    """Why the run goes on although the node is not quite empty. It leaves a Warning Event."""

    reason: str
    message: str


@dataclass(frozen=True)
class Done:
    message: str
    exemptions: tuple[Exemption, ...] = ()


class WakeOn(Struct, omit_defaults=True):
    """What, besides the Node and its volumes, should wake a waiting run."""

    all_gone: list[str] = []  # pod UIDs
    any_changed: list[str] = []  # pod UIDs
    budgets_in: list[str] = []  # namespaces


@dataclass(frozen=True)
class Wait:
    code: str
    summary: str  # "drain blocked"
    details: tuple[str, ...] = ()
    warn: str | None = None  # the cause, if this wait deserves a Warning Event
    recheck: float | None = None  # seconds until time alone changes the verdict
    wake_on: WakeOn = field(default_factory=WakeOn)


@dataclass(frozen=True)
class Fail:
    code: str
    message: str


@dataclass(frozen=True)
class GoBack:
    """An earlier stage's work has come undone."""

    stage: Stage
    message: str


@dataclass(frozen=True)
class Send:
    """Signal the platform."""

    labels: dict[str, str]
    exemptions: tuple[Exemption, ...] = ()


@dataclass(frozen=True)
class Sent:
    """A provider that acts by itself has been called."""


@dataclass(frozen=True)
class RemoveFinalizers:
    """Remove the last finalizer, so that the Node's deletion can end."""


Verdict = Done | Wait | Fail | GoBack | Send | Sent | RemoveFinalizers


class StepCache(Struct, omit_defaults=True):
    """What a run's steps note for each other in Redis. Losing it alone costs time, never safety."""

    run: str = ""
    node_version: int = 0  # a snapshot of the Node older than this is stale
    errors: int = 0  # in a row
    write_each: bool = False  # a write that stood for several stages failed, so each now makes its own
    announced: set[str] = set()
    pods_seen: set[str] | None = None
    returns: dict[str, int] = {}  # by owner: how many times new pods turned up
    volumes_in_doubt: bool = False  # its pods had more claims than the controller's watch had attachments
    healthy_since: float | None = None
    ready_transition: str = ""
