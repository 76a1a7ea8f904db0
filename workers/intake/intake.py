"""What HTTP and gRPC intake share: the token, the queues, and the way into Redis.

One event loop serves every publisher, and shares the GIL with the leader. These rules keep a flood from costing more
than a fixed amount of memory, or delaying another publisher's event:

- Only a few large bodies are read at once (`bodies.py`, `rpc.py`).
- Large and small batches wait in separate queues, which are bounded in bytes and in time, and smaller ones go first.
- A batch is checked on the loop, in slices. In a thread it would make every system call of the loop wait for the GIL.
- Redis is called from threads, with a deadline. While a call is overdue, batches are refused at once.
"""

import asyncio
import hmac
import random
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from redis import RedisError

from nodemend._errors import InvalidInputError, OverloadedError, TooLargeError
from nodemend._intake.documents import BODY_BYTES
from nodemend._intake.events import Skipped
from nodemend._kube.reviews import bearer
from nodemend._records.health_events import HealthEvent
from nodemend._store import publishing
from nodemend._store.connection import Redis
from nodemend.config.listeners import Http
from nodemend.workers.intake.node_tokens import NodeTokens
from nodemend.workers.intake.refusals import RefusalError
from nodemend.workers.intake.reports import Reports
from nodemend.workers.intake.slots import Rank, Slots
from nodemend.workers.intake.threads import Threads

SMALL_BYTES = 64 << 10
_LEAST_BYTES = 4 << 10  # what a request costs besides its body
_STORE_SECONDS = 2
_SLICE_SECONDS, _REST_SECONDS = 0.003, 0.001
_DECODING_REST_SECONDS = 0.02  # for a body of the largest size
_SPLITS = 32  # enough to single out one node among 5,000
_NOT_CONNECTED = "the controller is not connected yet; try again"
_NOT_STORED = "the events could not be stored; try again"


@dataclass(frozen=True)
class Batch:
    """`lenient` is for senders that cannot split a batch: the events of the nodes that have room are stored."""

    size: int
    rank: Rank
    parse: Callable[[], Iterable[HealthEvent | Skipped]]
    lenient: bool
    node: str | None = None  # the only one for which its sender may speak


@dataclass(frozen=True)
class Taken:
    accepted: int
    skipped: list[Skipped]


class _Lane:
    def __init__(self, name: str, at_once: int, *, capacity: int, patience: float) -> None:
        self.slots = Slots(at_once, capacity=capacity, patience=patience)
        self.threads = Threads(name, at_once, _STORE_SECONDS)


class Intake:
    def __init__(self, settings: Http) -> None:
        self.redis: Redis | None = None  # until it is known to be this cluster's
        self.node_tokens: NodeTokens | None = None
        self.reports = Reports(lambda: self.redis)
        self._token = settings.token.get_secret_value().encode() if settings.token else None
        self._small = _Lane("small batches", 4, capacity=16 << 20, patience=2.5)
        self._large = _Lane("large batches", 1, capacity=24 << 20, patience=5)

    def check(self, authorization: str) -> None:
        scheme, _, token = authorization.strip().partition(" ")
        given = token.strip().encode(errors="replace")
        if self._token and not (hmac.compare_digest(given, self._token) and scheme.lower() == "bearer"):
            raise RefusalError(401, "send the token as 'Authorization: Bearer <token>'")

    async def check_relay(self, authorization: str) -> str | None:
        """`check`, but a pod's token passes too. Returns that pod's node."""
        try:
            self.check(authorization)
        except RefusalError:
            if (token := bearer(authorization)) is None or token.count(".") != 2:  # not a JWT
                raise
            if self.node_tokens is None:
                raise RefusalError(503, _NOT_CONNECTED) from None
            return await self.node_tokens.node_of(token)
        return None

    async def take(self, batch: Batch) -> Taken:
        """Returns only once Redis has the events."""
        lane = self._small if batch.size <= SMALL_BYTES else self._large
        weight = max(batch.size, _LEAST_BYTES)
        async with lane.slots.hold((weight.bit_length(), *batch.rank), weight):
            if lane.threads.stalled:
                raise RefusalError(503, _NOT_STORED)
            # Decoding is one step that holds the loop. Without a rest, a run of bad bodies would never let go of it.
            await asyncio.sleep(0 if lane is self._small else _DECODING_REST_SECONDS * batch.size / BODY_BYTES)
            events, skipped = await _parse(batch, lane.slots)
            if self.redis is None:
                raise RefusalError(503, _NOT_CONNECTED)
            try:
                refusal = await lane.threads.call(partial(_store, self.redis, events, batch.lenient))
            except TimeoutError:
                refusal = 503, _NOT_STORED
        if refusal:
            raise RefusalError(*refusal)
        self.reports.skipped(skipped)
        return Taken(len(events), skipped)


async def _parse(batch: Batch, slots: Slots) -> tuple[list[HealthEvent], list[Skipped]]:
    events, skipped, resumed = [], [], time.monotonic()
    try:
        for parsed in batch.parse():
            if isinstance(parsed, HealthEvent):
                if batch.node not in (None, parsed.node_name):
                    raise RefusalError(403, f"nodeName: this token is for {batch.node}, not {parsed.node_name}")
                events.append(parsed)
            else:
                skipped.append(parsed)
            if time.monotonic() - resumed > _SLICE_SECONDS:
                # In a flood, the loop and the leader need more than one turn between slices.
                await asyncio.sleep(_REST_SECONDS if slots.contended else 0)
                resumed = time.monotonic()
    except InvalidInputError as error:
        raise RefusalError(413 if isinstance(error, TooLargeError) else 400, str(error)) from None
    return events, skipped


def _store(redis: Redis, events: list[HealthEvent], lenient: bool) -> tuple[int, str] | None:
    """Returns a refusal. Raised across threads it would form a cycle, which keeps the batch until a collection."""
    try:
        if lenient:
            _publish_what_fits(redis, events)
        else:
            publishing.publish(redis, events)
    except OverloadedError as error:
        return 429, str(error)
    except RedisError:
        return 503, _NOT_STORED
    return None


def _publish_what_fits(redis: Redis, events: Sequence[HealthEvent]) -> None:
    """One node that is at its limit must not hold up the others, so a refused batch is halved by node."""
    parts, why = deque([events]), ""
    for _ in range(_SPLITS):
        if not parts:
            break
        part = parts.popleft()
        try:
            publishing.publish(redis, part)
        except OverloadedError as error:
            why = str(error)
            if len(nodes := list({event.node_name for event in part})) > 1:
                first = set(random.sample(nodes, len(nodes) // 2))  # so that a retry reaches those left over
                parts.append([event for event in part if event.node_name in first])
                parts.append([event for event in part if event.node_name not in first])
    if why:
        raise OverloadedError(why)
