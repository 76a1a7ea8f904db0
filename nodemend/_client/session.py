"""The client's conversation with the engine, through Redis."""

import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime
from itertools import islice

import msgspec
from msgspec.structs import replace
from redis import AuthenticationError, RedisError, ResponseError

from nodemend._client.archive import Archive
from nodemend._client.asking import new_id
from nodemend._client.backend import LOOK_SECONDS, Accepted, Backend, still_known
from nodemend._client.results import Engine, Fault, HeardEvent, Run, fault_from, run_from
from nodemend._errors import InvalidInputError, RefusedError, UnavailableError
from nodemend._records.explanations import explanation
from nodemend._records.health_events import HealthEvent
from nodemend._records.history import AuditEntry, Gap, Report
from nodemend._records.intake import Command, Query, Reply, Request, needed_version
from nodemend._records.questions import Question
from nodemend._records.reports import Fleet, Preview, Roll
from nodemend._records.status import Status
from nodemend._records.times import END_OF_TIME
from nodemend._store import (
    capacity,
    connection,
    faults,
    heartbeats,
    history_service,
    intake,
    publishing,
    request_ids,
    status_store,
)
from nodemend._values.codes import Code
from nodemend._values.digests import digest

_ANSWER_SECONDS = 30
_GLANCE_SECONDS = 1.0


