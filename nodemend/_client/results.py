"""What the client returns."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from functools import cache
from itertools import takewhile
from typing import Any, Protocol, cast

import msgspec

from nodemend._records.explanations import parts_of_older
from nodemend._records.reports import Fence, Job, Step
from nodemend._records.status import OpenFault, Status, TimelineItem
from nodemend._values.actions import UNDER_WAY


class Source(Protocol):
    def current(self, runs: Sequence["Run"]) -> list["Run"]: ...

    def follow(self, runs: Sequence["Run"], timeout: float | None) -> Iterator[list["Run"]]: ...


@dataclass(frozen=True, kw_only=True)
class TimelineEntry:
    at: datetime
    state: str
    stage: str | None
    code: str
    message: str
    summary: str = ""  # the message without the node's name and the details
    details: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Engine:
    """The processes that have lately shown themselves to be working."""

    controller: str | None
    workers: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Fault:
    what: str
    action: str
    rule: str | None
    since: datetime
    last_seen: datetime | None  # of an event's fault
    dismissed: bool  # by a person's cancel or release: it starts nothing until it clears and returns


@dataclass(frozen=True, kw_only=True)
class HeardEvent:
    """A health event in the history. Repeats share one entry, dated by the last."""

    at: datetime
    agent: str
    what: str
    effect: str


@dataclass(frozen=True, kw_only=True)
class Run:
    """A run at one moment. Actions, states, stages and codes are open sets: later releases may add to them."""

    id: str
    node: str
    action: str
    state: str
    stage: str | None
    code: str
    message: str
    reason: str
    requested_by: str
    batch: str | None
    created: datetime
    deadline: datetime | None
    ended: datetime | None
    timeline: tuple[TimelineEntry, ...] = field(repr=False)
    summary: str = field(default="", repr=False)  # the message without the node's name and the details
    details: tuple[str, ...] = field(default=(), repr=False)  # the message's further lines, such as one for each cause
    budget_size: int | None = field(default=None, repr=False)  # the places of the budget that keeps it queued
    notes: Mapping[str, str] = field(default_factory=dict, repr=False, hash=False)  # by request id: policy not taken
    release_needs_force: bool = field(default=False, repr=False)
    pool: str = field(default="default", repr=False)
    steps: tuple[Step, ...] = field(default=(), repr=False)  # none if one provider that only signals does it all
    fence: Fence | None = field(default=None, repr=False)  # from the proof of off until the kubelet is back
    unfenced: bool = field(default=False, repr=False)  # its node is dead, and its pods do not fail over
    jobs: tuple[Job, ...] = field(default=(), repr=False)
    has_verify_jobs: bool = field(default=False, repr=False)
    _source: Source = field(repr=False, compare=False)

    @property
    def under_way(self) -> bool:
        """Whether it is `queued` or `running`."""
        return self.state in UNDER_WAY

    @property
    def changed(self) -> datetime:
        """When it failed, or else ended, or else last moved. A failed run ends only once someone sees to it."""
        if failed := list(takewhile(lambda entry: entry.state == "failed", reversed(self.timeline))):
            return failed[-1].at
        return self.ended or (self.timeline[-1].at if self.timeline else self.created)

    def refresh(self) -> "Run":
        """The run as it is now. If the request joined another run, that one."""
        return self._source.current([self])[0]

    def watch(self, timeout: float | None = None) -> Iterator["Run"]:
        """The run now and after each change, up to the first state in which it is not under way."""
        return (runs[0] for runs in self._source.follow([self], timeout))

    def wait(self, timeout: float | None = None) -> "Run":
        """The run once it is not under way. Raises WaitTimeoutError after `timeout` seconds; the run goes on."""
        *_, last = self.watch(timeout)
        return last

    def to_dict(self) -> dict[str, Any]:
        """JSON values, as `-o json` prints them."""
        return dict(msgspec.json.decode(run_json(self)))


# JSON has the whole message and not its parts, and none of what only the advice needs.
NOT_IN_JSON = ("summary", "details", "budget_size", "notes", "release_needs_force", "unfenced", "has_verify_jobs")


def run_json(run: Run, *, full: bool = False) -> bytes:
    shown = {name: getattr(run, name) for name in _json_fields(Run, full)}
    of_an_entry = _json_fields(TimelineEntry, full)
    shown["timeline"] = [{name: getattr(entry, name) for name in of_an_entry} for entry in run.timeline]
    return msgspec.json.encode(shown)


@cache
def _json_fields(kind: type, full: bool) -> list[str]:
    return [one.name for one in fields(kind) if one.name != "_source" and (full or one.name not in NOT_IN_JSON)]


def run_from(status: Status, source: Source | None) -> Run:
    """Without a source, the run can be read but not followed."""
    return Run(
        id=status.id,
        node=status.node,
        action="verify" if status.verify_only else status.action,
        reason=status.reason,
        requested_by=status.by,
        batch=status.batch or None,
        created=_time(status.created),
        deadline=_time(status.deadline) if status.deadline else None,
        ended=_time(status.ended) if status.ended else None,
        timeline=tuple(TimelineEntry(at=_time(item.at), **_standing(status.node, item)) for item in status.timeline),
        budget_size=status.budget_size,
        notes=status.notes,
        release_needs_force=status.release_needs_force,
        pool=status.pool or "default",
        steps=status.steps,
        fence=status.fence,
        unfenced=status.unfenced,
        jobs=status.jobs,
        has_verify_jobs=status.has_verify_jobs,
        _source=cast(Source, source),
        **_standing(status.node, status),
    )


def _standing(node: str, source: Status | TimelineItem) -> dict[str, Any]:
    summary, details = source.summary, source.details or ()
    if summary is None:
        summary, details = parts_of_older(node, source.message)
    same = {name: getattr(source, name) for name in ("state", "stage", "code", "message")}
    return same | {"summary": summary, "details": details}


def fault_from(fault: OpenFault, last_seen: dict[str, float]) -> Fault:
    seen = _time(last_seen[fault.key]) if fault.key in last_seen else None
    same = {name: getattr(fault, name) for name in ("what", "action", "dismissed")}
    return Fault(**same, rule=fault.rule or None, since=_time(fault.since), last_seen=seen)


def _time(moment: float) -> datetime:
    return datetime.fromtimestamp(moment, UTC)
