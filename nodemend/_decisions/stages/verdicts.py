"""What a stage can conclude from one look at the cluster. `runs/progress.py` applies it to the run."""

from dataclasses import dataclass, field

from nodemend._records.steps import WakeOn
from nodemend._values.codes import Code, EventReason


@dataclass(frozen=True)
class Exemption:
    """Why the run goes on although the node is not quite empty. It leaves a Warning Event."""

    reason: EventReason
    message: str


@dataclass(frozen=True)
class Done:
    message: str
    exemptions: tuple[Exemption, ...] = ()
    event: Code | EventReason | None = None  # the reason of an Event with this message


@dataclass(frozen=True)
class Rebooted(Done):
    """The machine has booted since the signal."""


@dataclass(frozen=True)
class Wait:
    code: Code
    summary: str  # "drain blocked"
    details: tuple[str, ...] = ()
    warn: str | None = None  # the cause, if this wait deserves a Warning Event
    recheck: float | None = None  # seconds until time alone changes the verdict
    wake_on: WakeOn = field(default_factory=WakeOn)


@dataclass(frozen=True)
class Fail:
    code: Code
    message: str


@dataclass(frozen=True)
class GoBack:
    """An earlier stage's work has come undone. The run passes every stage from there again."""

    stage: str
    message: str


@dataclass(frozen=True)
class SendSignal:
    """Record the signal, with the labels that are it, or else with the first intent to call the provider."""

    labels: dict[str, str]
    exemptions: tuple[Exemption, ...] = ()
    intent_id: str | None = None


@dataclass(frozen=True)
class RecordIntent:
    """The provider is to be called again."""

    intent_id: str


@dataclass(frozen=True)
class RemoveFinalizers:
    """So that the Node's deletion can end."""


Verdict = Done | Wait | Fail | GoBack | SendSignal | RecordIntent | RemoveFinalizers


def retrying(error: str, cause: str) -> Wait:
    """The step runner backs off after this wait. There is one Event for each `cause`."""
    return Wait(Code.STAGE_RETRYING, "retrying after errors", (error,), warn=cause)
