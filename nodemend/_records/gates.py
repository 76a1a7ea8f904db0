"""The annotations `nodemend.io/gate-<name>`. Each is written in the same PATCH as its gate's taint."""

from typing import Literal

from pydantic import AwareDatetime

from nodemend._records.base import Record
from nodemend._records.snapshots import GateTaint


class GateRecord(Record):
    node_uid: str | None = None
    taint: GateTaint | None = None
    taint_origin: Literal["applied", "adopted"] | None = None
    taint_applied_at: AwareDatetime | None = None  # of the first hold; absent if the node passed at once
    completed: bool = False
    completed_at: AwareDatetime | None = None  # when the node first passed

    def held_for(self) -> float | None:
        if self.taint_applied_at is None or self.completed_at is None:
            return None
        return max((self.completed_at - self.taint_applied_at).total_seconds(), 0)
