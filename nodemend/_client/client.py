"""Submitting, steering and following runs."""

import os
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import msgspec

from nodemend._client import arguments
from nodemend._client.results import Engine, Fault, Run, fault_from, run_from
from nodemend._errors import RefusedError, UnavailableError, WaitTimeoutError
from nodemend._intake.documents import require_size
from nodemend._intake.events import parse_batch
from nodemend._messages import Command, HealthEvent, Request, Status
from nodemend._store import board, connection, discovery, faults, intake, presence, publishing
from nodemend.config import urls

_ANSWER_SECONDS = 30
_OUTAGE_SECONDS = 60  # how long `wait` bears with a Redis that is away
_GLANCE_SECONDS = 1.0

_Event = HealthEvent | Mapping[str, Any]


class Client:
    """A connection to one cluster's engine. It may be shared between threads.

    Redis is `redis_url`, else NODEMEND_REDIS_URL, else the one in the file that NODEMEND_CONFIG names, else the one
    that `nodemend up` runs on this machine. `context` names a kubeconfig context: it chooses among several of those,
    and refuses a Redis that serves another cluster. Without it no kubeconfig is read.
    """

    def __init__(self, redis_url: str | None = None, *, context: str | None = None) -> None:
        url = _configured_url() if redis_url is None else redis_url
        cluster = _cluster_of(context) if context else None
        self._url = discovery.find(cluster) if url is None else arguments.checked("redis_url", url, urls.redis_url)
        self._redis = connection.connect(self._url)
        if cluster:
            with connection.reaching(self._url):
                presence.require_cluster(self._redis, cluster)

    def submit(
        self,
        node: str,
        action: str,
        *,
        reason: str = "",
        policy: Mapping[str, Any] | None = None,
        params: Mapping[str, Any] | None = None,
        force: bool = False,
    ) -> Run:
        """Ask for `cordon`, `drain`, `reboot` or `terminate`. Returns as soon as Redis has the request.

        `policy` overrides the settings under `drain`, `volumes`, `remediate` and `verify` for this run, and `params`
        reach the platform with the signal. `force` passes `ignore_labels`.
        """
        request = Request(
            id=_new_id(),
            node=arguments.node(node),
            action=arguments.action(action),
            reason=arguments.reason(reason),
            policy=arguments.policy(policy, params),
            by=arguments.caller(),
            force=bool(force),
        )
        status = Status(
            **{name: getattr(request, name) for name in ("id", "node", "action", "reason", "by")},
            state="queued",
            code="Accepted",
            message=f"{node}: {action} accepted; waiting for the controller",
            created=time.time(),
        )
        with connection.reaching(self._url), self._redis.pipeline() as transaction:
            board.post(transaction, status)
            intake.add(transaction, request)
            transaction.execute()
        return run_from(status, self)

    def publish(self, events: _Event | Sequence[_Event]) -> int:
        """Send a health event or a batch of them, and return their number once Redis has them all.

        A batch with an invalid event is refused whole. Raises OverloadedError if the publisher should try later.
        """
        batch = parse_batch(events)
        require_size(len(msgspec.json.encode(batch)))
        with connection.reaching(self._url):
            publishing.publish(self._redis, batch)
        return len(batch)

    def faults(self, node: str) -> list[Fault]:
        """The node's open faults, oldest first."""
        with connection.reaching(self._url):
            standing = faults.open_on(self._redis, [arguments.node(node)])[node]
            last_seen = faults.last_seen(self._redis, node)
        return [fault_from(fault, last_seen) for fault in sorted(standing, key=lambda fault: fault.since)]

    def status(self, node: str) -> Run | None:
        """The node's current run, else its last one, else None."""
        with connection.reaching(self._url):
            status = board.latest(self._redis, arguments.node(node))
        return run_from(status, self) if status else None

    def runs(self) -> list[Run]:
        """Every run that has not ended, oldest first."""
        with connection.reaching(self._url):
            statuses = board.live(self._redis)
        return [run_from(status, self) for status in sorted(statuses, key=lambda status: status.created)]

    def engine(self) -> Engine:
        """Which controller leads, and which workers consume."""
        with connection.reaching(self._url):
            return Engine(controller=presence.leader(self._redis), workers=tuple(presence.workers(self._redis)))

    def cancel(self, node: str, *, reason: str = "") -> Run:
        """Undo a run before its signal. After the signal, withdraw it and hold the node."""
        return self._command("cancel", node, reason)

    def retry(self, node: str) -> Run:
        """Start a held, failed or parked node's action again, as a new run."""
        return self._command("retry", node)

    def park(self, node: str, *, reason: str = "") -> Run:
        """Leave a node cordoned, outside the budget, while it awaits repair."""
        return self._command("park", node, reason)

    def release(self, node: str, *, force: bool = False) -> Run:
        """Undo nodemend's changes to a held, failed or parked node."""
        return self._command("release", node, force=force)

    def close(self) -> None:
        self._redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _command(self, verb: str, node: str, reason: str = "", *, force: bool = False) -> Run:
        node, reason = arguments.node(node), arguments.reason(reason)
        command = Command(id=_new_id(), node=node, verb=verb, reason=reason, force=force, by=arguments.caller())
        kept = f"{node}: the {verb} is stored, and will be applied"
        with connection.reaching(self._url):
            intake.add(self._redis, command)
            for second in range(_ANSWER_SECONDS):
                if reply := intake.await_answer(self._redis, command.id, 1):
                    break
                if second and not presence.leader(self._redis):
                    raise UnavailableError(f"no controller is running. {kept} when one starts")
            else:
                raise UnavailableError(f"the controller has not answered in {_ANSWER_SECONDS}s. {kept} when it can be")
            if reply.refusal:
                raise RefusedError(reply.refusal)
            status = board.find(self._redis, reply.run) or board.latest(self._redis, node)
        if status is None:
            raise UnavailableError(f"{node}: the {verb} was applied, but Redis no longer has its run")
        return run_from(status, self)

    def _current(self, run: Run) -> Run:
        with connection.reaching(self._url):
            status = board.find(self._redis, run.id)
        if status is None:
            raise UnavailableError(f"{run.node}: Redis does not have run {run.id}; it has lost data, or the run is old")
        return run_from(status, self)

    def _follow(self, run: Run, timeout: float | None) -> Iterator[Run]:
        """Outlasts a restart of Redis, after which the controller posts every run again from its Node."""
        heard = time.monotonic()
        deadline, shown = heard + (float("inf") if timeout is None else timeout), None
        while True:
            try:
                for _ in self._changes(run.node, deadline):
                    run, heard = self._current(run), time.monotonic()
                    if run != shown:
                        yield (shown := run)
                    if not run.under_way:
                        return
                raise WaitTimeoutError(f"still {run.state} after {timeout}s: {run.message}")
            except UnavailableError:
                if time.monotonic() >= min(heard + _OUTAGE_SECONDS, deadline):
                    raise
                time.sleep(_GLANCE_SECONDS / 5)

    def _changes(self, node: str, deadline: float) -> Iterator[None]:
        """Yields at once, whenever the node's run may have changed, and now and then in case a message was lost."""
        with connection.reaching(self._url), self._redis.pubsub() as channel:
            channel.subscribe(board.CHANNEL)
            channel.get_message(timeout=connection.SOCKET_SECONDS)
            yield
            while (now := time.monotonic()) < deadline:
                until = min(now + _GLANCE_SECONDS, deadline)
                while (left := until - time.monotonic()) > 0:
                    if (message := channel.get_message(timeout=left)) and message["data"] in (node, ""):
                        break
                yield


def _new_id() -> str:
    return secrets.token_hex(6)


def _configured_url() -> str | None:
    if url := os.environ.get("NODEMEND_REDIS_URL"):
        return url
    if not os.environ.get("NODEMEND_CONFIG"):
        return None
    from nodemend.config.loading import load_settings

    secret = load_settings().redis_url
    return secret.get_secret_value() if secret else None


def _cluster_of(context: str) -> str:
    from nodemend._kube.api import Api
    from nodemend._kube.cluster import Cluster

    return Cluster(Api.connect(context)).identity()
