"""The client's conversation with the engine, through the API."""

import math
import time
from collections.abc import Generator, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from nodemend._client.archive import all_pages
from nodemend._client.backend import LOOK_SECONDS, Accepted, Backend, still_known
from nodemend._client.results import Engine, Fault, HeardEvent, Run
from nodemend._client.session import COMMAND_MAY_STAND, may_stand
from nodemend._client.transport import Transport
from nodemend._client.wire import Batch, Steered, WireRun, run_from_wire
from nodemend._errors import RefusedError, UnavailableError
from nodemend._records.health_events import HealthEvent
from nodemend._records.history import AuditEntry, Gap, Report
from nodemend._records.intake import FLEET, Command, Request
from nodemend._records.questions import PAGE_AT_MOST, Page, Question
from nodemend._records.reports import Fleet, Preview, Roll

_SILENCE_SECONDS = 15  # of a stream, which has a line every second
_Runs: Any = Page[WireRun]
_FoundRuns: Any = Page[WireRun | None]
_FULL = {"full": "true"}


class _Node(Struct):
    node: str
    run: WireRun | None = None
    faults: list[Fault] = []


class _Name(Struct):
    node: str


class ApiBackend(Backend):
    def __init__(self, transport: Transport) -> None:
        self._api = transport

    def close(self) -> None:
        self._api.close()

    def submit(self, requests: Sequence[Request], request_id: str) -> Accepted:
        first = requests[0]
        sending: dict[str, Any] = {"key": quote(request_id), "doubt": may_stand(request_id), **_FULL}
        if not first.batch:
            run = self._api.post("/runs", _asked(first) | {"node": first.node}, WireRun, **sending)
            return Accepted("", [self._run(run)])
        body = _asked(first) | {"nodes": [request.node for request in requests]}
        batch = self._api.post("/batches", body, Batch, **sending)
        return Accepted(batch.batch, list(map(self._run, batch.items)))

    def preview(self, nodes: list[str], request: Request) -> list[Preview]:
        body, seconds = _asked(request) | {"nodes": nodes}, 60 + len(nodes) / 10
        return self._api.post("/previews", body, Page[Preview], seconds=seconds).items

    def select(self, selector: str) -> list[str]:
        return [one.node for one in self._all("/nodes", Page[_Name], selector=selector)]

    def order(self, commands: Sequence[Command]) -> object:
        if commands and commands[0].node == FLEET:
            body = {"reason": commands[0].reason}
            return self._api.post(f"/{commands[0].verb}", body, dict[str, Any], doubt=COMMAND_MAY_STAND)
        return self.steer(commands)

    def steer(self, commands: Sequence[Command]) -> list[Run | RefusedError]:
        if not commands:
            return []
        first = commands[0]
        body = _set(first, "reason", "force", "policy", "duration", "confirm_off", "batch")
        body |= {"command": first.verb, "nodes": list(dict.fromkeys(command.node for command in commands))}
        waiting = {"doubt": COMMAND_MAY_STAND, "seconds": 90 + len(commands) / 10, **_FULL}
        results = self._api.post("/commands", body, Page[Steered], **waiting).items  # type: ignore[arg-type]
        found = {one.node: RefusedError(one.refusal) if one.refusal else self._run(one.run) for one in results}
        return [found[command.node] for command in commands]

    def publish(self, events: list[HealthEvent]) -> None:
        self._api.post("/health-events", {"events": events}, dict[str, Any], doubt="the events may have been stored")

    def live(self, batch: str | None = None) -> list[Run]:
        found = {one.id: one for one in self._all("/runs", _Runs, batch=batch, **_FULL)}
        return list(map(self._run, found.values()))

    def current(self, runs: Sequence[Run]) -> list[Run]:
        found: list[Any] = []
        for first in range(0, len(runs), PAGE_AT_MOST):
            ids = [run.id for run in runs[first : first + PAGE_AT_MOST]]
            found += self._api.post("/runs/lookup", {"ids": ids}, _FoundRuns, full="true").items
        return still_known(runs, [one and self._run(one) for one in found])

    def latest(self, node: str) -> Run | None:
        found = self._api.get(f"/nodes/{node}", _Node, **_FULL).run
        return None if found is None else self._run(found)

    def faults(self, node: str) -> list[Fault]:
        return self._api.get(f"/nodes/{node}", _Node).faults

    def events(self, node: str) -> list[HeardEvent]:
        return self._api.get(f"/nodes/{node}/events", Page[HeardEvent]).items

    def roll(self, batch: str) -> Roll | None:
        return next(iter(self._api.get("/rolls", Page[Roll], batch=batch).items), None)

    def fleet(self) -> Fleet | None:
        fleet: Fleet | None = self._api.get("/fleet", Fleet | None)  # type: ignore[arg-type]
        return fleet

    def engine(self) -> Engine:
        return self._api.get("/engine", Engine)

    def history(self, question: Question) -> list[Run]:
        found = all_pages(question, lambda one: self._api.get("/history", _Runs, **_query(one), **_FULL))
        return list(map(self._run, found))

    def audit(self, question: Question) -> list[AuditEntry]:
        def ask(one: Question) -> Page[AuditEntry]:
            return self._api.get("/audit", Page[AuditEntry], **_query(one, "answer"), user=one.user)

        return all_pages(question, ask)

    def gaps(self, question: Question) -> list[Gap]:
        return self._api.get("/gaps", Page[Gap], **_period(question)).items

    def report(self, question: Question) -> Report:
        return self._api.get("/report", Report, **_period(question), pool=question.pools)

    def changes(self, node: str | None, deadline: float) -> Generator[None, None, None]:
        """Whatever has piled up while the caller was busy counts as one change."""
        query = {"node": node, "brief": "true"}
        if deadline != math.inf:
            query["seconds"] = str(max(deadline - time.monotonic(), 0))
        with self._api.exchange("GET", "/changes", query, seconds=_SILENCE_SECONDS) as stream:
            while stream.read1(1 << 16):
                looked = time.monotonic()
                yield
                if node is None:
                    time.sleep(max(looked + LOOK_SECONDS - time.monotonic(), 0))
        if time.monotonic() < deadline:
            raise UnavailableError("the API has ended the stream of changes")

    def _all(self, path: str, kind: Any, **query: Any) -> Iterator[Any]:
        cursor = None
        while True:
            page = self._api.get(path, kind, limit=PAGE_AT_MOST, cursor=cursor, **query)
            yield from page.items
            if not (cursor := page.next):
                return

    def _run(self, wire: Any) -> Run:
        return run_from_wire(wire, self)


def _set(given: Request | Command, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(given, name))}


def _asked(request: Request) -> dict[str, Any]:
    return _set(request, "action", "reason", "policy", "force", "in_window", "max_concurrent", "canary", "when_idle")


def _period(question: Question) -> dict[str, str]:
    ends = {"since": question.since, "until": question.until}
    return {name: datetime.fromtimestamp(at, UTC).isoformat() for name, at in ends.items() if at is not None}


def _query(question: Question, outcomes: str = "outcome") -> dict[str, Any]:
    paging = {"limit": question.limit, "cursor": question.cursor}
    return _period(question) | paging | {"node": question.node, outcomes: question.outcomes, "pool": question.pools}
