"""The tests that every provider must pass: what the engine relies on, checked against the far end's own log.

Subclass `MachineConformance` or `SignalConformance` under a name that begins with `Test`, and run pytest. The subclass
gets a `test_` method for each case that applies to it. Every case needs a fresh far end, whose machines are on.
"""

import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, ClassVar

from nodemend._values.actions import Method, Power
from nodemend.providers._errors import LoginError, NotNowError, ProviderError
from nodemend.providers._machine_provider import Call, MachineProvider, MachineStatus, NodeInfo, Sent
from nodemend.providers._protocol import Order, Provider

__all__ = ["MachineConformance", "SignalConformance"]

_Case = Callable[[Any], None]
_KUBELET_WRITES = ("labels", "annotations", "addresses", "provider_id", "system_uuid", "boot_id")
_TEMPTING_KEYS = ("name", "node", "node_name", "short_name", "machine", "system", "host", "address", "plug", "id")
_HANG_TIMEOUT = 1.0


@dataclass(frozen=True)
class _Outcome:
    value: Any = None
    error: BaseException | None = None

    @property
    def did_not_land(self) -> bool:
        """So the provider says."""
        return isinstance(self.error, NotNowError | ProviderError)

    def __str__(self) -> str:
        if self.error:
            return f"raised {self.error!r}"
        return f"returned {self.value!r}"


def _expect(condition: object, otherwise: str) -> None:
    if not condition:
        raise AssertionError(otherwise)


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """All that its traceback would show."""
    while error:
        yield error
        error = error.__cause__ if error.__suppress_context__ else error.__context__


def _tempting(name: str) -> dict[str, str]:
    return dict.fromkeys(_TEMPTING_KEYS, name)


def _tempting_reason(name: str) -> str:
    return f"{name}\n" + "".join(f"{key}={name}\n" for key in _TEMPTING_KEYS) + f'", "node": "{name}'


class _Suite:
    secrets: Collection[str] = ()
    """No error, status or receipt may hold one of these."""
    patience: float = 30
    """The seconds within which an effect shows at the far end."""
    slack: float = 10
    """The seconds by which a call may overrun its timeout, on a busy test machine."""

    def effects(self) -> Sequence[tuple[str, str]]:
        """The far end's own log, oldest first: the name of each machine's Node, and what it was asked to do."""
        raise NotImplementedError("a conformance test must define effects()")

    def __init_subclass__(cls) -> None:
        for name in dir(cls):
            if getattr(getattr(cls, name), "generated", False):
                setattr(cls, name, None)  # a parent's case, which may not apply here
        for name, case in cls._cases():
            setattr(cls, f"test_{name}", _test(name, case))

    @classmethod
    def _cases(cls) -> Iterator[tuple[str, _Case]]:
        raise NotImplementedError

    def _attempt(self, what: str, function: Callable[[], object], timeout: float) -> _Outcome:
        """Every call goes through here, and so is checked for its time and for secrets."""
        outcomes: list[_Outcome] = []

        def run() -> None:
            try:
                outcomes.append(_Outcome(value=function()))
            except BaseException as error:
                outcomes.append(_Outcome(error=error))

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        thread.join(timeout + self.slack)
        _expect(outcomes, f"{what} did not end within its timeout of {timeout:g}s")
        value, error = outcomes[0].value, outcomes[0].error
        if isinstance(value, MachineStatus):
            value = replace(value, handle=None)  # which the engine neither shows nor stores
        shown = " ".join([repr(value), *(f"{cause} {cause!r}" for cause in _causes(error))])
        _expect(not any(secret in shown for secret in self.secrets), f"what {what} returned or raised holds a secret")
        return outcomes[0]

    def _expect_effects(self, since: int, expected: list[tuple[str, str]]) -> None:
        self._wait(lambda: len(self.effects()) >= since + len(expected))
        logged = list(self.effects())[since:]
        _expect(logged == expected, f"the far end's log should have {expected}, and has {logged}")

    def _wait(self, condition: Callable[[], bool]) -> bool:
        until = time.monotonic() + self.patience
        while not condition():
            if time.monotonic() > until:
                return False
            time.sleep(0.05)
        return True


def _test(name: str, case: _Case) -> _Case:
    def test(self: Any) -> None:
        case(self)

    test.__name__ = f"test_{name}"
    vars(test)["generated"] = True
    return test


