"""What is stored of a fence: its part of the run's record, and the annotation `nodemend.io/fenced`."""

from typing import Annotated, Literal

from pydantic import ValidationError

from nodemend._records import keys
from nodemend._records.base import IF_SET, Stored, Time
from nodemend._records.ladder import LadderStep
from nodemend._records.objects import OUT_OF_SERVICE, Node, Taint

Ending = Literal["freed", "no_proof", "not_needed"]


class Failure(Stored):
    code: str
    text: str
    details: tuple[str, ...] = ()


class Fence(Stored):
    providers: list[str] = []  # those of the run's steps that can prove off
    asked_by: Annotated[str, IF_SET] = ""  # a person, who passes the breaker
    confirmed_by: Annotated[str, IF_SET] = ""  # a person whose word stands for the proof
    inherited: Annotated[bool, IF_SET] = False  # an earlier run has proved it off, and left it so
    outside_window: Annotated[bool, IF_SET] = False  # without the fence, the run would still be queued
    held: Annotated[bool, IF_SET] = False  # by the breaker, say; meanwhile its deadline does not count
    refused: Annotated[dict[str, str], IF_SET] = {}  # by provider: why it would not power off
    error: Annotated[str, IF_SET] = ""  # of an "off" that was not sent
    retry_at: Annotated[Time, IF_SET] = 0
    steps: Annotated[list[LadderStep], IF_SET] = []  # the ladder before the "off", in case that does not land
    was_off: Annotated[bool, IF_SET] = False  # by the provider's report before the "off"
    lease: Annotated[str, IF_SET] = ""  # the kubelet's last renewal
    lease_read_off: Annotated[bool, IF_SET] = False  # that was read after the machine had been reported off
    proved: Annotated[bool, IF_SET] = False
    revived: Annotated[Time, IF_SET] = 0  # when the kubelet showed life after that
    ended: Ending | None = None
    failure: Failure | None = None  # with which the run fails once its machine is on again

    @property
    def sends_off(self) -> bool:
        return not (self.confirmed_by or self.inherited)


class Fenced(Stored):
    """On a Node from the proof that its machine is off until its kubelet reports again, whatever becomes of the run."""

    at: Time
    boot_id: str
    by: str  # who asked for the run, or confirmed
    provider: str = ""  # none if a person confirmed
    lease: str = ""  # the kubelet's last renewal
    taint_added: str | None = None  # tells our taint from any other; none if someone else's was there
    powered_on: bool = False

    def owns(self, taint: Taint) -> bool:
        return taint.key == OUT_OF_SERVICE and self.taint_added is not None and taint.time_added == self.taint_added


def fenced(node: Node) -> Fenced | None:
    """A damaged annotation says nothing, so the taint then counts as someone else's."""
    if keys.FENCED not in node.annotations:
        return None
    try:
        return Fenced.model_validate_json(node.annotations[keys.FENCED])
    except ValidationError:
        return None


def tainted_by_others(node: Node) -> bool:
    ours = fenced(node)
    return any(taint.key == OUT_OF_SERVICE and not (ours and ours.owns(taint)) for taint in node.spec.taints)
