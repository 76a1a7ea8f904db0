"""What is news, by how a run's status or the fleet's has changed.

The leader queues it in the transaction that stores the new status. So a crash loses both or neither, and the next
leader finds the same change between Redis and the Nodes. An id follows from the Node's record, and so is the same then.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from nodemend._records.ladder import OPEN
from nodemend._records.notifications import Notification
from nodemend._records.reports import Fleet, Pool
from nodemend._records.status import Status
from nodemend._values.actions import UNDER_WAY
from nodemend._values.codes import Code
from nodemend._values.digests import digest

_RECENT_SECONDS = 3600  # a Node remembers its last runs for good, and a Redis that was emptied learns of them anew
_STEP_FAILURES = ("refused", "timed_out", "failed_verify")
_SEEN_TO = (Code.RELEASED, Code.RETRIED, Code.SUPERSEDED, Code.VERIFIED)  # with these, a failure is no news


class PendingNotification(NamedTuple):
    notification: Notification
    otherwise: str = ""  # what it is to a receiver that has not asked for its event

    def for_receiver(self, events: Collection[str]) -> Notification | None:
        if self.notification.event in events:
            return self.notification
        return replace(self.notification, event=self.otherwise) if self.otherwise in events else None


def of_a_run(previous: Status | None, status: Status, now: float) -> Iterator[PendingNotification]:
    """A failure that the engine answers by parking has one id, however late that comes, and so is one ticket."""
    told = set(_standing(previous)) if previous else set()
    if previous and previous.state == status.state and not previous.rests_since:  # an earlier release has stored it
        told |= set(_standing(replace(previous, rests_since=status.rests_since)))
    for event, key in _standing(status):
        if (event, key) in told or (status.ended and not _end_is_news(previous, status, now)):
            continue
        at = status.ended or (status.timeline[-1].at if status.timeline else now)
        shown = replace(status, timeline=[])
        about = status.parked_after if event == "parked" and status.parked_after else event
        notification = Notification(id=f"{status.id}-{digest(about, key)}", event=event, at=at, status=shown)
        untold = event == "parked" and not any(earlier == status.parked_after for earlier, _ in told)
        yield PendingNotification(notification, status.parked_after if untold else "")


def of_the_fleet(previous: Fleet | None, fleet: Fleet, now: float) -> Iterator[PendingNotification]:
    def pending(event: str, text: str, pool: str = "") -> PendingNotification:
        return PendingNotification(
            Notification(id=f"{event}-{digest(pool, now)}", event=event, at=now, pool=pool, text=text)
        )

    if fleet.paused and not (previous and previous.paused):
        yield pending("paused", fleet.paused)
    elif previous and previous.paused and not fleet.paused:
        yield pending("resumed", "queued runs start again")
    before = _breakers(previous) if previous else {}
    for pool, limits in _breakers(fleet).items():
        if limits.breaker_open != (pool in before and before[pool].breaker_open):
            text = f"{limits.unhealthy} of {limits.managed} nodes are unhealthy, and {limits.max_unhealthy} may be"
            yield pending("breaker_open" if limits.breaker_open else "breaker_closed", text, pool)


def _breakers(fleet: Fleet) -> dict[str, Fleet | Pool]:
    return {"": fleet, **{pool.name: pool for pool in fleet.pools}}


def _standing(status: Status) -> Iterator[tuple[str, object]]:
    """The events that hold, each with what tells it from another time."""
    if status.fence and status.fence.off_since.timestamp() >= status.created:  # else an earlier run has fenced it
        yield "fenced", status.fence.off_since.timestamp()
    if not status.awaits_parking:
        # A run ends once, but the id of a skipped one returns with its fault.
        yield status.state, status.ended if status.state == "skipped" else status.rests_since
    done = next((index for index, step in enumerate(status.steps) if step.result in OPEN), 0)
    failed = any(step.result in _STEP_FAILURES for step in status.steps[:done])
    if status.state == "running" and (failed or status.code == Code.ESCALATED):
        yield "escalated", done


def _end_is_news(previous: Status | None, status: Status, now: float) -> bool:
    if previous is None and now - (status.ended or now) > _RECENT_SECONDS:
        return False
    if status.state != "failed":
        return True
    rested = previous is not None and previous.state not in UNDER_WAY and not previous.awaits_parking
    return not rested and status.code not in _SEEN_TO