class MachineConformance(_Suite):
    """For a `MachineProvider`. `effects()` logs `restart`, `power_off`, `power_on` and `terminate`.

    Set `kind` and `methods` on the class. Set `provider`, `node` and `neighbour` there too, or in an autouse fixture.
    Each of `cut_off`, `lose_replies`, `hang` and `refuse_logins` that you define adds cases.
    """

    kind: ClassVar[type[MachineProvider[Any]]]
    methods: ClassVar[Collection[Method]]
    provider: MachineProvider[Any]
    """With a `call_timeout` of a few seconds, which `hang` waits out."""
    node: NodeInfo
    neighbour: NodeInfo
    """Another Node that the far end knows, with all the labels, addresses and IDs that lead to its machine."""
    stranger: ClassVar[NodeInfo | None] = NodeInfo(name="stranger", uid="stranger-uid")
    """A Node that has no machine. None if the far end has no way to say so."""
    tells_outage_from_login: ClassVar[bool] = True
    """False if a wrong password and a dead far end look alike."""

    def cut_off(self) -> None:
        """From now on, no connection to the far end opens."""

    def lose_replies(self) -> None:
        """From now on, the far end carries out each effect and then drops the connection."""

    def hang(self) -> None:
        """From now on, the far end accepts requests and answers none."""

    def refuse_logins(self) -> None:
        """From now on, the far end refuses the credentials. Define `refused_logins` with it."""

    def refused_logins(self) -> int:
        raise NotImplementedError("a conformance test that defines refuse_logins() must define refused_logins()")

    @classmethod
    def _calls(cls) -> list[str]:
        own_terminate = "terminate" in cls.methods and not cls.kind.terminates_by_power_off()
        needed = {
            "restart": "restart" in cls.methods,
            "power_off": "power_cycle" in cls.methods or ("terminate" in cls.methods and not own_terminate),
            "power_on": "power_cycle" in cls.methods,
            "terminate": own_terminate,
        }
        return [call for call in needed if needed[call]]

    @classmethod
    def _cases(cls) -> Iterator[tuple[str, _Case]]:
        if not hasattr(cls, "kind"):
            return  # a base class
        yield "its_methods_are_implemented", cls._implemented
        yield "status_changes_nothing", cls._status_changes_nothing
        yield "status_ignores_what_a_kubelet_writes", cls._status_is_not_moved
        if cls.stranger:
            yield "an_unknown_node_is_refused", cls._stranger_is_refused
        if "power_off" in cls._calls():
            yield "the_power_shows_in_status", cls._power_shows
        for call in cls._calls():
            yield f"{call}_reaches_its_machine_once", partial(cls._reaches_once, call=call)
            yield f"{call}_ignores_what_a_kubelet_or_a_request_writes", partial(cls._call_is_not_moved, call=call)
        yield from cls._fault_cases()

    @classmethod
    def _fault_cases(cls) -> Iterator[tuple[str, _Case]]:
        faults = [
            ("cut_off", "says_not_now_when_cut_off", cls._cut_off, ["status"]),
            ("lose_replies", "is_sent_once_when_its_reply_is_lost", cls._reply_lost, []),
            ("hang", "ends_in_time_when_the_far_end_hangs", cls._hung, ["status"]),
            ("refuse_logins", "tries_a_refused_login_once", cls._login_refused, ["status"]),
        ]
        for hook, name, case, reads in faults:
            if getattr(cls, hook) is not getattr(MachineConformance, hook):
                for call in [*reads, *cls._calls()]:
                    yield f"{call}_{name}", partial(case, call=call)

    def _implemented(self) -> None:
        _expect(isinstance(self.provider, self.kind), f"the provider is not a {self.kind.__name__}")
        declared = sorted(self.kind.methods(self.provider.settings))
        _expect(declared == sorted(self.methods), f"the provider declares {declared}, and the test {self.methods}")
        for name in self._calls():
            _expect(getattr(self.kind, name) is not getattr(MachineProvider, name), f"its methods need {name}()")
        follows = self.kind.follow_up is not MachineProvider.follow_up
        _expect(follows == self.kind.follows_up, "follow_up() and `follows_up = True` go together")

    def _status_changes_nothing(self) -> None:
        since = len(self.effects())
        self.provider.check_files()
        first, second = self._status(self.node), self._status(self.node)
        self._expect_effects(since, [])
        _expect(first.machine == second.machine, "status names another machine each time")
        _expect(first.power in ("on", "unknown"), f"status says that a running machine is {first.power}")
        other = self._status(self.neighbour).machine
        _expect(not other or other != first.machine, "status gives two machines one name")

    def _status_is_not_moved(self) -> None:
        honest, forged = self._status(self.node), self._forged(self.node)
        singly = [replace(self.node, **{key: getattr(forged, key)}) for key in _KUBELET_WRITES]
        for node in [*(one for one in singly if one != self.node), forged]:
            outcome = self._read(node)
            if not isinstance(outcome.error, ProviderError):
                same = not outcome.error and (outcome.value.machine, outcome.value.uuid) == (
                    honest.machine,
                    honest.uuid,
                )
                _expect(same, f"status must refuse {node}, or find its own machine; it {outcome}")

    def _stranger_is_refused(self) -> None:
        assert self.stranger
        since = len(self.effects())
        for node in (self.stranger, self._forged(self.stranger)):
            outcomes = [self._read(node)]
            if not outcomes[0].error:
                outcomes = [self._send(call, self._call(node, outcomes[0].value)) for call in self._calls()]
            for outcome in outcomes:
                _expect(isinstance(outcome.error, ProviderError), f"for an unknown node the provider {outcome}")
        self._expect_effects(since, [])

    def _power_shows(self) -> None:
        self._switch("off")
        _expect(self._status(self.neighbour).power == "on", "status does not say that the neighbour is still on")
        if "power_on" in self._calls():
            self._switch("on")

    def _reaches_once(self, call: str) -> None:
        request, since = self._prepared(call), len(self.effects())
        outcome = self._send(call, request)
        _expect(not outcome.error, f"{call} {outcome}")
        _expect(isinstance(outcome.value, str | None), f"a receipt is a string, and {call} {outcome}")
        self._expect_effects(since, [(self.node.name, call)])
        if call in ("restart", "terminate"):
            sent = Sent(id=request.id, node=self.node, receipt=outcome.value or "")
            for after in (self.provider.follow_up, self.provider.clean_up):
                result = self._attempt(after.__name__, partial(after, sent), request.timeout)
                _expect(not result.error, f"{after.__name__} {result}")
            self._expect_effects(since, [(self.node.name, call)])

    def _call_is_not_moved(self, call: str) -> None:
        request, since = self._prepared(call), len(self.effects())
        forged, other = self._forged(self.node), self.neighbour.name
        status = self._read(forged).value or request.status
        request = replace(request, node=forged, status=status, params=_tempting(other), reason=_tempting_reason(other))
        outcome = self._send(call, request)
        self._expect_effects(since, [] if outcome.did_not_land else [(self.node.name, call)])

    def _cut_off(self, call: str) -> None:
        outcome = self._under(self.cut_off, call)
        if call == "status" and not outcome.error:
            return  # it asks nobody
        if self.tells_outage_from_login:
            _expect(isinstance(outcome.error, NotNowError), f"{call} must raise NotNowError; it {outcome}")
        elif isinstance(outcome.error, ProviderError):
            _expect(isinstance(outcome.error, LoginError), f"the only refusal allowed is LoginError; {call} {outcome}")

    def _reply_lost(self, call: str) -> None:
        request, since = self._prepared(call), len(self.effects())
        self.lose_replies()
        outcome = self._send(call, request)
        self._expect_effects(since, [(self.node.name, call)])
        _expect(not outcome.did_not_land, f"{call} landed, and yet it {outcome}, which says that it did not")

    def _hung(self, call: str) -> None:
        self._under(self.hang, call, timeout=_HANG_TIMEOUT)

    def _login_refused(self, call: str) -> None:
        outcome = self._under(self.refuse_logins, call)
        tries = self.refused_logins()
        if call == "status" and not outcome.error and not tries:
            return  # it needs no login
        _expect(tries == 1, f"{call} tried the login {tries} times")
        if call == "status" or self.tells_outage_from_login:
            _expect(isinstance(outcome.error, LoginError), f"{call} must raise LoginError; it {outcome}")

    def _under(self, fault: Callable[[], None], call: str, timeout: float | None = None) -> _Outcome:
        """Call a far end that gives no answer, or none but a refusal."""
        request, since = self._prepared(call), len(self.effects())
        fault()
        if call == "status":
            outcome = self._read(self.node)
            _expect(outcome.error or outcome.value.power == "unknown", f"with no answer, status {outcome}")
            return outcome
        outcome = self._send(call, replace(request, timeout=timeout or request.timeout))
        _expect(outcome.error, f"{call} returned, though nothing accepted it")
        if outcome.did_not_land:
            self._expect_effects(since, [])
        return outcome

    def _prepared(self, call: str) -> Call:
        """A request, with the machine in the state in which the engine would make it."""
        if call == "power_on":
            self._switch("off")
        return self._call(self.node, self._status(self.node))

    def _switch(self, power: Power) -> None:
        outcome = self._send(f"power_{power}", self._call(self.node, self._status(self.node)))
        _expect(not outcome.error, f"power_{power} {outcome}")
        shows = self._wait(lambda: self._status(self.node).power == power)
        _expect(shows, f"after power_{power}, status does not say {power}")

    def _forged(self, node: NodeInfo) -> NodeInfo:
        """As a kubelet would leave it that wants its neighbour switched off."""
        copied = {key: getattr(self.neighbour, key) for key in _KUBELET_WRITES}
        for key in ("labels", "annotations"):
            copied[key] = _tempting(self.neighbour.name) | dict(copied[key])
        copied["addresses"] = (*self.neighbour.addresses, self.neighbour.name)
        copied["provider_id"] = self.neighbour.provider_id or self.neighbour.name
        return replace(node, **copied)

    def _call(self, node: NodeInfo, status: MachineStatus) -> Call:
        deadline, timeout = datetime.now(UTC) + timedelta(minutes=10), self.provider.settings.call_timeout
        return Call(id=uuid.uuid4().hex[:12], node=node, status=status, timeout=timeout, deadline=deadline)

    def _read(self, node: NodeInfo) -> _Outcome:
        return self._attempt("status", partial(self.provider.status, node), self.provider.settings.call_timeout)

    def _status(self, node: NodeInfo) -> MachineStatus:
        outcome = self._read(node)
        _expect(isinstance(outcome.value, MachineStatus), f"status of {node.name} {outcome}")
        status: MachineStatus = outcome.value
        return status

    def _send(self, call: str, request: Call) -> _Outcome:
        return self._attempt(call, partial(getattr(self.provider, call), request), request.timeout)


