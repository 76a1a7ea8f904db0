"""What reconciling a node takes in, and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from nodemend._decisions.faults.rulings import Rulings
from nodemend._decisions.leases import Heartbeat
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.resources import Peak
from nodemend._decisions.scope import Exclusion
from nodemend._records.explanations import explanation
from nodemend._records.health_events import HealthEvent
from nodemend._records.intake import Command, Reply, Request
from nodemend._records.memory import Event, Outcome
from nodemend._records.run import Boot
from nodemend._values.abilities import Catalog
from nodemend._values.codes import EventReason
from nodemend.config.settings import Settings


@dataclass(frozen=True)
class Context:
    settings: Settings
    providers: Catalog
    now: float
    skew: float = 0  # how far the API server's clock may be ahead of Redis's
    last_seen: Mapping[str, float] = field(default_factory=dict)  # by fault key
    matching_since: Mapping[str, float] = field(default_factory=dict)  # by rule
    boot: Boot | None = None  # if the controller's watch saw the boot ID change
    peak: Peak | None = None  # what the node offered before it lost an extended resource
    heartbeat: Heartbeat | str = "it was not read"  # for a `fence`: the kubelet's, or why that is not known

    @cached_property
    def rulings(self) -> Rulings:
        return Rulings(self.settings)


class Skip(NamedTuple):
    outcome: Outcome
    event: Event
    standing: bool  # a fault's, which comes up again at every look and is to be told once
    why: str = ""  # the cause alone


class EventEffect(NamedTuple):
    event: HealthEvent
    at: float
    effect: str


@dataclass
class ReconcileResult:
    name: str
    now: float
    patch: NodePatch | None = None
    replies: dict[str, Reply] = field(default_factory=dict)  # by input id; an empty one means "applied before"
    skips: dict[str, Skip] = field(default_factory=dict)  # by run id
    skips_over: set[str] = field(default_factory=set)  # the standing ones whose faults have cleared
    health_events: list[EventEffect] = field(default_factory=list)
    last_seen: dict[str, float] = field(default_factory=dict)
    matching_since: dict[str, float] = field(default_factory=dict)
    recheck: float | None = None  # when time alone changes the result

    def decline(self, given: Request | Command, excluded: Exclusion) -> None:
        if isinstance(given, Command):
            self.replies[given.id] = Reply(refusal=f"{given.node}: {excluded.why}")
        else:
            self.skip(given, excluded)

    def skip(self, request: Request, excluded: Exclusion, *, episode: str | None = None) -> None:
        """`episode` tells a fault's return from its last time."""
        why = explanation(self.name, f"{request.action} skipped: {excluded.why}")
        # Unvalidated: the reason for the skip may be that the request is not valid.
        outcome = Outcome.model_construct(
            **request.asked(), **why.fields(), state="skipped", code=excluded.code, ended=self.now
        )
        event = Event(
            run=request.id,
            reason=EventReason.REMEDIATION_SKIPPED,
            message=why.message,
            code=excluded.code,
            cause=f"{excluded.code} {episode}",
            at=self.now,
        )
        self.skips[request.id] = Skip(outcome, event, episode is not None, excluded.why)
