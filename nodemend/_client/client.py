"""Submitting, steering and following runs."""

import math
from collections.abc import Generator, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self
from uuid import UUID

import msgspec
from msgspec.structs import replace

from nodemend import _arguments as arguments
from nodemend._client import asking
from nodemend._client.asking import Values, commands_for
from nodemend._client.batch import Batch
from nodemend._client.connecting import connect
from nodemend._client.results import Engine, Fault, HeardEvent, Run
from nodemend._errors import InvalidInputError, RefusedError
from nodemend._intake.documents import require_size
from nodemend._intake.events import parse_batch
from nodemend._records.health_events import HealthEvent
from nodemend._records.history import AuditEntry, Gap, Report
from nodemend._records.intake import FLEET
from nodemend._records.questions import Question
from nodemend._records.reports import Fleet, Preview, Roll
from nodemend._text import printable

_Event = HealthEvent | Mapping[str, Any]


class Client:
    """A connection to one cluster's engine, through Redis or through the API. It may be shared between threads.

    The API is `server`, else NODEMEND_SERVER unless `redis_url` is given. It is shown `token`, else NODEMEND_TOKEN,
    else the token of the kubeconfig's `context`. `ca_file`, else NODEMEND_CA_FILE, replaces the system's authorities.

    Otherwise Redis is `redis_url`, else NODEMEND_REDIS_URL, else the one in the file that NODEMEND_CONFIG names, else
    the one that `nodemend up` runs on this machine. `context` then chooses among several of those, and refuses a Redis
    that serves another cluster. Without it no kubeconfig is read.
    """

    def __init__(
        self,
        redis_url: str | None = None,
        *,
        context: str | None = None,
        server: str | None = None,
        token: str | None = None,
        ca_file: str | Path | None = None,
    ) -> None:
        self._backend = connect(redis_url, context, server, token, ca_file)

    def submit(
        self,
        node: str,
        action: str,
        *,
        reason: str = "",
        policy: Values = None,
        params: Values = None,
        force: bool = False,
        in_window: bool = False,
        request_id: str | UUID | None = None,
    ) -> Run:
        """Ask for `cordon`, `drain`, `reboot` or `terminate`. Returns as soon as Redis has the request.

        `policy` overrides the settings under `drain`, `volumes`, `remediate`, `verify` and `fence` for this run, and
        `params` reach the platform with the signal. `force` passes `ignore_labels`; `in_window` waits for one of the
        `windows`. A second call with the same `request_id` queues nothing, and returns the first one's run.
        """
        node, request = arguments.node(node), asking.request(action, reason, policy, params, force, in_window)
        key = asking.key_for(request_id)
        return self._backend.submit(asking.for_each(request, [node], key, batch=False), key).runs[0]

    def submit_batch(
        self,
        nodes: Iterable[str],
        action: str,
        *,
        reason: str = "",
        policy: Values = None,
        params: Values = None,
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
        names, request = arguments.nodes(nodes), asking.request(action, reason, policy, params, force, in_window)
        request = replace(request, **arguments.roll(len(names), max_concurrent, canary, when_idle))
        key = asking.key_for(request_id)
        batch_id, runs = self._backend.submit(asking.for_each(request, names, key, batch=True), key)
        return Batch(id=batch_id, runs=tuple(runs), _backend=self._backend)

    def preview(
        self,
        nodes: Iterable[str],
        action: str,
        *,
        reason: str = "",
        policy: Values = None,
        params: Values = None,
        force: bool = False,
        in_window: bool = False,
        max_concurrent: int | str | None = None,
        canary: int | str | None = None,
        when_idle: str | float | timedelta | None = None,
    ) -> list[Preview]:
        """What `submit_batch` would do now; for one node and no option of a batch, `submit`. Changes nothing."""
        names, request = arguments.nodes(nodes), asking.request(action, reason, policy, params, force, in_window)
        options = arguments.roll(len(names), max_concurrent, canary, when_idle)
        return self._backend.preview(names, asking.to_preview(request, len(names), options))

    def select(self, selector: str) -> list[str]:
        """The names of the nodes whose labels match. Raises InvalidInputError if there is none."""
        selector = arguments.selector(selector)
        if not (names := self._backend.select(selector)):
            raise InvalidInputError(f"selector: no node matches {selector}")
        return names

    def batch(self, batch_id: str) -> Batch:
        """The runs of an earlier batch that have not ended."""
        if not (runs := tuple(self._backend.live(str(batch_id)))):
            raise InvalidInputError(
                f"batch: nothing is left of {batch_id!r}, if it is a batch; `status` lists those under way"
            )
        return Batch(id=batch_id, runs=runs, _backend=self._backend)

    def roll(self, batch_id: str) -> Roll | None:
        """How far a batch has come, for up to 7 days after its end. None if the controller has not reported it."""
        return self._backend.roll(arguments.checked("batch", batch_id, printable))

    def publish(self, events: _Event | Sequence[_Event]) -> int:
        """Send a health event or a batch of them, and return their number once Redis has them all.

        A batch with an invalid event is refused whole. Raises OverloadedError if the publisher should try later.
        """
        batch = parse_batch(events)
        require_size(len(msgspec.json.encode(batch)))
        self._backend.publish(batch)
        return len(batch)

    def faults(self, node: str) -> list[Fault]:
        """The node's open faults, oldest first."""
        return self._backend.faults(arguments.node(node))

    def status(self, node: str) -> Run | None:
        """The node's current run, else its last one, else None."""
        return self._backend.latest(arguments.node(node))

    def runs(self) -> list[Run]:
        """Every run that has not ended, oldest first."""
        return self._backend.live()

    def refresh(self, runs: Iterable[Run]) -> list[Run]:
        """`Run.refresh` for many runs, in one request."""
        return self._backend.current(list(runs))

    def changes(self, node: str | None = None) -> Generator[None, None, None]:
        """Yields at once, whenever the node's run or any run may have changed, and at least every second."""
        return self._backend.changes(node and arguments.node(node), math.inf)

    def history(
        self,
        node: str | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        outcomes: Iterable[str] = (),
        limit: int = 50,
        pools: Iterable[str] = (),
    ) -> list[Run]:
        """Runs that have ended or come to rest, newest first. `outcomes` are states.

        Through Redis, and with no API or database to ask, it has only the runs that Redis still holds.
        """
        node, states, limit = node and arguments.node(node), arguments.outcomes(outcomes), arguments.limit(limit)
        question = _question("history", since, until, pools, node=node or None, outcomes=tuple(states), limit=limit)
        return self._backend.history(question)

    def audit(
        self,
        node: str | None = None,
        *,
        user: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        answers: Iterable[str] = (),
        limit: int = 50,
        pools: Iterable[str] = (),
    ) -> list[AuditEntry]:
        """Who asked for what, and with what answer, newest first."""
        asked = {"node": node and arguments.node(node), "user": user and arguments.checked("user", user, printable)}
        wanted, limit = tuple(arguments.answers(answers)), arguments.limit(limit)
        question = _question("audit", since, until, pools, **asked, outcomes=wanted, limit=limit)
        arguments.period(question.since, question.until)
        return self._backend.audit(question)

    def report(
        self, *, since: datetime | None = None, until: datetime | None = None, pools: Iterable[str] = ()
    ) -> Report:
        """What was lost in a period, and to what. By default that is the last 30 days, in every pool."""
        question = _question("report", since, until, pools)
        arguments.period(question.since, question.until)
        return self._backend.report(question)

    def gaps(self, *, since: datetime | None = None, until: datetime | None = None) -> list[Gap]:
        """The times of which the history may lack something, the latest first."""
        return self._backend.gaps(_question("gaps", since, until))

    def events(self, node: str) -> list[HeardEvent]:
        """The node's latest health events, newest first, each with what became of it."""
        return self._backend.events(arguments.node(node))

    def fleet(self) -> Fleet | None:
        """The budget, the breaker, the pause and the windows, as a leader last saw them; None if none has."""
        return self._backend.fleet()

    def engine(self) -> Engine:
        """Which controller leads, and which workers consume."""
        return self._backend.engine()

    def fence(
        self,
        node: str,
        *,
        confirm_off: bool = False,
        reason: str = "",
        policy: Values = None,
        params: Values = None,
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
        return _only(self._backend.steer([replace(command, confirm_off=confirm_off)]))

    def cancel(self, node: str, *, reason: str = "") -> Run:
        """Undo a run before its signal. After the signal, withdraw it and hold the node."""
        return self._command("cancel", node, reason)

    def retry(self, node: str, *, reason: str = "", policy: Values = None, params: Values = None) -> Run:
        """Start a held, failed or parked node's action again, as a new run. `policy` and `params` amend its own."""
        return _only(self.steer("retry", [node], reason=reason, policy=policy, params=params))

    def extend(self, node: str, duration: str | float | timedelta, *, reason: str = "") -> Run:
        """Move the deadline of a running run's current stage by `duration`: "6h", a timedelta, or seconds."""
        commands = commands_for("extend", [arguments.node(node)], reason, duration=arguments.duration(duration))
        return _only(self._backend.steer(commands))

    def park(self, node: str, *, reason: str = "") -> Run:
        """Leave a node cordoned, outside the budget, while it awaits repair."""
        return self._command("park", node, reason)

    def release(self, node: str, *, reason: str = "", force: bool = False) -> Run:
        """Undo nodemend's changes to a held, failed or parked node."""
        return self._command("release", node, reason, force=force)

    def verify(self, node: str, *, reason: str = "", force: bool = False, policy: Values = None) -> Run:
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
        policy: Values = None,
        params: Values = None,
    ) -> list[Run | RefusedError]:
        """`cancel`, `retry`, `park`, `release` or `verify` for many nodes: each one's run, or its refusal, in order."""
        if isinstance(nodes, str):
            raise InvalidInputError("nodes: expected a list of names")
        verb = arguments.command(command)
        overrides = asking.amendments(verb, policy, params)
        names = map(arguments.node, nodes)
        return self._backend.steer(commands_for(verb, names, reason, force=bool(force), policy=overrides))

    def pause(self, *, reason: str = "") -> None:
        """Cordon and drain nothing new until `resume`. Returns once the cluster has that on record."""
        self._backend.order(commands_for("pause", [FLEET], reason))

    def resume(self, *, reason: str = "") -> None:
        self._backend.order(commands_for("resume", [FLEET], reason))

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _command(self, verb: str, node: str, reason: str = "", *, force: bool = False) -> Run:
        return _only(self.steer(verb, [node], reason=reason, force=force))


def _only(results: list[Run | RefusedError]) -> Run:
    [result] = results
    if isinstance(result, RefusedError):
        raise result
    return result


def _question(
    about: str, since: datetime | None, until: datetime | None, pools: Iterable[str] = (), **more: Any
) -> Question:
    start, end = arguments.moment("since", since), arguments.moment("until", until)
    return Question(about=about, since=start, until=end, pools=arguments.pools(pools), **more)
