"""What a caller may do. Nothing reaches the engine from here without its verbs, or without an entry in the audit."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from nodemend._client import asking
from nodemend._client.results import run_from, run_json
from nodemend._client.session import COMMAND_MAY_STAND, accepted, reused
from nodemend._decisions import rights
from nodemend._decisions.rights import ALL_POOLS, Need
from nodemend._errors import InvalidInputError, RefusedError, UnavailableError
from nodemend._kube import reviews
from nodemend._records.health_events import HealthEvent
from nodemend._records.intake import FLEET, Command, Grant, Request
from nodemend._records.journal import audit_record
from nodemend._records.run import Run
from nodemend._records.status import Status
from nodemend._store import intake, request_ids, shared_clock, status_store
from nodemend._store.connection import Redis
from nodemend._text import count, some
from nodemend._values.actions import ACTIONS
from nodemend._values.digests import digest
from nodemend.workers.api.call import Call
from nodemend.workers.api.reader import Reader, forbidden, pool_of_node

T = TypeVar("T", Request, Command)

_BY_THE_RUN = (*ACTIONS, rights.STEER)  # which a run that the node has by then may call for


class Actor:
    def __init__(self, call: Call) -> None:
        self.call, self._services, self._session = call, call.services, call.services.session

    def submit(
        self, asked: Request, nodes: list[str], request_id: str | None, *, batch: bool
    ) -> tuple[str, list[Status]]:
        """Returns the batch's id, and the runs."""
        shown = request_id or asking.new_id()
        key, content = self._key(shown), _content(replace(asked, id="", by=""), batch, sorted(nodes))
        named = asking.for_each(replace(asked, by=self.call.name), nodes, key + content, batch=batch)
        requests, pools = self._allowed(named)
        statuses = [accepted(request, pools[request.node]) for request in requests]
        earlier = self._session.queue_once(requests, statuses, key, content, shown)
        if earlier not in (None, content):
            raise _reused(shown)
        self._services.auditor.add(self.call.asked)
        if earlier:
            with self._session.reaching():
                found = status_store.find_all(self._session.redis, [status.id for status in statuses])
            statuses = [now or status for now, status in zip(found, statuses, strict=True)]
        return requests[0].batch, statuses

    def steer(self, commands: list[Command], request_id: str | None) -> list[Status | RefusedError]:
        """A repeat is sent on, for its answer. A Node remembers its latest commands' ids, and applies none twice."""
        commands, _ = self._allowed(self._in_its_name(commands, request_id))
        if request_id:
            self._once(commands, request_id, lambda _: None)
        self._services.auditor.add(self.call.asked)
        return self._session.steered(commands)

    def order_the_fleet(self, verb: str, reason: str, request_id: str | None) -> bool:
        """Returns whether the fleet is paused. A repeat is not sent on, since it could undo what came between."""
        commands = self._in_its_name(asking.commands_for(verb, [FLEET], reason), request_id)
        self.call.asked = [audit_record(commands[0], shared_clock.now(), "", "accepted")]
        self._require_for_the_fleet(rights.PAUSE)
        if not self._once(commands, request_id or asking.new_id(), lambda redis: intake.add(redis, commands[0])):
            return bool((fleet := self._session.fleet()) and fleet.paused)
        self._services.auditor.add(self.call.asked)
        if refusal := self._session.replies(commands)[0].refusal:
            raise RefusedError(refusal)
        self._services.auditor.add([replace(self.call.asked[0], answer="done", final=True)])
        return verb == "pause"

    def require_publish(self) -> None:
        self.call.asked = [self.call.record(rights.PUBLISH, "accepted")]
        self._require_for_the_fleet(rights.PUBLISH)

    def publish(self, events: list[HealthEvent]) -> None:
        self.require_publish()
        nodes = {event.node_name for event in events}
        self._session.publish(events)
        record = replace(self.call.asked[0], detail=f"{count(len(events), 'event')} for {some(nodes, 10) or 'no node'}")
        self._services.auditor.add([replace(record, node=nodes.pop()) if len(nodes) == 1 else record])

    def all_verbs(self) -> Grant:
        everywhere = self._verbs([*rights.POOL_VERBS, *rights.FLEET_VERBS], [""])[""]
        others = [verb for verb in rights.POOL_VERBS if verb not in everywhere]
        by_pool = self._verbs(others, self._services.pools)
        return {ALL_POOLS: everywhere} | {pool: verbs for pool, verbs in by_pool.items() if verbs}

    def check(
        self, pool: str, run: Run | None, inputs: Sequence[Request | Command]
    ) -> list[tuple[list[Need], str | None]]:
        """What each would need, and the refusal that it would get for that. Nothing is sent."""
        needs = [rights.needs(given, pool, run) for given in inputs]
        grant = self._grant([need for own in needs for need in own])
        lacking = [[(need, "") for need in rights.missing(grant, own)] for own in needs]
        refusals = [str(forbidden(self.call, own)) if own else None for own in lacking]
        return list(zip(needs, refusals, strict=True))

    def run(self, status: Status, *, full: bool) -> msgspec.Raw:
        """The answer to what the caller has asked for. They get it even without `get`."""
        if any(entry.state == "queued" for entry in status.timeline):
            return self._reader.run(status, full=full)
        return msgspec.Raw(run_json(run_from(status, None), full=full))

    @cached_property
    def _reader(self) -> Reader:
        try:
            return Reader.of(self.call)
        except UnavailableError:  # what was asked for has been done, so this is no time to fail
            return Reader(self.call, frozenset())

    def _key(self, request_id: str) -> str:
        """One caller's keys mean nothing to another."""
        assert self.call.user is not None
        return digest(self.call.user.name, request_id) + digest(request_id, self.call.user.name)

    def _in_its_name(self, commands: list[Command], request_id: str | None) -> list[Command]:
        """An id stands for its content too, or another command under the same key would share its audit entry."""
        key = self._key(request_id or asking.new_id()) + _of_commands(commands)
        return [replace(command, id=digest(key, command.node), by=self.call.name) for command in commands]

    def _once(self, commands: list[Command], request_id: str, queue: Callable[[Redis], None]) -> bool:
        """Returns whether the key is new."""
        with self._session.storing(COMMAND_MAY_STAND):
            earlier = request_ids.once(self._session.redis, self._key(request_id), _of_commands(commands), queue)
        if earlier not in (None, _of_commands(commands)):
            raise _reused(request_id)
        return earlier is None

    def _require_for_the_fleet(self, verb: str) -> None:
        if not self._verbs([verb], [""])[""]:
            raise forbidden(self.call, [(Need(verb, ALL_POOLS), "")])

    def _allowed(self, inputs: Sequence[T]) -> tuple[list[T], dict[str, str]]:
        """All with their grants, or none. Also returns each node's pool."""
        now, listed = shared_clock.now(), self._services.directory.current([given.node for given in inputs])
        pools = {name: pool_of_node(self.call, name, found) for name, found in listed.items()}
        self.call.asked = [audit_record(given, now, pools[given.node], "accepted") for given in inputs]
        runs = {name: found.run if found else None for name, found in listed.items()}
        needs = {given.node: rights.needs(given, pools[given.node], runs[given.node]) for given in inputs}
        grant = self._grant([need for some_needs in needs.values() for need in some_needs])
        lacking = [(need, node) for node, own in needs.items() for need in rights.missing(grant, own)]
        if lacking:
            raise forbidden(self.call, lacking)
        return [replace(given, grant=_for_one_node(grant, needs[given.node])) for given in inputs], pools

    def _grant(self, needs: list[Need]) -> Grant:
        verbs = list(dict.fromkeys([*(need.verb for need in needs), *_BY_THE_RUN]))
        everywhere = self._verbs(verbs, [""])[""]
        if any(need.verb not in everywhere for need in needs):
            self._services.require_the_leaders_pools()
        pools = list(dict.fromkeys(need.pool for need in needs))
        return {ALL_POOLS: everywhere} | self._verbs([verb for verb in verbs if verb not in everywhere], pools)

    def _verbs(self, verbs: list[str], pools: list[str]) -> Grant:
        """Those that the caller has, by pool. An empty name stands for all."""
        assert self.call.user is not None
        pairs = [(verb, pool) for pool in pools for verb in verbs]
        asked = [self._services.reviews.allowed(self.call.user, verb, "pools", pool) for verb, pool in pairs]
        allowed = {pair for pair, yes in zip(pairs, reviews.answers(asked), strict=True) if yes}
        return {pool: [verb for verb in verbs if (verb, pool) in allowed] for pool in pools}


def _reused(request_id: str) -> InvalidInputError:
    return reused(request_id, "Idempotency-Key, or request_id", ", or with another reason")


def _for_one_node(grant: Grant, needs: list[Need]) -> Grant:
    return {pool: grant[pool] for pool in (ALL_POOLS, *(need.pool for need in needs))}


def _of_commands(commands: list[Command]) -> str:
    return _content(replace(commands[0], id="", node="", by="", grant=None), sorted(one.node for one in commands))


def _content(*parts: object) -> str:
    return digest(msgspec.json.encode(parts, order="sorted"))
