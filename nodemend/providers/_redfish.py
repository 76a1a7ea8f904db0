"""The type `redfish`: a machine's power, through its BMC."""

import re
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from pydantic import Field

from nodemend._errors import UnavailableError
from nodemend._values.actions import METHODS, Method
from nodemend.config.sections import Check
from nodemend.providers import _http
from nodemend.providers._addresses import Address, redfish_address
from nodemend.providers._errors import NotNowError, ProviderError, WrongMachineError
from nodemend.providers._inventory import Target
from nodemend.providers._machine_provider import Call, Kubernetes, MachineProvider, MachineStatus, NodeInfo
from nodemend.providers._redfish_service import NotFoundError, Service, items, part, text
from nodemend.providers._redfish_systems import System, find
from nodemend.providers._targets import Targets, TargetSettings

_CHOICE_SECONDS = 300  # since the chosen System does not show that another has appeared beside it
_SYSTEM_ID = re.compile(r"((/?redfish/v1)?/?Systems/)?(?P<id>(?!\.+/?$)[^/?#{}]+)/?", re.IGNORECASE)
_SYSTEM_PATH = re.compile(r"(/(?!\.+(/|$))[^/?#{}]+)+/?")


class RedfishSettings(TargetSettings):
    ca_file: Path | None = Field(
        None, description="The BMCs' authorities, or their own certificates, as PEM. By default the system's are used."
    )
    insecure: bool = Field(False, description="Accept any certificate, and the ciphers of old BMCs.")

    @staticmethod
    def parse_address(text: str) -> Address:
        return redfish_address(text)

    @staticmethod
    def parse_system(text: str) -> str:
        if not text:
            return ""
        if found := _SYSTEM_ID.fullmatch(text):
            return unquote(found["id"])
        if _SYSTEM_PATH.fullmatch(text):
            return text.rstrip("/")
        raise ValueError("must be a System's Id or path, such as 1 or /redfish/v1/Systems/1")

    def checks(self) -> list[Check]:
        return [*super().checks(), self._some_source, self._whole_login, self._one_trust]

    def _some_source(self) -> Iterator[str]:
        if not self.address and not self.inventory:
            yield 'set address, such as "https://{name}-bmc.example.com", or inventory'

    def _whole_login(self) -> Iterator[str]:
        if self.address and bool(self.username) != bool(self.password_file):
            yield "username and password_file go together; set both"
        if ":" in self.username:
            yield "username must not hold a colon; the password belongs in password_file"

    def _one_trust(self) -> Iterator[str]:
        if self.ca_file and self.insecure:
            yield "ca_file and insecure are both set; keep one"


@dataclass
class _Choice:
    """A Node's System, remembered so that a later status is one request."""

    basis: tuple[object, ...]  # all on our side that went into it
    path: str
    marks: tuple[str, ...]  # and all on the System's side
    one_of_many: bool
    made: float
    action_info: tuple[str, frozenset[str]] | None = None  # its path, and the reset types there

    def holds_for(self, system: System) -> bool:
        if system.reset is None:
            return False
        if system.power == "on":
            return _marks(system) == self.marks and time.monotonic() < self.made + _CHOICE_SECONDS
        # A machine that is off may lose its host name or UUID, and must still be found for its "on".
        return all(now in ("", then) for now, then in zip(_marks(system), self.marks, strict=True))


@dataclass(frozen=True)
class _Handle:
    target: Target
    reset_path: str
    reset_types: frozenset[str]  # empty if the BMC lists none


