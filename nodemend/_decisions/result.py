"""What planning a node takes in, and what comes out."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.scope import Exclusion
from nodemend._records.health_events import HealthEvent
from nodemend._records.intake import Command, Reply, Request
from nodemend._records.run import Event, Outcome
from nodemend.config.settings import Settings


@dataclass(frozen=True)
class Context:
    settings: Settings
    providers: Collection[str]
    now: float
    skew: float = 0  # how far the API server's clock may be ahead of Redis's
    last_seen: Mapping[str, float] = field(default_factory=dict)  # by fault key
    matching_since: Mapping[str, float] = field(default_factory=dict)  # by rule


class Skip(NamedTuple):
    outcome: Outcome
    event: Event
    standing: bool  # a fault's, which comes up again at every look and is to be told once
    why: str = ""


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
    heard: list[EventEffect] = field(default_factory=list)
    last_seen: dict[str, float] = field(default_factory=dict)
    matching_since: dict[str, float] = field(default_factory=dict)
    recheck: float | None = None  # when time alone changes the plan

    def decline(self, given: Request | Command, excluded: Exclusion) -> None:
        if isinstance(given, Command):
            self.replies[given.id] = Reply(refusal=f"{given.node}: {excluded.why}")
        else:
            self.skip(given, excluded)

    def skip(self, request: Request, excluded: Exclusion, *, episode: str | None = None) -> None:
        """`episode` tells a fault's return from its last time."""
        message = f"{self.name}: {request.action} skipped: {excluded.why}"
        # Unvalidated: the reason for the skip may be that the request is not valid.
        outcome = Outcome.model_construct(
            **request.asked(), state="skipped", code=excluded.code, message=message, ended=self.now
        )
        said = {"message": message, "code": excluded.code, "cause": f"{excluded.code} {episode}"}
        event = Event(run=request.id, reason="RemediationSkipped", at=self.now, **said)
        self.skips[request.id] = Skip(outcome, event, episode is not None, excluded.why)
