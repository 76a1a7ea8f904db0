"""The client's conversation with the engine, through Redis."""

import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import msgspec
from redis import AuthenticationError, RedisError, ResponseError

from nodemend import _arguments as arguments
from nodemend._arguments import OUTAGE_SECONDS
from nodemend._client.results import Run, run_from
from nodemend._errors import InvalidInputError, RefusedError, UnavailableError, WaitTimeoutError
from nodemend._records.explanations import explanation
from nodemend._records.fault_keys import digest
from nodemend._records.intake import Command, Query, Reply, Request, needed_version
from nodemend._records.status import Status
from nodemend._store import connection, heartbeats, intake, request_ids, status_store
from nodemend._values.codes import Code

_ANSWER_SECONDS = 30
_GLANCE_SECONDS = 1.0
_LOOK_SECONDS = 0.1  # at many runs, which change too often to follow one by one


def new_id() -> str:
    return secrets.token_hex(6)


def commands_for(verb: str, nodes: Iterable[str], reason: str = "", **fields: Any) -> list[Command]:
    """One for each node, in the caller's name."""
    reason, by = arguments.reason(reason), arguments.caller()
    return [Command(id=new_id(), node=n, verb=verb, reason=reason, by=by, **fields) for n in nodes]


class Session:
    def __init__(self, url: str) -> None:
        self.url, self.redis = url, connection.connect(url)

    def reaching(self) -> AbstractContextManager[None]:
        return connection.reaching(self.url)

    def submit(self, requests: Sequence[Request], request_id: str) -> list[Run]:
        """All of them or none. If they were accepted before under `request_id`, their runs as they are now."""
        statuses, first = [_accepted(request) for request in requests], requests[0]
        asked = (first.action, msgspec.json.encode(first.policy, order="sorted"), first.force, first.in_window)
        options = (first.max_concurrent, first.canary, first.when_idle)
        content = digest(
            *asked, *(options * any(options)), bool(first.batch), *sorted(request.node for request in requests)
        )

        def queue(transaction: connection.Redis) -> None:
            intake.require_room(self.redis, len(requests), needed_version(first))
            for request, status in zip(requests, statuses, strict=True):
                status_store.post(transaction, status)
                intake.add(transaction, request)

        again = f"the request may stand, so send it again only with the request id {request_id}"
        with self._storing(again):
            earlier = request_ids.once(self.redis, digest(request_id), content, queue)
        runs = [run_from(status, self) for status in statuses]
        if earlier is None:
            return runs
        if earlier != content:
            raise InvalidInputError(
                f"request_id: {request_id!r} was used for other nodes, another action or other options"
            )
        return self.current(runs)

    @contextmanager
    def _storing(self, doubt: str) -> Iterator[None]:
        """Redis may carry out a write whose reply never comes. One that it refuses has had no effect."""
        try:
            yield
        except RedisError as error:
            text = f"cannot use Redis at {connection.address(self.url)}: {str(error).rstrip('.')}"
            refused = isinstance(error, ResponseError | AuthenticationError)
            raise UnavailableError(text if refused else f"{text}; {doubt}") from None

    def ask(self, query: Query) -> Reply:
        """A question that gets no answer has no effect."""
        with self.reaching():
            if not heartbeats.leader(self.redis):
                raise UnavailableError("no controller is running, and only one can answer this; start `nodemend up`")
            intake.add(self.redis, query)
            reply = self._answer(query.id, _ANSWER_SECONDS + len(query.names) // 10, "")
        if reply.refusal:
            raise RefusedError(reply.refusal)
        return reply

    def order(self, commands: Sequence[Command]) -> list[Reply]:
        """A command stays in Redis, and is applied even if nobody waits for the answer any more."""
        with self._storing("the command may stand; `nodemend status` shows whether it does"):
            with self.redis.pipeline() as transaction:
                for command in commands:
                    intake.add(transaction, command)
                transaction.execute()
            return [
                self._answer(command.id, _ANSWER_SECONDS, f"; the {command.verb} is stored, and will be applied")
                for command in commands
            ]

    def steer(self, commands: Sequence[Command]) -> list[Run | RefusedError]:
        results: list[Run | RefusedError] = []
        for command, reply in zip(commands, self.order(commands), strict=True):
            if reply.refusal:
                results.append(RefusedError(reply.refusal))
                continue
            with self.reaching():
                status = status_store.find(self.redis, reply.run) or status_store.latest(self.redis, command.node)
            if status is None:
                raise UnavailableError(f"{command.node}: the {command.verb} was applied, but Redis has lost its run")
            if reply.done:
                explanation(command.node, reply.done).apply_to(status)
            results.append(run_from(status, self))
        return results

    def current(self, runs: Sequence[Run]) -> list[Run]:
        with self.reaching():
            statuses = status_store.find_all(self.redis, [run.id for run in runs])
        for run, status in zip(runs, statuses, strict=True):
            if status is None:
                raise UnavailableError(f"{run.node}: Redis lacks run {run.id}; it has lost data, or the run is old")
        return [run_from(status, self) for status in statuses if status]

    def follow(self, runs: Sequence[Run], timeout: float | None) -> Iterator[list[Run]]:
        """The runs now and after each change, until none is under way."""
        return self._follow(runs, arguments.timeout(timeout))

    def _follow(self, runs: Sequence[Run], timeout: float) -> Iterator[list[Run]]:
        """Outlasts a restart of Redis, after which the controller posts every run again from its Node."""
        reached, shown = time.monotonic(), None
        deadline = reached + timeout
        while True:
            try:
                for _ in self._changes(runs[0].node if len(runs) == 1 else None, deadline):
                    runs, reached = self.current(runs), time.monotonic()
                    if runs != shown:
                        yield (shown := runs)
                    if not any(run.under_way for run in runs):
                        return
                late = next(run for run in runs if run.under_way)
                raise WaitTimeoutError(f"still {late.state} after {timeout}s: {late.message}")
            except UnavailableError:
                if time.monotonic() >= min(reached + OUTAGE_SECONDS, deadline):
                    raise
                time.sleep(2 * _LOOK_SECONDS)

    def _answer(self, asked: str, seconds: int, otherwise: str) -> Reply:
        for second in range(seconds):
            if reply := intake.await_answer(self.redis, asked, 1):
                return reply
            if second and not heartbeats.leader(self.redis):
                raise UnavailableError(f"no controller is running{otherwise}")
        raise UnavailableError(f"the controller has not answered in {seconds}s{otherwise}")

    def _changes(self, node: str | None, deadline: float) -> Iterator[None]:
        """Yields at once, whenever the node's run may have changed, and now and then in case a message was lost."""
        with self.reaching(), self.redis.pubsub() as channel:
            channel.subscribe(status_store.CHANNEL)
            channel.get_message(timeout=connection.SOCKET_SECONDS)
            yield
            while (now := time.monotonic()) < deadline:
                until = min(now + (_GLANCE_SECONDS if node else _LOOK_SECONDS), deadline)
                while (left := until - time.monotonic()) > 0:
                    if (message := channel.get_message(timeout=left)) and node and message["data"] in (node, ""):
                        break
                yield


def _accepted(request: Request) -> Status:
    asked = request.asked()
    asked["created"] = time.time()  # Redis has yet to date it
    why = explanation(request.node, f"{request.action} accepted; waiting for the controller")
    return Status(**asked, node=request.node, state="queued", code=Code.ACCEPTED.value, **why.fields())
