"""The runs that have not ended, in memory, so that a page of them does not read thousands from Redis."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from redis import RedisError

from nodemend._client.results import run_from, run_json
from nodemend._records.journal import NodeState
from nodemend._records.status import Status
from nodemend._store import capacity, faults, history_service, journal, status_store
from nodemend._store.connection import Redis
from nodemend.workers.api.subscribers import Changes, Subscribers, Texts

_ENTRIES_AT_ONCE = 2000  # further behind, it reads everything anew
_RELOAD_SECONDS = 60  # a released controller or client keeps no journal
_IDLE_SECONDS, _GATHER_SECONDS, _LOOK_SECONDS = 0.25, 0.02, 0.5


class Rendered:
    """A status with its JSON, which many callers and streams share."""

    __slots__ = ("_json", "_sentence", "status")

    def __init__(self, status: Status) -> None:
        self.status = status
        self._json: msgspec.Raw | None = None
        self._sentence: str | None = None

    def explain(self, limits: Mapping[str, str]) -> None:
        if self.status.limit and (sentence := limits.get(self.status.limit)) != self._sentence:
            status_store.explain([self.status], limits)
            self._json, self._sentence = None, sentence

    def json(self) -> msgspec.Raw:
        text = self._json = self._json or msgspec.Raw(run_json(run_from(self.status, None)))
        return text


class Live:
    def __init__(self, redis: Redis, subscribers: Subscribers[Rendered]) -> None:
        self.problem = ""  # why it is not being kept up
        self._redis, self._subscribers = redis, subscribers
        self._runs: dict[str, Rendered] = {}
        self._ordered: list[Rendered] | None = None
        self._by_node: tuple[object, dict[str, Status]] = None, {}  # with the list that it was made of
        self._cursor, self._loaded_at = "", float("-inf")
        self._faults: dict[str, str] = {}
        self._others: object = None
        self._looked_at, self._lock = float("-inf"), threading.Lock()

    def runs(self) -> list[Rendered]:
        """Oldest first, with all that Redis had at the call."""
        self._catch_up()
        with self._lock:
            if self._ordered is None:
                self._ordered = sorted(self._runs.values(), key=order)
            return self._ordered

    def by_node(self) -> dict[str, Status]:
        """The run that each node shows: its oldest, unless that is being verified."""
        ordered = self.runs()
        if (known := self._by_node)[0] is not ordered:
            statuses = [one.status for one in reversed(ordered)]
            verifying = {status.node: status for status in statuses if status.verify_only}
            known = self._by_node = ordered, {status.node: status for status in statuses} | verifying
        return known[1]

    def follow(self, stop: threading.Event) -> None:
        """For the streams."""
        seen: object = None
        while not stop.wait(_GATHER_SECONDS):
            try:
                self._catch_up()
                if self._subscribers.count and seen != (now := status_store.fleet_texts(self._redis)):
                    self._subscribers.tell(Changes(fleet={}))
                    seen = now
                self._look_for_the_rest()
                self.problem = ""
                journal.await_after(self._redis, self._cursor, _IDLE_SECONDS)
            except (RedisError, msgspec.DecodeError) as error:
                self.problem = f"the API cannot follow Redis: {error}"
                stop.wait(_IDLE_SECONDS)

    def _look_for_the_rest(self) -> None:
        """What changes with no word in the journal: dismissed and planned faults, the lemons, and a full Redis."""
        if time.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        self._looked_at, standing = time.monotonic(), faults.texts(self._redis)
        others = history_service.lemons(self._redis), capacity.problem(capacity.used(self._redis))
        changed: dict[str, Texts] = {node: {} for node, _ in standing.items() ^ self._faults.items()}
        if changed or others != self._others:
            self._subscribers.tell(Changes(nodes=changed, fleet=None if others == self._others else {}))
        self._faults, self._others = standing, others

    def _catch_up(self) -> None:
        """Redis is first asked outside the lock, so that callers do not take turns to wait for one that hangs."""
        head = journal.head(self._redis)
        with self._lock:
            due = time.monotonic() - self._loaded_at > _RELOAD_SECONDS
            if head == self._cursor and not due:
                return
            entries, follows_on = journal.after(self._redis, self._cursor, _ENTRIES_AT_ONCE)
            if not follows_on or len(entries) == _ENTRIES_AT_ONCE or (due and not entries):
                self._reload(head, quietly=follows_on and not entries)
            elif entries:
                self._take(entries)
                if due:
                    self._reload(self._cursor, quietly=True)

    def _reload(self, head: str, *, quietly: bool) -> None:
        self._runs = {status.id: Rendered(status) for status in status_store.live(self._redis)}
        self._ordered, self._cursor, self._loaded_at = None, head, time.monotonic()
        if not quietly:
            self._subscribers.tell(Changes(everything=True))

    def _take(self, entries: list[journal.Entry]) -> None:
        ids = list(dict.fromkeys(entry.text for entry in entries if entry.kind == journal.RUN))
        changes: Changes[Rendered] = Changes()
        for run_id, status in zip(ids, status_store.find_all(self._redis, ids) if ids else (), strict=True):
            self._runs.pop(run_id, None)  # a request may have joined another run
            self._ordered = None
            if status:
                rendered = changes.runs[status.id] = Rendered(status)
                changes.nodes[status.node] = {}
                if status.ended is None:
                    self._runs[status.id] = rendered
        for entry in entries:
            if entry.kind == journal.NODE:
                with suppress(msgspec.DecodeError):
                    changes.nodes[msgspec.json.decode(entry.text, type=NodeState).node] = {}
        self._cursor = entries[-1].id
        self._subscribers.tell(changes)


def order(rendered: Rendered) -> tuple[float, str]:
    return rendered.status.created, rendered.status.id
