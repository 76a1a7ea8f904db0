"""Tells clients what became of their inputs, and only then takes those off the stream."""

import time

from nodemend._decisions.record import Outcome
from nodemend._messages import Command, Input, Request
from nodemend._store import board, intake
from nodemend._store.connection import Redis
from nodemend.workers.controller.announcing import Announcer
from nodemend.workers.controller.inbox import Inbox
from nodemend.workers.controller.reconciling import Settled
from nodemend.workers.controller.reporting import Reporter


def answer(redis: Redis, settled: list[Settled], inbox: Inbox, reporter: Reporter, announcer: Announcer) -> None:
    for item in settled:
        planned, change = item.planned, item.planned.change
        for notice in (*planned.notices, *(change.notices if change else ())):
            announcer.announce(item.name, item.uid, notice)
        for given in item.inputs.values():
            if isinstance(given, Request) and given.id in planned.skipped:
                reporter.end(item.name, item.uid, _skipped(given, *planned.skipped[given.id]))
    reporter.flush(redis)
    with redis.pipeline() as transaction:
        for item in settled:
            for entry_id, given in item.inputs.items():
                _reply(transaction, item, given)
                intake.remove(transaction, entry_id)
        transaction.execute()
    for item in settled:
        inbox.done(item.name, item.inputs)


def _reply(redis: Redis, item: Settled, given: Input) -> None:
    reply = item.planned.replies.get(given.id)
    if reply and isinstance(given, Command):
        intake.answer(redis, given.id, reply)
    elif reply and reply.run not in ("", given.id):
        board.join(redis, given.id, reply.run)


def _skipped(request: Request, code: str, message: str) -> Outcome:
    """Unvalidated: the reason for the skip may be that the request is not valid."""
    asked = {name: getattr(request, name) for name in ("id", "action", "reason", "by")}
    return Outcome.model_construct(
        **asked, created=request.at, state="skipped", code=code, message=message, ended=time.time()
    )
