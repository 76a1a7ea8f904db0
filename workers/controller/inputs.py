"""Reads the streams in Redis: inputs from clients, reports from workers."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import NamedTuple

import msgspec
import structlog
from cachetools import FIFOCache
from redis import RedisError

from nodemend._records.health_events import ALERTMANAGER
from nodemend._records.intake import FLEET, PORTION, Command, HealthEvents, Input, Request, weight_of
from nodemend._records.steps import StepReport
from nodemend._records.times import in_future
from nodemend._store import intake, schedule, shared_clock
from nodemend._store.connection import Redis
from nodemend._store.intake import EntryId, Fields
from nodemend._values.names import node_name

log = structlog.get_logger()

_DONE_KEPT = 10_000
_PAGE = 500
_UNTAKEN_BYTES = 16 << 20  # that the reading thread may be ahead of the leader's loop
_FEW_ENTRIES, _SMALL_BYTES = 4, 8192

Entries = list[tuple[EntryId, Fields]]


class _Encoded(NamedTuple):
    """Health events, which take several times the memory once they are decoded. So that waits for their turn."""

    fields: Fields
    urgent: bool  # it is small, and reports a fault


class Inputs:
    """An input stays in its stream until its effect is on the Node, so a new leader finds it again."""

    def __init__(self, redis: Redis) -> None:
        self.pending: dict[str, dict[EntryId, Input | _Encoded]] = defaultdict(dict)  # node -> entry id -> input
        self.batches: Counter[str] = Counter()  # the pending requests of each
        self._redis = redis
        self._rewind = threading.Event()
        self._arrivals: dict[str, None] = {}
        self._done: FIFOCache[EntryId, None] = FIFOCache(_DONE_KEPT)
        self._bytes_read = self._bytes_taken = 0  # each is written by one thread

    def start(
        self, stop: threading.Event, on_inputs: Callable[[Entries], None], on_report: Callable[[StepReport], None]
    ) -> None:
        threading.Thread(target=self._read, args=(stop, on_inputs, on_report), name="inputs", daemon=True).start()

    def rewind(self) -> None:
        self._rewind.set()

    def take(self, entries: Entries) -> None:
        self._bytes_taken += _size(entries)
        for entry_id, fields in entries:
            if entry_id in self._done:  # read again by a rewind; a command that was refused must stay refused
                intake.remove(self._redis, entry_id)
            elif len(fields.get("input", "")) > _SMALL_BYTES and (node := intake.charged_to(fields)):
                self._add(node, entry_id, _Encoded(fields, urgent=False))
            elif isinstance(given := self._decode(entry_id, fields), HealthEvents) and given.node != FLEET:
                self._add(given.node, entry_id, _Encoded(fields, any(not event.is_healthy for event in given.events)))
            elif given:
                self._add(given.node, entry_id, given)

    def take_arrivals(self) -> list[str]:
        """The nodes that have got inputs since the last call."""
        arrivals, self._arrivals = self._arrivals, {}
        return [name for name in arrivals if name != FLEET]

    def has_requests(self, node: str) -> bool:
        """Or commands, among its next inputs."""
        return any(isinstance(given, Request | Command) for given in self._next(node))

    def is_urgent(self, node: str) -> bool:
        few = len(self.pending.get(node, ())) <= _FEW_ENTRIES
        return any(few and one.urgent if isinstance(one, _Encoded) else not one.batch for one in self._next(node))

    def decoded(self, node: str) -> list[tuple[EntryId, Input]]:
        """Its inputs other than health events."""
        return [(id_, given) for id_, given in self.pending.get(node, {}).items() if not isinstance(given, _Encoded)]

    def next_for(self, node: str) -> dict[EntryId, Input]:
        """A portion, so that one node's flood does not hold up the others.

        A command waits until what came before it has been admitted, as it would have been without a backlog.
        """
        batch: dict[EntryId, Input] = {}
        weight, unusable = 0, []
        for entry_id, stored in self.pending.get(node, {}).items():
            if batch and (isinstance(stored, Command) or weight >= PORTION):
                break
            given = self._decode(entry_id, stored.fields) if isinstance(stored, _Encoded) else stored
            if given is None:
                unusable.append(entry_id)
                continue
            weight += sum(map(weight_of, given.events)) if isinstance(given, HealthEvents) else weight_of(None)
            batch[entry_id] = given
        self.done(node, unusable)
        return batch

    def move_alerts(self, host: str, node: str) -> bool:
        """Make the alerts for a host inputs of the node that it means. Returns whether there were any."""
        moved = {}
        for entry_id, stored in self.pending.get(host, {}).items():
            given = self._decode(entry_id, stored.fields) if isinstance(stored, _Encoded) else None
            if isinstance(given, HealthEvents) and all(event.agent == ALERTMANAGER for event in given.events):
                moved[entry_id] = stored
        if moved:
            self.pending[node] = dict(sorted((self.pending[node] | moved).items(), key=lambda pair: pair[0].time))
            self._forget(host, moved)
        return bool(moved)

    def _next(self, node: str) -> Iterable[Input | _Encoded]:
        return islice(self.pending.get(node, {}).values(), PORTION)

    def _add(self, node: str, entry_id: EntryId, given: Input | _Encoded) -> None:
        if isinstance(given, Request) and given.batch and entry_id not in self.pending[node]:
            self.batches[given.batch] += 1
        self.pending[node][entry_id] = given
        self._arrivals[node] = None

    def _decode(self, entry_id: EntryId, fields: Fields) -> Input | None:
        try:
            given = intake.decode(entry_id, fields)
            if given.node != FLEET:
                node_name(given.node)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            self._set_aside(entry_id, repr(fields), error)
            return None
        # A stream's ids never go back, so after a clock that was fast they stay ahead of it for a while.
        if not given.at >= 0 or in_future(given.at, shared_clock.now()):
            given.at = shared_clock.now()
        return given

    def set_aside(self, given: Input, entry_id: EntryId, error: Exception) -> None:
        self._set_aside(entry_id, repr(given), error)
        self.done(given.node, [entry_id])

    def _set_aside(self, entry_id: EntryId, content: str, error: Exception) -> None:
        log.warning("setting aside an input that cannot be used", entry=entry_id.id, error=repr(error)[:500])
        intake.set_aside(self._redis, entry_id, content, repr(error))
        self._done[entry_id] = None

    def done(self, node: str, entry_ids: Collection[EntryId]) -> None:
        self._forget(node, entry_ids)
        self._done.update(dict.fromkeys(entry_ids))

    def _forget(self, node: str, entry_ids: Iterable[EntryId]) -> None:
        pending = self.pending.get(node, {})
        for entry_id in entry_ids:
            if isinstance(given := pending.pop(entry_id, None), Request) and given.batch:
                self.batches[given.batch] -= 1
                if not self.batches[given.batch]:
                    del self.batches[given.batch]
        if not pending:
            self.pending.pop(node, None)

    def _read(
        self, stop: threading.Event, on_inputs: Callable[[Entries], None], on_report: Callable[[StepReport], None]
    ) -> None:
        streams = intake.streams()
        self._rewind.set()
        while not stop.is_set():
            if self._bytes_read - self._bytes_taken > _UNTAKEN_BYTES:
                stop.wait(0.01)
                continue
            try:
                if self._rewind.is_set():
                    self._rewind.clear()
                    after = dict.fromkeys([*streams, schedule.REPORTS], "0")
                pages = dict(self._redis.xread(after, count=_PAGE, block=500))
                reports = pages.pop(schedule.REPORTS, [])
                if entries := intake.in_order(pages, _PAGE):
                    after |= {entry_id.stream: entry_id.id for entry_id, _ in entries}
                    self._bytes_read += _size(entries)
                    on_inputs(entries)
                if reports:
                    after[schedule.REPORTS] = reports[-1][0]
                    self._redis.xdel(schedule.REPORTS, *(entry_id for entry_id, _ in reports))
                    for report in filter(None, (_report(fields) for _, fields in reports)):
                        on_report(report)
            except RedisError:  # the leader's loop notices too, and says so
                self._rewind.set()
                stop.wait(0.2)


def _size(entries: Entries) -> int:
    return sum(len(fields.get("input", "")) for _, fields in entries)


def _report(fields: Fields) -> StepReport | None:
    """Without its report, a run is only woken later, when it comes due."""
    try:
        return msgspec.json.decode(fields.get("report", ""), type=StepReport)
    except msgspec.DecodeError as error:
        log.warning("dropping a worker's report that cannot be read", error=str(error))
        return None
