"""The annotation `nodemend.io/faults`: a Node's open faults."""

from typing import Annotated

from nodemend._records.base import IF_SET, Record, Stored, Time
from nodemend._records.fault_keys import Identity
from nodemend._records.health_events import ALERTMANAGER
from nodemend._records.snapshots import ConditionMatch
from nodemend._values.actions import Action


class Evidence(Stored):
    """What a rule can ask of an event besides its fault's identity, so that later rules can judge it too."""

    is_fatal: bool = False
    recommended_action: str = "NONE"
    custom_recommended_action: str | None = None
    error_code: Annotated[list[str], IF_SET] = []  # unless the identity says it all
    entity_types: Annotated[list[str], IF_SET] = []  # likewise
    metadata: Annotated[dict[str, str], IF_SET] = {}
    skips_drain: Annotated[bool, IF_SET] = False
    cut: Annotated[list[str], IF_SET] = []  # which of those three had no room for everything


class FaultNote(Stored):
    """What a run keeps of a fault that its reboot may clear, for its Jobs and its notifications."""

    what: str
    entities: Annotated[tuple[str, ...], IF_SET] = ()


class Fault(Stored):
    key: str
    what: str
    action: Action
    rule: str = ""
    since: Time = 0
    condition: ConditionMatch | None = None
    identity: Identity | None = None  # an event's, to compare with a recovery's
    also: tuple[str, ...] | None = None  # the entities that name its part together with the one in `identity`
    evidence: Evidence | None = None  # an event's
    status: str | None = None  # a condition's, when the fault was opened
    judged_by: str | None = None  # a digest of all the rules
    rule_digest: str | None = None  # and of its own
    awaits_recovery: bool = False
    binding: bool = False  # its recovery does not call its run off
    planned: bool = False
    handled: bool = False  # a run was asked for
    dismissed: bool = False  # by a person: it starts nothing until it clears and returns
    lapsed: Annotated[bool, IF_SET] = False  # its run was ended from outside, so its next event asks for another
    rebooted: bool = False  # it has had the reboot that it asked for
    escalated: Action | None = None  # what `repeats` gave it instead

    @property
    def wants(self) -> Action:
        return self.escalated or self.action

    @property
    def counts(self) -> bool:
        """Whether it makes its node unhealthy. Maintenance, and what a person has overruled, do not."""
        return not (self.planned or self.dismissed)

    @property
    def entities(self) -> tuple[str, ...]:
        if self.identity is None or not self.identity[3]:
            return ()
        return (self.identity[3], *(self.also or ()))

    @property
    def note(self) -> FaultNote:
        is_alert = self.identity is not None and self.identity[0] == ALERTMANAGER  # its entity is only a digest
        return FaultNote(what=self.what, entities=() if is_alert else self.entities)

    @property
    def asker(self) -> str:
        if self.rule:
            return f"rule {self.rule}"
        agent = self.identity[0] if self.identity else ""
        return agent or "a health event"


class Faults(Record):
    node_uid: str
    open: list[Fault] = []
