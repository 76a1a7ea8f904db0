"""Takes the API's own entries to the audit.

They go through the journal, so that they outlast this process while the database is away. Anything can write there, so
they are signed with a secret that only the database holds, and only signed ones count as verified. What Redis will not
take, or what cannot be signed yet, waits in memory for the database.
"""

import hmac
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec
from redis import RedisError

from nodemend._records.journal import AuditRecord, Interruption
from nodemend._store import journal
from nodemend._store.connection import Redis

_KEPT = 30_000
_AT_ONCE = 200


class Auditor:
    def __init__(self, redis: Redis) -> None:
        self.secret = ""
        self._redis = redis
        self._unsent: deque[AuditRecord] = deque()
        self._unstored: deque[AuditRecord] = deque()
        self._dropped: Interruption | None = None
        self._changed = threading.Condition()

    @property
    def settled(self) -> bool:
        return not self._unstored

    def add(self, records: Sequence[AuditRecord]) -> None:
        """It never waits."""
        with self._changed:
            self._keep(self._unsent, records)
            self._changed.notify_all()

    def await_sent(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._unsent, seconds)

    def send(self, stop: threading.Event) -> None:
        while not stop.is_set() or self._unsent:
            with self._changed:
                self._changed.wait_for(lambda: self._unsent, 0.5)
                records = list(self._unsent)
            if not records:
                continue
            signed = self._send(records)
            with self._changed:
                for _ in records:
                    self._unsent.popleft()
                if not signed:
                    self._keep(self._unstored, records)
                self._changed.notify_all()

    def vouches_for(self, entry: journal.Entry) -> bool:
        return bool(self.secret) and hmac.compare_digest(self._sign(entry.text.encode()), entry.signature.encode())

    @contextmanager
    def unstored(self) -> Iterator[tuple[list[AuditRecord], Interruption | None]]:
        """And the time of any that had no room. They are gone once the block has succeeded."""
        with self._changed:
            records, dropped = list(self._unstored), self._dropped
        yield records, dropped
        with self._changed:
            for _ in records:
                self._unstored.popleft()
            if self._dropped is dropped:
                self._dropped = None

    def _send(self, records: list[AuditRecord]) -> bool:
        signed = bool(self.secret)
        with suppress(RedisError), self._redis.pipeline(transaction=False) as pipeline:
            for first in range(0, len(records), _AT_ONCE):
                text = msgspec.json.encode(records[first : first + _AT_ONCE])
                journal.add_signed_audit(pipeline, text, self._sign(text).decode() if signed else "")
            pipeline.execute()
            return signed
        return False

    def _sign(self, text: bytes) -> bytes:
        return hmac.new(self.secret.encode(), text, "sha256").hexdigest().encode()

    def _keep(self, queue: deque[AuditRecord], records: Sequence[AuditRecord]) -> None:
        room = max(_KEPT - len(queue), 0)
        queue.extend(records[:room])
        if len(records) > room:
            since = self._dropped.since if self._dropped else records[room].at
            self._dropped = Interruption(since, records[-1].at, "the API had no room left for the audit")
