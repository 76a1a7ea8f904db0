"""The annotation `nodemend.io/faults`: a Node's open faults."""

from nodemend._records.base import Record, Stored, Time
from nodemend._records.fault_keys import Identity
from nodemend._records.snapshots import ConditionMatch
from nodemend._values.actions import Action


class Fault(Stored):
    key: str
    what: str
    action: Action
    rule: str = ""
    since: Time = 0
    condition: ConditionMatch | None = None
    identity: Identity | None = None  # an event's, to compare with a recovery's
    awaits_recovery: bool = False
    binding: bool = False  # its recovery does not call its run off
    planned: bool = False
    handled: bool = False  # a run was asked for
    dismissed: bool = False  # by a person: it starts nothing until it clears and returns
    rebooted: bool = False  # it has had the reboot that it asked for
    escalated: Action | None = None  # what `repeats` gave it instead

    @property
    def wants(self) -> Action:
        return self.escalated or self.action

    @property
    def asker(self) -> str:
        if self.rule:
            return f"rule {self.rule}"
        agent = self.identity[0] if self.identity else ""
        return agent or "a health event"


class Faults(Record):
    node_uid: str
    open: list[Fault] = []
