"""Answers what is asked of the whole fleet: pause and resume, selectors, previews, permissions."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress

import structlog
from msgspec.structs import replace
from redis import RedisError

from nodemend._errors import RefusedError
from nodemend._kube import permissions
from nodemend._kube.api import ApiError
from nodemend._records.intake import FLEET, Command, Input, Query, Reply, Request
from nodemend._records.journal import audit_record
from nodemend._store import intake, journal
from nodemend._text import clock
from nodemend._values.selectors import matches
from nodemend.workers.controller.batch_preview import BatchPreview
from nodemend.workers.controller.budget import BudgetLedger
from nodemend.workers.controller.cache import Cache
from nodemend.workers.controller.inputs import Inputs
from nodemend.workers.controller.reconciler import Reconciler
from nodemend.workers.startup import Connections

log = structlog.get_logger()

_SECONDS_A_TURN = 0.05
_UNANSWERED_AT_MOST = 16


class Queries:
    def __init__(
        self,
        connections: Connections,
        cache: Cache,
        inputs: Inputs,
        budget: BudgetLedger,
        reconciler: Reconciler,
        namespace: str,
        wake: Callable[[], None],
    ) -> None:
        self._wake = wake
        self._unanswered: set[Future[None]] = set()
        self._cluster, self._redis, self._namespace = connections.cluster, connections.redis, namespace
        self._cache, self._inputs, self._budget, self._reconciler = cache, inputs, budget, reconciler
        self._pool = ThreadPoolExecutor(2)  # for answers that take requests to the API server

    def close(self) -> None:
        self._pool.shutdown(wait=False, cancel_futures=True)

    def serve(self) -> None:
        """A flood of questions takes only its share of each turn."""
        began = time.monotonic()
        for entry_id, given in self._inputs.decoded(FLEET):
            if isinstance(given, Query) and time.monotonic() - began > _SECONDS_A_TURN:
                self._wake()
                continue
            try:
                if not self._serve(given):
                    continue
            except (ValueError, RefusedError) as error:  # a client checks the selector, but anything can write to Redis
                intake.answer(self._redis, given.id, Reply(refusal=str(error)))
            except RedisError:
                raise
            except Exception as error:
                intake.answer(self._redis, given.id, _failure(error))
                self._inputs.set_aside(given, entry_id, error)
            intake.remove(self._redis, entry_id)
            self._inputs.done(FLEET, [entry_id])

    def _serve(self, given: Input) -> bool:
        """False if it has to wait: a pause is acknowledged only once the ledger has it, and a plan needs the pods."""
        match given:
            case Command(verb="pause" | "resume"):
                text = _pause_text(given)
                if not self._budget.set_pause(text, given.id, given.at):
                    return False
                log.info(text or f"resumed by {given.by}")
                journal.add_audit(self._redis, [replace(audit_record(given, given.at, "", "done"), final=True)])
                intake.answer(self._redis, given.id, Reply())
            case Query(about="nodes"):
                names = [
                    name for name, entry in self._cache.entries.items() if matches(given.selector, entry.node.labels)
                ]
                intake.answer(self._redis, given.id, Reply(names=sorted(names)))
            case Query(about="preview", request=Request() as request):
                if request.batch and self._cache.pods.being_listed:
                    return False
                self._require_room()
                preview = BatchPreview(self._cluster, self._reconciler, request, given.names)
                self._answer_later(given.id, lambda: Reply(previews=preview.make()))
            case Query(about="permissions"):
                self._require_room()
                self._answer_later(given.id, self._permissions)
            case _:
                raise ValueError("this controller does not know that question; it may be older than the client")
        return True

    def _permissions(self) -> Reply:
        api, settings = self._cluster.api, self._reconciler.decider.settings
        lacking = permissions.missing(api, "controller", self._namespace)
        if settings.jobs:
            lacking += permissions.lacking(api, permissions.for_jobs("controller", settings.job_namespace))
        return Reply(names=lacking)

    def _require_room(self) -> None:
        if len(self._unanswered) >= _UNANSWERED_AT_MOST:
            raise RefusedError(f"the controller is busy with {_UNANSWERED_AT_MOST} other questions; try again")

    def _answer_later(self, reply_to: str, find: Callable[[], Reply]) -> None:
        def answer() -> None:
            try:
                reply = find()
            except ApiError as error:
                reply = Reply(refusal=str(error))
            except Exception as error:
                reply = _failure(error)
            with suppress(RedisError):
                intake.answer(self._redis, reply_to, reply)

        self._unanswered.add(future := self._pool.submit(answer))
        future.add_done_callback(self._unanswered.discard)


def _failure(error: Exception) -> Reply:
    log.error("cannot answer a question", exc_info=error)
    return Reply(refusal="the controller cannot answer this; its log says why")


def _pause_text(command: Command) -> str | None:
    if command.verb == "resume":
        return None
    text = f"paused by {command.by} at {clock(command.at, 0)}"
    return f"{text} ({command.reason})" if command.reason else text
