"""What a kubelet's Lease says of it. A kubelet renews four times in the Lease's duration, which is 40 s by default."""

from typing import NamedTuple

from nodemend._records.objects import NodeLease, moment

_OVERDUE = 0.5  # of the duration: a renewal is missing
# One renewal later. So when the first of some nodes that were cut off together is silent, the others are overdue.
_SILENT = 0.75


class Heartbeat(NamedTuple):
    """By default, that of a node without a Lease, which is judged by its Ready condition alone."""

    renewed: str = ""
    silent_in: float = 0  # seconds
    overdue: bool = False
    duration: float = 0

    @property
    def silent(self) -> bool:
        return self.silent_in <= 0


def heartbeat(lease: NodeLease | None, clock: float) -> Heartbeat:
    """`clock` is the API server's. It dates each write too, so a node's own fast clock hides no silence."""
    if lease is None or lease.spec.renew_time is None:
        return Heartbeat()
    written = max((moment(one.time) or 0 for one in lease.metadata.managed_fields), default=0)
    age, duration = clock - min(moment(lease.spec.renew_time) or 0, written or clock), lease.spec.lease_duration_seconds
    return Heartbeat(lease.spec.renew_time, duration * _SILENT - age, age > duration * _OVERDUE, duration)