class _Nodes:
    """Stands for the API server, at which a Node can be deleted only once."""

    def __init__(self) -> None:
        self.deleted: dict[tuple[str, str], None] = {}

    def delete_node(self, name: str, uid: str) -> None:
        self.deleted[name, uid] = None


class SignalConformance(_Suite):
    """For a `Provider`. `effects()` logs `reboot` and `terminate`; a Node that it deletes counts as a `terminate`."""

    actions: ClassVar[Collection[str]] = ("reboot", "terminate")
    provider: Provider
    node: str = "node-1"
    params: Mapping[str, Any] = {}
    """Those that it needs."""

    def effects(self) -> Sequence[tuple[str, str]]:
        """A provider that only writes labels, or deletes Nodes, has no far end."""
        return ()

    @classmethod
    def _cases(cls) -> Iterator[tuple[str, _Case]]:
        for action in cls.actions:
            yield f"preparing_to_{action}_changes_nothing", partial(cls._prepare_is_pure, action=action)
            yield f"{action}_reaches_its_node_once", partial(cls._signals_once, action=action, forged=False)
            yield f"{action}_ignores_what_a_request_writes", partial(cls._signals_once, action=action, forged=True)

    def _prepare_is_pure(self, action: str) -> None:
        order, since = self._order(action), len(self.effects())
        _expect(self._labels(order) == self._labels(order), "prepare returns other labels each time")
        self._expect_effects(since, [])

    def _signals_once(self, action: str, forged: bool) -> None:
        order, since, nodes = self._order(action), len(self.effects()), _Nodes()
        if forged:
            order = replace(
                order, params=_tempting("neighbour") | dict(self.params), reason=_tempting_reason("neighbour")
            )
        if labels := self._labels(order):
            _expect("neighbour" not in str(labels), f"the request chose the labels {labels}")
            return
        for _ in range(2):  # as after a crash
            outcome = self._attempt("send", partial(self.provider.send, order, nodes), self.patience)
            _expect(not outcome.error, f"send {outcome}")
        if nodes.deleted:
            own = action == "terminate" and list(nodes.deleted) == [(order.node, order.node_uid)]
            _expect(own, f"to {action} {order.node}, it deleted the Nodes {list(nodes.deleted)}")
        if not nodes.deleted or len(self.effects()) > since:
            self._expect_effects(since, [(self.node, action)])

    def _labels(self, order: Order) -> dict[str, str]:
        outcome = self._attempt("prepare", partial(self.provider.prepare, order), self.patience)
        _expect(isinstance(outcome.value, Mapping), f"prepare {outcome}")
        return dict(outcome.value)

    def _order(self, action: str) -> Order:
        return Order(
            run_id=uuid.uuid4().hex[:12],
            node=self.node,
            node_uid=str(uuid.uuid4()),
            boot_id=str(uuid.uuid4()),
            action=action,
            reason="a conformance test",
            deadline=datetime.now(UTC) + timedelta(minutes=10),
            params=self.params,
            label=("example.com/action", action),
        )
