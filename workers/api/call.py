"""One HTTP request: who makes it, and what the audit is to say of it."""

import asyncio
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from nodemend._client.asking import new_id
from nodemend._errors import NodemendError
from nodemend._kube import reviews
from nodemend._kube.reviews import User
from nodemend._records.journal import AuditRecord
from nodemend._store import shared_clock
from nodemend._text import printable, shorten
from nodemend.workers.api import sign_in
from nodemend.workers.api.problems import UnauthenticatedError, kind_of
from nodemend.workers.api.services import Services

PREFIX = "/api/v1"
_SIGN_IN = f"POST {PREFIX}/sign-in"
_REFUSED_NODES_KEPT = 20  # of one request


@dataclass
class Call:
    services: Services
    route: str  # such as "POST /api/v1/runs"
    token: str | None = field(repr=False)
    is_local: bool
    user: User | None = None
    documents: list[Any] = field(default_factory=list)  # the JSON in its body
    asked: list[AuditRecord] = field(default_factory=list)  # once that is known

    @property
    def name(self) -> str:
        return shorten(printable(self.user.name), 256) if self.user else ""

    async def authenticate(self) -> User:
        if self.token is None:
            raise UnauthenticatedError("send a Kubernetes token as 'Authorization: Bearer <token>'")
        if not (review := self._review(self.token)).done():
            waiting = asyncio.wrap_future(review)
            waiting.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([waiting], timeout=reviews.ANSWER_SECONDS)
        if not review.done():
            raise reviews.unanswered()
        self.user = review.result()
        if self.user is None:
            raise UnauthenticatedError(
                "the API server does not take that token: it has expired, is not whole, or is for another cluster or "
                "audience; `kubectl create token ACCOUNT --audience nodemend` makes one"
            )
        return self.user

    def _review(self, token: str) -> Future[User | None]:
        if not (sign_in.is_code(token) or sign_in.is_session(token)):
            return self.services.reviews.user(token)
        if not self.is_local:
            raise UnauthenticatedError("a sign-in link works only on loopback, and not through a proxy; use a token")
        if sign_in.is_code(token) and self.route == _SIGN_IN:
            self.services.sign_in.require_code(token)
        else:
            self.services.sign_in.require_session(token)
        return self.services.reviews.own_user()

    def record(self, action: str, answer: str = "", detail: str = "") -> AuditRecord:
        return AuditRecord(
            id=new_id(), at=shared_clock.now(), user=self.name, action=action, answer=answer, detail=detail
        )

    def refusal(self, error: NodemendError) -> list[AuditRecord]:
        """What may have reached the controller keeps its id. The rest must not take an earlier one's."""
        answered = {"answer": kind_of(error).answer, "detail": shorten(printable(str(error)), 1024)}
        records = [replace(record, **answered) for record in self.asked or [self.record(self.route)]]
        if answered["answer"] in ("unavailable", "refused"):
            return records
        if len(records) > _REFUSED_NODES_KEPT:
            firsts = {
                record.pool: record for record in reversed(records)
            }.values()  # so that each pool's readers see it
            kept = {record.id: record for record in (*records[:_REFUSED_NODES_KEPT], *firsts)}.values()
            records = [replace(record, options=record.options | {"nodes": len(records)}) for record in kept]
        return [replace(record, id=new_id()) for record in records]
