"""`--canary N`: the rest of a batch start only when the first N have succeeded.

A canary is named in the ledger by the write that reserves its place, so neither a second leader nor the loss of Redis
can start one too many. One that fails stops the batch until a person acts.
"""

from collections import Counter
from collections.abc import Sequence

from nodemend._decisions.admission.fleet_state import QueueReason
from nodemend._records.ledger import Place
from nodemend._records.memory import Outcome
from nodemend._records.rolls import CanaryResult, Progress
from nodemend._records.run import Run
from nodemend._text import some
from nodemend._values import phrases
from nodemend._values.codes import CALLED_OFF, Code

FAILED = ("failed", "ended")
_SEEN_TO = (Code.RELEASED, Code.VERIFIED)  # a verify may have had another policy than the rest of the batch


def have_passed(progress: Progress, wanted: int) -> bool:
    return Counter(progress.canaries.values())["passed"] >= wanted


def have_failed(progress: Progress) -> bool:
    return any(result in FAILED for result in progress.canaries.values())


def queue_reason(name: str, batch: str, progress: Progress, wanted: int) -> QueueReason | None:
    """For a batch whose canaries have yet to pass. A node that is not held becomes one."""
    if name in progress.canaries:
        return None
    if have_failed(progress):
        return failure(batch, progress)
    if len(progress.canaries) < wanted:
        return None
    names = some((node for node, result in progress.canaries.items() if result == "open"), 5)
    return QueueReason(
        Code.AWAITING_CANARY, f"canary {batch}", f"starts when {phrases.THE_CANARY}{names} has succeeded"
    )


def failure(batch: str, progress: Progress) -> QueueReason:
    failed = [node for node, result in progress.canaries.items() if result in FAILED]
    way_on = "if you submit it again"
    if "ended" not in progress.canaries.values():
        way_on = f"after a {phrases.RETRY}{min(failed)}` that succeeds, or {way_on}"
    why = f"{phrases.THE_CANARY}{some(failed)} has failed, so the batch has stopped; it goes on {way_on}"
    why += f"; `nodemend cancel --batch {batch}` ends it"
    return QueueReason(Code.CANARY_FAILED, f"canary {batch}", why, needs_a_person=True)


def result(
    batch: str, action: str, before: CanaryResult, run: Run | None, outcomes: Sequence[Outcome], place: Place | None
) -> CanaryResult | None:
    """None if it no longer counts, and the next node takes its turn. A Node that has gone has no run or outcome."""
    if before in ("passed", "ended"):
        return before
    if place and place.terminated is not None and action == "terminate":
        return "passed"
    if place and place.lost is not None:
        return "ended"
    if run and (run.underlying.batch, run.underlying.action) == (batch, action):
        return _of_a_run(run.underlying, before, has_place=place is not None)
    last = next((outcome for outcome in reversed(outcomes) if (outcome.batch, outcome.action) == (batch, action)), None)
    if last is None and run is None and place and place.terminated is None:  # its Node's fate is not known yet
        return before
    if last is None:
        return "ended" if before == "failed" else None
    if last.code == Code.REMEDIATION_SUCCEEDED:
        return "passed"
    return "ended" if last.state == "failed" and last.code not in _SEEN_TO else None


def _of_a_run(run: Run, before: CanaryResult, *, has_place: bool) -> CanaryResult | None:
    if run.state == "held":
        return "passed" if is_done(run) else "failed"
    if run.state == "failed":
        return "failed"
    if run.state == "parked" or not has_place:
        return None
    return before if run.state == "queued" else "open"


def is_done(run: Run) -> bool:
    """A drain or a cordon that has done what was asked is held."""
    return run.state == "held" and run.code not in (*CALLED_OFF, Code.PARTLY_DRAINED)
