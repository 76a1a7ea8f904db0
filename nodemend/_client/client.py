"""Submitting, steering and following runs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Any, Self
from uuid import UUID

import msgspec
from msgspec.structs import replace

from nodemend import _arguments as arguments
from nodemend._client.batch import Batch
from nodemend._client.results import Engine, Fault, HeardEvent, Run, fault_from, run_from
from nodemend._client.session import Session, commands_for, new_id
from nodemend._errors import InvalidInputError, RefusedError
from nodemend._intake.documents import require_size
from nodemend._intake.events import parse_batch
from nodemend._records.fault_keys import digest
from nodemend._records.health_events import HealthEvent
from nodemend._records.intake import FLEET, Query, Request
from nodemend._records.reports import Fleet, Preview, Roll
from nodemend._records.status import Status
from nodemend._store import capacity, discovery, faults, heartbeats, publishing, status_store
from nodemend._text import printable
from nodemend.config import urls

_Event = HealthEvent | Mapping[str, Any]
_Values = Mapping[str, Any] | None


class Client:
    """A connection to one cluster's engine. It may be shared between threads.

    Redis is `redis_url`, else NODEMEND_REDIS_URL, else the one in the file that NODEMEND_CONFIG names, else the one
    that `nodemend up` runs on this machine. `context` names a kubeconfig context: it chooses among several of those,
    and refuses a Redis that serves another cluster. Without it no kubeconfig is read.
    """

    def __init__(self, redis_url: str | None = None, *, context: str | None = None) -> None:
        url = _configured_url() if redis_url is None else redis_url
        cluster = _cluster_of(context) if context else None
        url = discovery.find(cluster) if url is None else arguments.checked("redis_url", url, urls.redis_url)
        self._session = Session(url)
        self._redis, self._reaching = self._session.redis, self._session.reaching
        if cluster:
            with self._reaching():
                heartbeats.require_cluster(self._redis, cluster)

    def submit(
        self,
        node: str,
        action: str,
        *,
        reason: str = "",
        policy: _Values = None,
        params: _Values = None,
        force: bool = False,
        in_window: bool = False,
        request_id: str | UUID | None = None,
    ) -> Run:
        """Ask for `cordon`, `drain`, `reboot` or `terminate`. Returns as soon as Redis has the request.

        `policy` overrides the settings under `drain`, `volumes`, `remediate`, `verify` and `fence` for this run, and
        `params` reach the platform with the signal. `force` passes `ignore_labels`; `in_window` waits for one of the
        `windows`. A second call with the same `request_id` queues nothing, and returns the first one's run.
        """
        node, request = arguments.node(node), _request(action, reason, policy, params, force, in_window)
        key = _key(request_id)
        return self._session.submit([replace(request, id=digest(key, node), node=node)], key)[0]

    def submit_batch(
        self,
        nodes: Iterable[str],
        action: str,
        *,
        reason: str = "",
        policy: _Values = None,
        params: _Values = None,
        force: bool = False,
        in_window: bool = False,
        request_id: str | UUID | None = None,
        max_concurrent: int | str | None = None,
        canary: int | str | None = None,
        when_idle: str | float | timedelta | None = None,
    ) -> Batch:
        """`submit` for each node, all or none. The engine takes idle nodes first, then one gang after another.

        `max_concurrent` is the batch's own limit, beside the budget. With `canary`, the rest start only when that many
        have succeeded. Both take a share of the batch too, such as "10%". With `when_idle`, a node waits for up to
        that long until it has no gang or marked pod. If `policy` sets `verify.kernel`, nodes that have it are skipped.
        """
        names, request = arguments.nodes(nodes), _request(action, reason, policy, params, force, in_window)
        request = replace(request, **arguments.roll(len(names), max_concurrent, canary, when_idle))
        key = _key(request_id)
        requests = [replace(request, id=digest(key, name), node=name, batch=digest(key)) for name in names]
        return Batch(id=digest(key), runs=tuple(self._session.submit(requests, key)), _session=self._session)

    def preview(
        self,
        nodes: Iterable[str],
        action: str,
        *,
        reason: str = "",
        policy: _Values = None,
        params: _Values = None,
        force: bool = False,
        in_window: bool = False,
        max_concurrent: int | str | None = None,
        canary: int | str | None = None,
        when_idle: str | float | timedelta | None = None,
    ) -> list[Preview]:
        """What `submit_batch` would do now; for one node and no option of a batch, `submit`. Changes nothing."""
        names, request = arguments.nodes(nodes), _request(action, reason, policy, params, force, in_window)
        if (options := arguments.roll(len(names), max_concurrent, canary, when_idle)) or len(names) > 1:
            request = replace(request, **options, batch=new_id())
        return self._session.ask(Query(id=new_id(), about="preview", names=names, request=request)).previews

    def select(self, selector: str) -> list[str]:
        """The names of the nodes whose labels match. Raises InvalidInputError if there is none."""
        selector = arguments.selector(selector)
        if not (names := self._session.ask(Query(id=new_id(), about="nodes", selector=selector)).names):
            raise InvalidInputError(f"selector: no node matches {selector}")
        return names

    def batch(self, batch_id: str) -> Batch:
        """The runs of an earlier batch that have not ended."""
        asked = (status for status in self._live() if batch_id in filter(None, (status.batch, *status.batches)))
        if not (runs := tuple(run_from(status, self._session) for status in asked)):
            raise InvalidInputError(
                f"batch: nothing is left of {batch_id!r}, if it is a batch; `status` lists those under way"
            )
        return Batch(id=batch_id, runs=runs, _session=self._session)

    def roll(self, batch_id: str) -> Roll | None:
        """How far a batch has come, for up to 7 days after its end. None if the controller has not reported it."""
        with self._reaching():
            return status_store.roll(self._redis, arguments.checked("batch", batch_id, printable))

    def publish(self, events: _Event | Sequence[_Event]) -> int:
        """Send a health event or a batch of them, and return their number once Redis has them all.

        A batch with an invalid event is refused whole. Raises OverloadedError if the publisher should try later.
        """
        batch = parse_batch(events)
        require_size(len(msgspec.json.encode(batch)))
        with self._reaching():
            publishing.publish(self._redis, batch)
        return len(batch)

    def faults(self, node: str) -> list[Fault]:
        """The node's open faults, oldest first."""
        with self._reaching():
            standing = faults.open_on(self._redis, [arguments.node(node)])[node]
            last_seen = faults.last_seen(self._redis, node)
        return [fault_from(fault, last_seen) for fault in sorted(standing, key=lambda fault: fault.since)]

    def status(self, node: str) -> Run | None:
        """The node's current run, else its last one, else None."""
        with self._reaching():
            status = status_store.latest(self._redis, arguments.node(node))
        return run_from(status, self._session) if status else None

    def runs(self) -> list[Run]:
        """Every run that has not ended, oldest first."""
        return [run_from(status, self._session) for status in self._live()]

    def refresh(self, runs: Iterable[Run]) -> list[Run]:
        """`Run.refresh` for many runs, in one request."""
        return self._session.current(list(runs))

    def history(
        self,
        node: str | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        outcomes: Iterable[str] = (),
        limit: int = 50,
    ) -> list[Run]:
        """Runs that have ended or come to rest, newest first. `outcomes` are states."""
        node, states, limit = node and arguments.node(node), arguments.outcomes(outcomes), arguments.limit(limit)
        start, end = arguments.moment("since", since, 0), arguments.moment("until", until, float("inf"))

        def wanted(runs: Iterable[Run]) -> list[Run]:
            fitting = (run for run in runs if node in (None, run.node) and run.state in (states or [run.state]))
            return list(islice((run for run in fitting if start <= run.changed.timestamp() <= end), limit))

        resting = [run for run in self.runs() if not run.under_way]
        found = wanted(sorted(resting, key=lambda run: run.changed, reverse=True))
        with self._reaching():
            for statuses in status_store.ended(self._redis, start, node):
                found += wanted(run_from(status, self._session) for status in statuses)
        return sorted(found, key=lambda run: run.changed, reverse=True)[:limit]

    def events(self, node: str) -> list[HeardEvent]:
        """The node's latest health events, newest first, each with what became of it."""
        with self._reaching():
            entries = reversed(faults.history(self._redis, arguments.node(node)))
        return [
            HeardEvent(at=datetime.fromtimestamp(at, UTC), agent=e.agent, what=e.what, effect=e.effect)
            for e, at in entries
        ]

    def fleet(self) -> Fleet | None:
        """The budget, the breaker, the pause and the windows, as a leader last saw them; None if none has."""
        with self._reaching():
            fleet, full = status_store.fleet(self._redis), capacity.problem(capacity.used(self._redis))
        return replace(fleet, problem=full) if fleet and full else fleet  # a full Redis takes no word of the leader's

    def engine(self) -> Engine:
        """Which controller leads, and which workers consume."""
        with self._reaching():
            return Engine(controller=heartbeats.leader(self._redis), workers=tuple(heartbeats.workers(self._redis)))

    def fence(
        self,
        node: str,
        *,
        confirm_off: bool = False,
        reason: str = "",
        policy: _Values = None,
        params: _Values = None,
        force: bool = False,
    ) -> Run:
        """Power off a node whose Ready is Unknown, free its pods and volumes, and reboot it. It passes the breaker.

        With `confirm_off` the caller vouches that the machine is off, and is recorded. If it is not, its pods run
        twice and can corrupt their volumes. Raises RefusedError while the kubelet renews its Lease.
        """
        if not isinstance(confirm_off, bool):
            raise InvalidInputError("confirm_off: expected True or False")
        overrides = arguments.policy(policy, params)
        [command] = commands_for("fence", [arguments.node(node)], reason, force=bool(force), policy=overrides)
        return _only(self._session.steer([replace(command, confirm_off=confirm_off)]))

    def cancel(self, node: str, *, reason: str = "") -> Run:
        """Undo a run before its signal. After the signal, withdraw it and hold the node."""
        return self._command("cancel", node, reason)

    def retry(self, node: str, *, policy: _Values = None, params: _Values = None) -> Run:
        """Start a held, failed or parked node's action again, as a new run. `policy` and `params` amend its own."""
        return _only(self.steer("retry", [node], policy=policy, params=params))

    def extend(self, node: str, duration: str | float | timedelta) -> Run:
        """Move the deadline of a running run's current stage by `duration`: "6h", a timedelta, or seconds."""
        commands = commands_for("extend", [arguments.node(node)], duration=arguments.duration(duration))
        return _only(self._session.steer(commands))

    def park(self, node: str, *, reason: str = "") -> Run:
        """Leave a node cordoned, outside the budget, while it awaits repair."""
        return self._command("park", node, reason)

    def release(self, node: str, *, force: bool = False) -> Run:
        """Undo nodemend's changes to a held, failed or parked node."""
        return self._command("release", node, force=force)

    def verify(self, node: str, *, reason: str = "", force: bool = False, policy: _Values = None) -> Run:
        """Test a held, failed or parked node, with no reboot, and return it to service if it passes.

        The run that comes back has the action `verify`. If it fails, the node stays as it was. Without `verify.jobs`,
        an open fault needs `force`. `policy` amends the keys under `verify`.
        """
        return _only(self.steer("verify", [node], reason=reason, force=force, policy=policy))

    def steer(
        self,
        command: str,
        nodes: Iterable[str],
        *,
        reason: str = "",
        force: bool = False,
        policy: _Values = None,
        params: _Values = None,
    ) -> list[Run | RefusedError]:
        """`cancel`, `retry`, `park`, `release` or `verify` for many nodes: each one's run, or its refusal, in order."""
        if isinstance(nodes, str):
            raise InvalidInputError("nodes: expected a list of names")
        verb, overrides = arguments.command(command), arguments.policy(policy, params)
        if overrides and verb not in ("retry", "verify"):
            raise InvalidInputError("policy: only `retry` and `verify` take a policy")
        names = map(arguments.node, nodes)
        return self._session.steer(commands_for(verb, names, reason, force=bool(force), policy=overrides))

    def pause(self, *, reason: str = "") -> None:
        """Cordon and drain nothing new until `resume`. Returns once the cluster has that on record."""
        self._session.order(commands_for("pause", [FLEET], reason))

    def resume(self) -> None:
        self._session.order(commands_for("resume", [FLEET]))

    def close(self) -> None:
        self._redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _live(self) -> list[Status]:
        with self._reaching():
            return sorted(status_store.live(self._redis), key=lambda status: status.created)

    def _command(self, verb: str, node: str, reason: str = "", *, force: bool = False) -> Run:
        return _only(self.steer(verb, [node], reason=reason, force=force))


def _only(results: list[Run | RefusedError]) -> Run:
    [result] = results
    if isinstance(result, RefusedError):
        raise result
    return result


def _key(request_id: str | UUID | None) -> str:
    """Every request has one, so that after an error it can be sent again safely."""
    return new_id() if request_id is None else arguments.request_id(request_id)


def _request(action: str, reason: str, policy: _Values, params: _Values, force: bool, in_window: bool) -> Request:
    """For no node yet."""
    return Request(
        id=new_id(),
        node="",
        action=arguments.action(action),
        reason=arguments.reason(reason),
        policy=arguments.policy(policy, params),
        by=arguments.caller(),
        force=bool(force),
        in_window=bool(in_window),
    )


def _configured_url() -> str | None:
    if url := os.environ.get("NODEMEND_REDIS_URL"):
        return url
    if not os.environ.get("NODEMEND_CONFIG"):
        return None
    from nodemend.config.loading import load_settings

    secret = load_settings().redis_url
    return secret.get_secret_value() if secret else None


def _cluster_of(context: str) -> str:
    from nodemend._kube.cluster import Cluster

    return Cluster.connect(context).identity()