class RedisBackend(Backend):
    def __init__(self, url: str) -> None:
        self.url, self.redis = url, connection.connect(url)
        self._archive = Archive(self.redis)

    def close(self) -> None:
        self.redis.close()

    def reaching(self) -> AbstractContextManager[None]:
        return connection.reaching(self.url)

    def submit(self, requests: Sequence[Request], request_id: str) -> Accepted:
        first = requests[0]
        asked = (first.action, msgspec.json.encode(first.policy, order="sorted"), first.force, first.in_window)
        options = (first.max_concurrent, first.canary, first.when_idle)
        content = digest(
            *asked, *(options * any(options)), bool(first.batch), *sorted(request.node for request in requests)
        )
        statuses = [accepted(request) for request in requests]
        earlier = self.queue_once(requests, statuses, digest(request_id), content, request_id)
        if earlier not in (None, content):
            raise reused(request_id)
        runs = [run_from(status, self) for status in statuses]
        return Accepted(first.batch, runs if earlier is None else self.current(runs))

    def queue_once(
        self, requests: Sequence[Request], statuses: Sequence[Status], key: str, content: str, request_id: str
    ) -> str | None:
        """Unless the key is known. Then its earlier content is returned."""

        def queue(transaction: connection.Redis) -> None:
            intake.require_room(self.redis, len(requests), needed_version(requests[0]))
            for request, status in zip(requests, statuses, strict=True):
                status_store.post(transaction, status)
                intake.add(transaction, request)

        with self.storing(may_stand(request_id)):
            return request_ids.once(self.redis, key, content, queue)

    def preview(self, nodes: list[str], request: Request) -> list[Preview]:
        return self.ask(Query(id=new_id(), about="preview", names=nodes, request=request)).previews

    def select(self, selector: str) -> list[str]:
        return self.ask(Query(id=new_id(), about="nodes", selector=selector)).names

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
        with self.storing(COMMAND_MAY_STAND), self.redis.pipeline() as transaction:
            for command in commands:
                intake.add(transaction, command)
            transaction.execute()
        return self.replies(commands)

    def replies(self, commands: Sequence[Command]) -> list[Reply]:
        with self.storing(COMMAND_MAY_STAND):
            return [
                self._answer(command.id, _ANSWER_SECONDS, f"; the {command.verb} is stored, and will be applied")
                for command in commands
            ]

    def steer(self, commands: Sequence[Command]) -> list[Run | RefusedError]:
        return [run_from(one, self) if isinstance(one, Status) else one for one in self.steered(commands)]

    def steered(self, commands: Sequence[Command]) -> list[Status | RefusedError]:
        results: list[Status | RefusedError] = []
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
            results.append(status)
        return results

    def publish(self, events: list[HealthEvent]) -> None:
        with self.reaching():
            publishing.publish(self.redis, events)

    def live(self, batch: str | None = None) -> list[Run]:
        with self.reaching():
            statuses = sorted(status_store.live(self.redis), key=lambda status: status.created)
        return [run_from(status, self) for status in statuses if batch is None or status.is_of(batch)]

    def current(self, runs: Sequence[Run]) -> list[Run]:
        with self.reaching():
            statuses = status_store.find_all(self.redis, [run.id for run in runs])
        return still_known(runs, [run_from(status, self) if status else None for status in statuses])

    def latest(self, node: str) -> Run | None:
        with self.reaching():
            status = status_store.latest(self.redis, node)
        return run_from(status, self) if status else None

    def faults(self, node: str) -> list[Fault]:
        with self.reaching():
            standing = faults.open_on(self.redis, [node])[node]
            last_seen = faults.last_seen(self.redis, node)
        return [fault_from(fault, last_seen) for fault in sorted(standing, key=lambda fault: fault.since)]

    def events(self, node: str) -> list[HeardEvent]:
        with self.reaching():
            entries = reversed(faults.history(self.redis, node))
        return [
            HeardEvent(at=datetime.fromtimestamp(at, UTC), agent=e.agent, what=e.what, effect=e.effect)
            for e, at in entries
        ]

    def roll(self, batch: str) -> Roll | None:
        with self.reaching():
            return status_store.roll(self.redis, batch)

    def fleet(self) -> Fleet | None:
        with self.reaching():
            fleet, full = status_store.fleet(self.redis), capacity.problem(capacity.used(self.redis))
            lemons = history_service.lemons(self.redis)
        # A full Redis takes no word of the leader's.
        return fleet and replace(fleet, problem=full or fleet.problem, lemons=lemons)

    def engine(self) -> Engine:
        with self.reaching():
            return Engine(controller=heartbeats.leader(self.redis), workers=tuple(heartbeats.workers(self.redis)))

    def history(self, question: Question) -> list[Run]:
        """Redis has the latest runs with or without an API. The database has their timelines from before a loss."""
        found = {run.id: run for run in self._recent(question)}
        with self.reaching(), suppress(UnavailableError):
            for run in (run_from(status, self) for status in self._archive.history(question)):
                if run.id not in found or len(run.timeline) > len(found[run.id].timeline):
                    found[run.id] = run
        return sorted(found.values(), key=lambda run: run.changed, reverse=True)[: question.limit]

    def audit(self, question: Question) -> list[AuditEntry]:
        with self.reaching():
            return self._archive.audit(question)

    def gaps(self, question: Question) -> list[Gap]:
        with self.reaching():
            return self._archive.gaps(question)

    def report(self, question: Question) -> Report:
        with self.reaching():
            return self._archive.report(question)

    def changes(self, node: str | None, deadline: float) -> Generator[None, None, None]:
        with self.reaching(), self.redis.pubsub() as channel:
            channel.subscribe(status_store.CHANNEL)
            channel.get_message(timeout=connection.SOCKET_SECONDS)
            yield
            while (now := time.monotonic()) < deadline:
                until = min(now + (_GLANCE_SECONDS if node else LOOK_SECONDS), deadline)
                while (left := until - time.monotonic()) > 0:
                    if (message := channel.get_message(timeout=left)) and node and message["data"] in (node, ""):
                        break
                yield

    def _recent(self, question: Question) -> list[Run]:
        node, start, end = question.node, question.since or 0, END_OF_TIME if question.until is None else question.until

        def fits(run: Run) -> bool:
            if run.state not in (question.outcomes or [run.state]) or run.pool not in (question.pools or [run.pool]):
                return False
            return node in (None, run.node) and start <= run.changed.timestamp() <= end

        def wanted(runs: Iterable[Run]) -> list[Run]:
            return list(islice(filter(fits, runs), question.limit))

        resting = [run for run in self.live() if not run.under_way]
        found = wanted(sorted(resting, key=lambda run: run.changed, reverse=True))
        with self.reaching():
            for statuses in status_store.ended(self.redis, start, node):
                found += wanted(run_from(status, self) for status in statuses)
        return found

    @contextmanager
    def storing(self, doubt: str) -> Iterator[None]:
        """Redis may carry out a write whose reply never comes. One that it refuses has had no effect."""
        try:
            yield
        except RedisError as error:
            text = f"cannot use Redis at {connection.address(self.url)}: {str(error).rstrip('.')}"
            refused = isinstance(error, ResponseError | AuthenticationError)
            raise UnavailableError(text if refused else f"{text}; {doubt}") from None

    def _answer(self, asked: str, seconds: int, otherwise: str) -> Reply:
        for second in range(seconds):
            if reply := intake.await_answer(self.redis, asked, 1):
                return reply
            if second and not heartbeats.leader(self.redis):
                raise UnavailableError(f"no controller is running{otherwise}")
        raise UnavailableError(f"the controller has not answered in {seconds}s{otherwise}")


COMMAND_MAY_STAND = "the command may stand; `nodemend status` shows whether it does"


def may_stand(request_id: str) -> str:
    return f"the request may stand, so send it again only with the request id {request_id}"


def reused(request_id: str, field: str = "request_id", also: str = "") -> InvalidInputError:
    return InvalidInputError(f"{field}: {request_id!r} was used for other nodes, another action or other options{also}")


def accepted(request: Request, pool: str = "") -> Status:
    asked = request.asked()
    asked["created"] = time.time()  # Redis has yet to date it
    why = explanation(request.node, f"{request.action} accepted; waiting for the controller")
    return Status(**asked, node=request.node, pool=pool, state="queued", code=Code.ACCEPTED.value, **why.fields())
