"""The parts of a run's record that hold its ladder: the steps, and the calls that the current one has made."""

from collections.abc import Iterable
from typing import Annotated, Literal

from nodemend._records.base import IF_SET, Stored, Time
from nodemend._records.reports import Step
from nodemend._values.actions import Effect, Method, step_title

Result = Literal[
    "pending",
    "running",  # it has signalled
    "rebooted",  # and the node is being verified
    "succeeded",
    "passed_over",
    "refused",
    "timed_out",
    "failed_verify",
    "failed",  # for a cause that ends the run
    "cancelled",
    "not_reached",
]
OPEN: tuple[Result, ...] = ("pending", "running", "rebooted")


class LadderStep(Stored):
    provider: str
    method: Method
    timeout: float
    reaches_machine: Annotated[bool, IF_SET] = False
    default_method: Annotated[bool, IF_SET] = False  # so a machine that has no power cycle may be restarted
    result: Result = "pending"
    code: Annotated[str, IF_SET] = ""  # with which the run fails, if no later step is tried
    detail: Annotated[str, IF_SET] = ""
    ran: Annotated[bool, IF_SET] = False  # it is known to have been carried out
    bars_terminate: Annotated[bool, IF_SET] = False  # it had no fair chance, which is not the machine's fault

    @property
    def title(self) -> str:
        return step_title(self.method, self.provider)


class PastStep(Stored):
    """In a Node's memory, which every release must be able to read. So its words are not checked."""

    provider: str
    method: str
    timeout: float
    result: str
    detail: Annotated[str, IF_SET] = ""


class Call(Stored):
    """One call to a provider that reaches the machine. It is written together with its intent."""

    effect: Effect
    intent: str
    at: Time
    result: Literal["open", "returned", "unsent", "refused"] = "open"  # open: under way, or in doubt
    error: Annotated[str, IF_SET] = ""
    problem: Annotated[str, IF_SET] = ""  # the kind of a refusal
    receipt: Annotated[str, IF_SET] = ""

    @property
    def may_have_landed(self) -> bool:
        return self.result in ("open", "returned")


def shown(steps: Iterable[LadderStep | PastStep]) -> tuple[Step, ...]:
    """As clients see them."""
    return tuple(Step(**step.model_dump(include=set(Step.__struct_fields__))) for step in steps)
