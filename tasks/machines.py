"""A worker's providers that reach a machine. It turns what they return and raise into what decisions take."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import structlog

from nodemend._decisions.stages.machines import CONFLICT, Kind, Problem, Reading
from nodemend._errors import NodemendError
from nodemend._kube.cluster import NODES, Cluster
from nodemend._kube.watch import list_all
from nodemend._records.objects import Node
from nodemend._records.run import Run
from nodemend._records.steps import CallResult
from nodemend._store import shared_clock
from nodemend._text import printable, shorten
from nodemend._values.digests import digest
from nodemend._values.uuids import same_uuid
from nodemend.config.settings import Settings
from nodemend.providers import (
    Call,
    CertificateError,
    LoginError,
    MachineProvider,
    MachineStatus,
    NoAddressError,
    NodeInfo,
    NotNowError,
    ProviderError,
    Sent,
    SetupError,
    WrongMachineError,
    _installed,
)
from nodemend.providers._errors import LoginOrOutageError, StateConflictError
from nodemend.tasks.provider_api import ProviderApi

log = structlog.get_logger()

_KINDS: list[tuple[type[Exception], Kind]] = [  # the first that fits
    (NoAddressError, "address"),
    (CertificateError, "certificate"),
    (LoginError, "login"),
    (WrongMachineError, "identity"),
    (SetupError, "setup"),
    (ProviderError, "unusable"),
    (Exception, "unreachable"),
]
_TEXT_BYTES, _RECEIPT_BYTES = 400, 512


@dataclass(frozen=True)
class Look:
    """One read of a machine."""

    reading: Reading
    status: MachineStatus
    at: float  # monotonic


class Machines:
    def __init__(self, settings: Settings, cluster: Cluster) -> None:
        api, self._cluster = ProviderApi(cluster.api, settings.job_namespace), cluster
        named = {name: _installed.configured(name, keys) for name, keys in settings.providers.items()}
        self.providers: Mapping[str, MachineProvider[Any]] = {
            name: one.kind(one.settings, api) for name, one in named.items()
        }
        self.awaited: set[int] = set()  # the threads that are waiting for a far end
        self._listing = threading.Lock()
        self._listed_at = float("-inf")
        self._uuids: dict[str, str] = {}  # by Node name
        self._sharing: dict[str, dict[str | None, list[str]]] = {}  # by provider and address: Node names

    def look(self, name: str, node: Node, *, rivals_as_of: float | None) -> Look:
        """It raises nothing.

        Looking for other Nodes with the same machine may take a list of them all. `rivals_as_of` is the monotonic time
        after which that must have been made, or None to look for none.
        """
        if (provider := self.providers.get(name)) is None:
            problem = Problem("setup", "this worker's settings have no provider of that name")
            return Look(Reading(problem=problem), MachineStatus(), time.monotonic())
        settings, status = provider.settings, MachineStatus()
        reading = Reading(
            methods=frozenset(provider.methods(settings)),
            verify_identity=settings.verify_identity,
            call_timeout=settings.call_timeout,
            terminates_by_power_off=provider.terminates_by_power_off(),
        )
        try:
            rivals = {} if rivals_as_of is None else self._rivals(name, node, rivals_as_of)
            with self._awaiting():
                status = provider.status(_info(node))
            if rivals_as_of is not None and status.one_of_many:
                rivals |= self._claiming(status.uuid, node, rivals_as_of)
            reading = replace(
                reading,
                power=status.power,
                machine=digest(status.machine),
                uuid=status.uuid,
                identified=status.identified,
                one_of_many=status.one_of_many,
                lacks={method: _text(why) for method, why in status.lacks.items()},
                rivals=rivals,
            )
        except Exception as error:  # a provider can raise anything
            reading = replace(reading, problem=_problem(error), maybe_unreachable=isinstance(error, LoginOrOutageError))
        return Look(reading, status, time.monotonic())

    def send(self, node: Node, run: Run, status: MachineStatus) -> CallResult:
        """Make the call that the run has last recorded."""
        assert run.signal is not None
        assert run.intent is not None
        effect, provider = run.signal.calls[-1].effect, self.providers[run.provider]
        log.info(f"{node.name}: sending {effect} through {run.provider}")
        if (seconds := run.intent.expires - shared_clock.now()) <= 0:  # a log can block, and a process freeze
            return CallResult("raised", "its intent expired before it could be sent")
        call = Call(
            id=run.signal_id,
            node=_info(node),
            status=status,
            timeout=seconds,
            deadline=datetime.fromtimestamp(run.deadline, UTC),
            reason=run.reason,
            params=run.policy.remediate.params,
        )
        try:
            if effect == "delete_node":
                provider.kubernetes.delete(f"{NODES}/{node.name}", {"preconditions": {"uid": node.uid}})
                return CallResult("returned")
            with self._awaiting():
                receipt = getattr(provider, effect)(call)
        except NotNowError as error:
            return CallResult("raised", _text(str(error)), CONFLICT if isinstance(error, StateConflictError) else "")
        except ProviderError as error:
            kind, text = _problem(error)
            return CallResult("refused", text, kind)
        except Exception as error:
            return CallResult("doubt", _problem(error).text)
        return CallResult("returned", receipt=shorten(printable(str(receipt or "")), _RECEIPT_BYTES))

    def follow_up(self, node: Node, run: Run) -> Problem | None:
        """Why the far end has given up. That it cannot be asked just now changes nothing."""
        try:
            self.providers[run.provider].follow_up(_sent(node, run))
        except (LoginError, NotNowError):
            return None
        except Exception as error:
            problem = _problem(error)
            return None if problem.kind == "unreachable" else problem
        return None

    def clean_up(self, node: Node, run: Run) -> None:
        """`run` is as it was when its step was ended."""
        if not (run.stage == "remediate" and run.signal and run.signal.landed("restart")):
            return
        try:
            self.providers[run.steps[run.signal.step].provider].clean_up(_sent(node, run))
        except Exception as error:
            log.warning("the provider could not clean up", node=node.name, error=_problem(error).text)

    def account(self, name: str, node: Node) -> str | None:
        try:
            return self.providers[name].account(node.name)
        except Exception:  # its status will fail too, and say why
            return None

    def file_problem(self, name: str) -> str | None:
        try:
            self.providers[name].check_files()
        except Exception as error:
            return _text(str(error))
        return None

    @contextmanager
    def _awaiting(self) -> Iterator[None]:
        self.awaited.add(thread := threading.get_ident())
        try:
            yield
        finally:
            self.awaited.discard(thread)

    def _rivals(self, name: str, node: Node, as_of: float) -> dict[str, str]:
        shared_address = self.providers[name].shared_address
        if (address := shared_address(node.name)) is None:
            return {}
        with self._listing:
            self._list_nodes(as_of)
            if name not in self._sharing:
                self._sharing[name] = _by_address(self.providers[name], self._uuids)
            return {other: self._uuids[other] for other in self._sharing[name].get(address, ()) if other != node.name}

    def _claiming(self, uuid: str, node: Node, as_of: float) -> dict[str, str]:
        """The UUID may be what picked the machine, and a kubelet can write that of its neighbour."""
        with self._listing:
            self._list_nodes(as_of)
            return {
                name: theirs for name, theirs in self._uuids.items() if name != node.name and same_uuid(uuid, theirs)
            }

    def _list_nodes(self, as_of: float) -> None:
        """The looks that wait while one list is made share the next."""
        if self._listed_at < as_of:
            began, nodes = time.monotonic(), list_all(self._cluster.api, NODES, Node).items
            self._uuids = {one.name: one.status.node_info.system_uuid for one in nodes}
            self._listed_at, self._sharing = began, {}


def _by_address(provider: MachineProvider[Any], names: Mapping[str, str]) -> dict[str | None, list[str]]:
    found: dict[str | None, list[str]] = {}
    for name in names:
        try:
            found.setdefault(provider.shared_address(name), []).append(name)
        except NoAddressError:
            continue
    return found


def _info(node: Node) -> NodeInfo:
    return NodeInfo(
        name=node.name,
        uid=node.uid,
        labels=dict(node.labels),
        annotations=dict(node.annotations),
        addresses=tuple(one.address for one in node.status.addresses),
        provider_id=node.spec.provider_id,
        system_uuid=node.status.node_info.system_uuid,
        boot_id=node.boot_id,
        ready=node.ready,
    )


def _sent(node: Node, run: Run) -> Sent:
    call = run.signal.landed("restart", "terminate") if run.signal else None
    return Sent(id=run.signal_id, node=_info(node), receipt=call.receipt if call else "")


def _problem(error: Exception) -> Problem:
    kind = next(kind for base, kind in _KINDS if isinstance(error, base))
    if isinstance(error, NodemendError):
        return Problem(kind, _text(str(error)))
    log.warning("the provider failed", exc_info=error)
    return Problem(kind, _text(f"{type(error).__name__}: {error}"))


def _text(text: str) -> str:
    return shorten(printable(text.strip()), _TEXT_BYTES) or "no cause given"
