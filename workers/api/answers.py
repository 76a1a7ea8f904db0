"""Answers questions about the history, for the routes and for clients that ask through Redis."""

import threading
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

import msgspec
import structlog
from msgspec.structs import replace
from redis import RedisError
from sqlalchemy import Connection

from nodemend._errors import InvalidInputError, NodemendError, UnavailableError
from nodemend._history import audit, gaps, report, runs
from nodemend._history.database import Database
from nodemend._records.history import AuditEntry, Gap, Report
from nodemend._records.questions import PAGE_AT_MOST, Answer, Page, Question
from nodemend._records.status import Status
from nodemend._records.times import END_OF_TIME
from nodemend._store import history_service, shared_clock
from nodemend._store.connection import Redis
from nodemend.config.history import Lemons
from nodemend.workers.api.recorder import Recorder

log = structlog.get_logger()

T = TypeVar("T")

_REPORT_PERIOD = 30 * 86_400
_PAGE_SECONDS, _REPORT_SECONDS = 8, 50  # less than a client waits


class Answers:
    """Queries have few threads, which bounds their memory, and a deadline, which holds if the database hangs."""

    def __init__(self, database: Database, recorder: Recorder, lemons: Lemons) -> None:
        self._database, self._recorder, self._lemons = database, recorder, lemons
        self._for_pages, self._for_reports = threading.Semaphore(4), threading.Semaphore(2)

    def history(self, question: Question) -> Page[Status]:
        if not question.cursor:
            self._recorder.await_current()
        return self._page(lambda connection: runs.page(connection, question))

    def runs(self, ids: Collection[str]) -> dict[str, Status]:
        """Those that have ended."""
        found = self._page(lambda connection: runs.find(connection, ids))
        return {run_id: status for run_id, status in found.items() if status.ended}

    def audit(self, question: Question) -> Page[AuditEntry]:
        if not question.cursor:
            self._recorder.await_current()
        return self._page(lambda connection: audit.page(connection, question))

    def gaps(self, question: Question) -> Page[Gap]:
        since, until = question.since or 0, END_OF_TIME if question.until is None else question.until
        lag = self._lag(until)
        return Page([*lag, *self._page(lambda connection: gaps.between(connection, since, until))])

    def report(self, question: Question) -> Report:
        lag, now = self._lag(question.until or END_OF_TIME), shared_clock.now()
        until = now if question.until is None else question.until
        since = max(min(until, now) - _REPORT_PERIOD, 0) if question.since is None else question.since

        def add_up(connection: Connection) -> Report:
            return report.report(connection, since, until, question.pools, self._lemons, now)

        found = self._read(self._for_reports, _REPORT_SECONDS, add_up)
        return replace(found, gaps=(*lag, *found.gaps))

    def serve(self, redis: Redis, stop: threading.Event) -> None:
        """Whoever can write to Redis may do anything anyway."""
        with ThreadPoolExecutor(4, "answer") as threads:
            while not stop.is_set():
                try:
                    if asked := history_service.await_question(redis, 1):
                        threads.submit(self._answer, redis, *asked)
                except (RedisError, msgspec.DecodeError):
                    stop.wait(0.5)

    def _answer(self, redis: Redis, reply_to: str, question: Question) -> None:
        kinds = {"history": self.history, "audit": self.audit, "gaps": self.gaps, "report": self.report}
        try:
            if question.about not in kinds or not question.limit > 0:
                raise InvalidInputError("this API does not know that question; it may be older than the client")
            found = kinds[question.about](replace(question, limit=min(question.limit, PAGE_AT_MOST)))
            answer = Answer(msgspec.Raw(msgspec.json.encode(found)))
        except NodemendError as error:
            answer = Answer(error=str(error))
        except Exception:
            log.exception("cannot answer a question")
            answer = Answer(error="the API cannot answer this; its log says why")
        with suppress(RedisError):
            history_service.answer(redis, reply_to, answer)

    def _lag(self, until: float) -> list[Gap]:
        """What is not recorded yet is a gap for now."""
        if self._recorder.await_current() or until < self._recorder.checked:
            return []
        why = self._recorder.problem or "the latest changes are still being recorded"
        return [Gap(since=datetime.fromtimestamp(self._recorder.checked, UTC), until=None, why=why)]

    def _page(self, query: Callable[[Connection], T]) -> T:
        return self._read(self._for_pages, _PAGE_SECONDS, query)

    def _read(self, turns: threading.Semaphore, seconds: float, query: Callable[[Connection], T]) -> T:
        found: Future[T] = Future()

        def read() -> None:
            try:
                with self._database.reading() as connection:
                    result = query(connection)
                found.set_result(result)
            except Exception as error:
                found.set_exception(error)
            finally:
                turns.release()

        with suppress(TimeoutError):
            if turns.acquire(timeout=seconds):
                threading.Thread(target=read, name="query", daemon=True).start()  # a pool's would hold up the exit
                return found.result(seconds)
        raise UnavailableError(f"the history at {self._database.address} has not answered in {seconds}s")