class RedfishProvider(MachineProvider[RedfishSettings]):
    Settings = RedfishSettings
    reads_at_once = 128  # each goes to a BMC of its own

    def __init__(self, settings: RedfishSettings, kubernetes: Kubernetes) -> None:
        super().__init__(settings, kubernetes)
        self._targets = Targets(settings)
        self._choices: dict[str, _Choice] = {}

    @classmethod
    def methods(cls, settings: RedfishSettings) -> Collection[Method]:
        return METHODS

    def check_files(self) -> None:
        self._targets.check_files()
        _http.tls_context(self.settings.ca_file, insecure=self.settings.insecure)

    def shared_address(self, name: str) -> str | None:
        return self._targets.shared_address(name)

    def account(self, name: str) -> str:
        return self._targets.account(name)

    def status(self, node: NodeInfo) -> MachineStatus:
        target = self._targets.find(node.name)
        with self._service(target, self.settings.call_timeout) as service:
            system, choice = self._system(service, target, node)
            handle = _Handle(target, _reset_path(service, system), _reset_types(service, system, choice))
        return MachineStatus(
            power=system.power,
            machine=f"{target.device}, System {service.quoted(system.id)}",
            uuid=system.uuid,
            one_of_many=choice.one_of_many,
            lacks=_lacks(system, handle.reset_types),
            handle=handle,
        )

    def restart(self, call: Call) -> None:
        self._reset(call, "GracefulRestart")

    def power_off(self, call: Call) -> None:
        self._reset(call, "ForceOff")

    def power_on(self, call: Call) -> None:
        listed = call.status.handle.reset_types
        self._reset(call, "ForceOn" if "ForceOn" in listed and "On" not in listed else "On")

    def _reset(self, call: Call, reset_type: str) -> None:
        handle: _Handle = call.status.handle
        try:
            with self._service(handle.target, call.timeout) as service:
                service.reset(handle.reset_path, reset_type)
        except NotFoundError:
            self._choices.pop(call.node.name, None)
            raise

    @contextmanager
    def _service(self, target: Target, seconds: float) -> Iterator[Service]:
        with _http.Session(seconds, _http.tls_context(self.settings.ca_file, insecure=self.settings.insecure)) as http:
            yield Service(http, target)

    def _system(self, service: Service, target: Target, node: NodeInfo) -> tuple[System, _Choice]:
        basis = (target, node.uid, node.system_uuid)
        choice = self._choices.get(node.name)
        if choice and choice.basis == basis:
            with suppress(NotFoundError):
                system = System(*service.get(choice.path))
                if choice.holds_for(system):
                    return system, choice
        self._choices.pop(node.name, None)
        system, one_of_many = find(service, target.system, node)
        choice = self._choices[node.name] = _Choice(basis, system.path, _marks(system), one_of_many, time.monotonic())
        return system, choice


def _marks(system: System) -> tuple[str, ...]:
    return (system.path, *system.names, system.uuid)


def _reset_path(service: Service, system: System) -> str:
    link = text(part(system.reset, "target")) or f"{system.path.rstrip('/')}/Actions/ComputerSystem.Reset"
    path = service.path(link, system.path)
    owner = re.search(r"/Systems/([^/]+)/Actions/", unquote(path), re.IGNORECASE)
    if owner and owner[1].lower() not in (system.id.lower(), text(system.document.get("Id")).lower()):
        ours, other = service.quoted(system.id), service.quoted(owner[1])
        raise WrongMachineError(f"the reset of the BMC's System {ours} leads to its System {other}")
    return path


def _reset_types(service: Service, system: System, choice: _Choice) -> frozenset[str]:
    """Empty if the BMC does not say. Its answer to a reset then will."""
    listed = frozenset(map(text, items(part(system.reset, "ResetType@Redfish.AllowableValues"))))
    link = text(part(system.reset, "@Redfish.ActionInfo"))
    if listed or not link:
        return listed
    path = service.path(link, system.path)
    if choice.action_info and choice.action_info[0] == path:
        return choice.action_info[1]
    try:
        parameters = items(service.get(path)[1].get("Parameters"))
    except ProviderError:  # it is optional, and the same login has just read the System
        parameters = []
    except (NotNowError, UnavailableError):
        return frozenset()
    for parameter in parameters:
        if part(parameter, "Name") == "ResetType":
            listed = frozenset(map(text, items(part(parameter, "AllowableValues"))))
    if not listed or ("ForceOff" in listed and listed & {"On", "ForceOn"}):  # else it may depend on the power state
        choice.action_info = (path, listed)
    return listed


def _lacks(system: System, listed: frozenset[str]) -> dict[Method, str]:
    lacks: dict[Method, str] = {}
    if system.power == "off":
        lacks["restart"] = "the machine is off"
    elif listed and "GracefulRestart" not in listed:
        lacks["restart"] = "the BMC does not allow GracefulRestart"
    if "PowerState" not in system.document:
        lacks["power_cycle"] = lacks["terminate"] = "the BMC reports no power state"
    elif listed and "ForceOff" not in listed and system.power == "on":
        lacks["power_cycle"] = lacks["terminate"] = "the BMC does not allow ForceOff"
    elif listed and not listed & {"On", "ForceOn"} and system.power != "changing":
        lacks["power_cycle"] = "the BMC does not allow On"
    return lacks
