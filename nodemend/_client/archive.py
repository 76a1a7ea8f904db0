"""Asks the history through Redis. Only the API has the database, so it answers."""

from collections.abc import Callable
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from nodemend._client.asking import new_id
from nodemend._errors import UnavailableError
from nodemend._records.history import AuditEntry, Gap, Report
from nodemend._records.questions import PAGE_AT_MOST, Page, Question
from nodemend._records.status import Status
from nodemend._store import history_service
from nodemend._store.connection import Redis

T = TypeVar("T")

_PAGE_SECONDS, _REPORT_SECONDS = 10, 60


class Archive:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis

    def history(self, question: Question) -> list[Status]:
        return all_pages(question, lambda one: self._ask(one, Page[Status], _PAGE_SECONDS))

    def audit(self, question: Question) -> list[AuditEntry]:
        return all_pages(question, lambda one: self._ask(one, Page[AuditEntry], _PAGE_SECONDS))

    def gaps(self, question: Question) -> list[Gap]:
        return self._ask(question, Page[Gap], _PAGE_SECONDS).items

    def report(self, question: Question) -> Report:
        return self._ask(question, Report, _REPORT_SECONDS)

    def _ask(self, question: Question, kind: type[T], seconds: int) -> T:
        self._require_api()
        history_service.ask(self._redis, reply_to := new_id(), question)
        for _ in range(seconds):
            if answer := history_service.await_answer(self._redis, reply_to, 1):
                if answer.error:
                    raise UnavailableError(answer.error)
                return msgspec.json.decode(answer.found, type=kind)
            self._require_api()
        raise UnavailableError(f"the API has not answered in {seconds}s")

    def _require_api(self) -> None:
        if history_service.status(self._redis) is None:
            raise UnavailableError("no API is running, and it keeps the history; start `nodemend api` or `nodemend up`")


def all_pages(question: Question, ask: Callable[[Question], Page[T]]) -> list[T]:
    """Up to the question's limit."""
    found: list[T] = []
    cursor = None
    while left := question.limit - len(found):
        page = ask(replace(question, limit=min(left, PAGE_AT_MOST), cursor=cursor))
        found += page.items
        if not (cursor := page.next):
            break
    return found
