"""Reads the streams in Redis: inputs from clients, reports from workers."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable

import msgspec
import structlog
from redis import RedisError

from nodemend._records.intake import FLEET, Command, HealthEvents, Input
from nodemend._records.steps import StepReport
from nodemend._store import intake, schedule
from nodemend._store.connection import Redis
from nodemend._store.intake import EntryId
from nodemend._values.names import node_name

log = structlog.get_logger()

_DONE_KEPT = 10_000
_PAGE = 500
_EVENTS_A_TURN = 100  # of one node, so that its flood does not hold up the others
Entries = list[tuple[EntryId, dict[str, str]]]


class Inputs:
    """An input stays in its stream until its effect is on the Node, so a new leader finds it again."""

    def __init__(self, redis: Redis) -> None:
        self.pending: dict[str, dict[EntryId, Input]] = defaultdict(dict)  # node -> entry id -> input
        self._redis = redis
        self._rewind = threading.Event()
        self._done: OrderedDict[EntryId, None] = OrderedDict()

    def start(
        self, stop: threading.Event, on_inputs: Callable[[Entries], None], on_report: Callable[[StepReport], None]
    ) -> None:
        threading.Thread(target=self._read, args=(stop, on_inputs, on_report), name="inputs", daemon=True).start()

    def rewind(self) -> None:
        self._rewind.set()

    def take(self, entries: Entries) -> list[str]:
        """Returns the nodes that have new inputs."""
        nodes = []
        for entry_id, fields in entries:
            if entry_id in self._done:  # read again by a rewind; a command that was refused must stay refused
                intake.remove(self._redis, entry_id)
                continue
            try:
                given = intake.decode(entry_id, fields)
                if given.node != FLEET:
                    nodes.append(node_name(given.node))
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                self._set_aside(entry_id, repr(fields), error)
            else:
                self.pending[given.node][entry_id] = given
        return nodes

    def next_for(self, node: str) -> dict[EntryId, Input]:
        """A command waits until what came before it has been admitted, as it would have been without a backlog."""
        batch: dict[EntryId, Input] = {}
        events = 0
        for entry_id, given in self.pending.get(node, {}).items():
            if batch and (isinstance(given, Command) or events >= _EVENTS_A_TURN):
                break
            events += len(given.events) if isinstance(given, HealthEvents) else 1
            batch[entry_id] = given
        return batch

    def set_aside(self, given: Input, entry_id: EntryId, error: Exception) -> None:
        self._set_aside(entry_id, repr(given), error)
        self.done(given.node, [entry_id])

    def _set_aside(self, entry_id: EntryId, content: str, error: Exception) -> None:
        log.warning("setting aside an input that cannot be used", entry=entry_id.id, error=repr(error)[:500])
        intake.set_aside(self._redis, entry_id, content, repr(error))
        self._done[entry_id] = None

    def done(self, node: str, entry_ids: Iterable[EntryId]) -> None:
        for entry_id in entry_ids:
            self._done[entry_id] = None
            del self.pending[node][entry_id]
        if not self.pending.get(node):
            self.pending.pop(node, None)
        while len(self._done) > _DONE_KEPT:
            self._done.popitem(last=False)

    def _read(
        self, stop: threading.Event, on_inputs: Callable[[Entries], None], on_report: Callable[[StepReport], None]
    ) -> None:
        streams = intake.streams()
        self._rewind.set()
        while not stop.is_set():
            try:
                if self._rewind.is_set():
                    self._rewind.clear()
                    after = dict.fromkeys([*streams, schedule.REPORTS], "0")
                pages = dict(self._redis.xread(after, count=_PAGE, block=500))
                reports = pages.pop(schedule.REPORTS, [])
                if entries := intake.in_order(pages, _PAGE):
                    after |= {entry_id.stream: entry_id.id for entry_id, _ in entries}
                    on_inputs(entries)
                if reports:
                    after[schedule.REPORTS] = reports[-1][0]
                    self._redis.xdel(schedule.REPORTS, *(entry_id for entry_id, _ in reports))
                    for report in filter(None, (_report(fields) for _, fields in reports)):
                        on_report(report)
            except RedisError:  # the leader's loop notices too, and says so
                self._rewind.set()
                stop.wait(0.2)


def _report(fields: dict[str, str]) -> StepReport | None:
    """Without its report, a run is only woken later, when it comes due."""
    try:
        return msgspec.json.decode(fields.get("report", ""), type=StepReport)
    except msgspec.DecodeError as error:
        log.warning("dropping a worker's report that cannot be read", error=str(error))
        return None
