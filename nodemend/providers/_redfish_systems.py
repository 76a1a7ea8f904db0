"""A BMC's Systems, and which of them is a Node's."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote

from nodemend._errors import UnavailableError
from nodemend._text import some
from nodemend._values.actions import Power
from nodemend._values.uuids import is_uuid, same_uuid
from nodemend.providers._errors import NoAddressError, NotNowError, ProviderError, WrongMachineError
from nodemend.providers._machine_provider import NodeInfo
from nodemend.providers._redfish_service import Json, NotFoundError, Service, items, part, text

_MOST_SYSTEMS = 256
_MOST_PAGES = 64
_POWER: dict[str, Power] = {
    "on": "on",
    "paused": "on",
    "off": "off",
    "poweringon": "changing",
    "poweringoff": "changing",
}


@dataclass(frozen=True)
class System:
    path: str
    document: Json

    @property
    def id(self) -> str:
        """As its path has it."""
        return unquote(self.path.partition("?")[0].rstrip("/").rpartition("/")[2])

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(text(self.document.get(key)).lower() for key in ("Id", "Name", "HostName"))

    @property
    def uuid(self) -> str:
        uuid = text(self.document.get("UUID"))
        return uuid if re.fullmatch(r"[0-9A-Fa-f{}-]{32,38}", uuid) else ""

    @property
    def power(self) -> Power:
        return _POWER.get(text(self.document.get("PowerState")).lower(), "unknown")

    @property
    def reset(self) -> Json | None:
        action = part(self.document, "Actions", "#ComputerSystem.Reset")
        return action if isinstance(action, dict) else None


def find(service: Service, named: str, node: NodeInfo) -> tuple[System, bool]:
    """The Node's System, and whether it had to be told from others."""
    if named:
        return _named(service, named), False
    systems, failure = _read_all(service)
    resettable = [system for system in systems if system.reset is not None]
    if failure:  # a GPU baseboard may not answer while its host is off. But the silent one could be this Node's
        if chosen := _choose(resettable, node):
            return chosen, True
        raise failure
    if len(resettable) == 1:
        return resettable[0], False
    if not systems:
        raise ProviderError("the BMC has no System")
    if not resettable:
        raise ProviderError(f"none of the BMC's Systems can be reset: {_listed(service, systems)}")
    if chosen := _choose(resettable, node):
        return chosen, True
    listed, uuids = _listed(service, resettable), [system.uuid for system in resettable]
    if all(map(is_uuid, [node.system_uuid, *uuids])) and not any(same_uuid(one, node.system_uuid) for one in uuids):
        raise WrongMachineError(f"the BMC's Systems all have other UUIDs than this Node: {listed}; check the address")
    raise NoAddressError(f"the BMC has several Systems, and no single one is this Node's: {listed}; set system")


def _choose(systems: Sequence[System], node: NodeInfo) -> System | None:
    """By name, else by UUID. A kubelet can write its UUID, so that never overrules a name."""
    named = _by_name(systems, node)
    if len(named) == 1:
        return named[0]
    same = [system for system in named or systems if same_uuid(system.uuid, node.system_uuid)]
    return same[0] if len(same) == 1 else None


def _by_name(systems: Sequence[System], node: NodeInfo) -> list[System]:
    named = [system for system in systems if node.name in system.names]
    if named or node.short_name.isdigit():  # the Node 10.0.0.7 is not the System 10
        return named
    return [system for system in systems if node.short_name in system.names]


def _named(service: Service, named: str) -> System:
    link = named if named.startswith("/") else f"Systems/{quote(named, safe=':+')}"
    try:
        system = System(*service.get(service.path(link, service.root)))
    except NotFoundError:
        systems, failure = _read_all(service)
        same = [one for one in systems if named.lower() in (one.id.lower(), text(one.document.get("Id")).lower())]
        if failure and not same:
            raise failure from None
        if len(same) != 1:
            known = _listed(service, systems) or "none"
            raise NoAddressError(f"the BMC has no System {named}; it has {known}") from None
        system = same[0]
    if system.reset is None:
        raise ProviderError(f"the System {named} cannot be reset; set system to the host's, or leave it out")
    return system


def _read_all(service: Service) -> tuple[list[System], Exception | None]:
    """Those that answer, and why another did not."""
    systems: dict[str, System] = {}
    failure = None
    for path in _members(service):
        try:
            system = System(*service.get(path))
        except NotFoundError:  # listed, but not there
            continue
        except (NotNowError, UnavailableError) as error:
            failure = error
        else:
            systems[system.path.rstrip("/")] = system
    return list(systems.values()), failure


def _members(service: Service) -> list[str]:
    path, page = _first_page(service)
    members: dict[str, str] = {}
    for _ in range(_MOST_PAGES):
        for member in items(page.get("Members")):
            if link := text(part(member, "@odata.id")):
                found = service.path(link, path)
                members[found.rstrip("/")] = found
        if len(members) > _MOST_SYSTEMS:
            break
        following = text(page.get("Members@odata.nextLink") or page.get("@odata.nextLink"))
        if not following:
            return list(members.values())
        path, page = service.get(service.path(following, path))
    raise ProviderError(f"the BMC lists more than {_MOST_SYSTEMS} Systems or {_MOST_PAGES} pages of them; set system")


def _first_page(service: Service) -> tuple[str, Json]:
    """The standard fixes its path, which saves a request. Only older services have it elsewhere."""
    try:
        return service.get(f"{service.root}Systems")
    except NotFoundError:
        pass
    try:
        path, root = service.get(service.root)
    except NotFoundError:
        raise NoAddressError("there is no Redfish service at its address (404); check the address") from None
    if link := text(part(root, "Systems", "@odata.id")):
        return service.get(service.path(link, path))
    raise ProviderError("the Redfish service at its address has no Systems; check that it is the host's BMC")


def _listed(service: Service, systems: Sequence[System]) -> str:
    return some((service.quoted(system.id) for system in systems), shown=5)
