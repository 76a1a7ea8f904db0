"""A notification, as it waits in Redis. Like a status it has no version, and may only gain fields with defaults."""

from msgspec import Struct

from nodemend._records.reports import Lemon
from nodemend._records.status import Status
from nodemend._values.actions import OUTCOMES, UNDER_WAY

EVENTS = (
    *(*UNDER_WAY, *OUTCOMES, "fenced", "escalated"),
    *("paused", "resumed", "breaker_open", "breaker_closed", "lemon"),
)


class Notification(Struct, kw_only=True, omit_defaults=True):
    id: str
    event: str
    at: float
    status: Status | None = None  # of its run, without the timeline
    pool: str = ""  # these are for one that is about no run
    text: str = ""
    lemon: Lemon | None = None
