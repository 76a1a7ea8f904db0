"""Addresses and templates as people write them. An error never quotes an address, which may hold a password."""

import ipaddress
import re
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from nodemend.config.fields import Text
from nodemend.providers._errors import NoAddressError

NODE_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")

_PLACEHOLDER = re.compile(r"\{(name|short_name)\}")
_ADDRESS = re.compile(r"((?P<scheme>[A-Za-z][\w+-]*)://)?(?P<authority>[^/]*)(?P<path>/.*)?", re.DOTALL)
_AUTHORITY = re.compile(r"(?P<host>[\w.-]+|\[[0-9a-f:.]+(%[\w.-]+)?\])(:(?P<port>[0-9]{1,5}))?", re.ASCII)
_HOST_NAME = re.compile(r"\w[\w-]{0,62}(\.\w[\w-]{0,62})*\.?")
_SEGMENT = re.compile(r"(?!\.+$)[\w.~:+-]+", re.ASCII)
_REDFISH_PATH = re.compile(r"(?P<prefix>.*?)(/redfish(/v1(/Systems(/(?P<system>[^/]+))?)?)?)?", re.IGNORECASE)
_USUAL_PORTS = (80, 443, 623)


def _quoted_in_yaml(value: object) -> object:
    if isinstance(value, dict):
        raise ValueError('YAML reads braces as a mapping; put the value in quotes, as in "{name}"')
    return value


def _template(text: str) -> str:
    text = text.strip()
    if not text.isprintable():
        raise ValueError("must be one line, without control characters")
    if re.search(r"[{}]", _PLACEHOLDER.sub("", text)) or "${" in text:
        raise ValueError("a template knows only {name} and {short_name}; for anything else, use an inventory")
    return text


Template = Annotated[Text, BeforeValidator(_quoted_in_yaml), AfterValidator(_template)]


def fill(template: str, name: str) -> str:
    if not NODE_NAME.fullmatch(name):
        raise NoAddressError("its name is not one that a Node can have")
    values = {"name": name, "short_name": name.partition(".")[0]}
    return _PLACEHOLDER.sub(lambda found: values[found[1]], template)


@dataclass(frozen=True)
class Address:
    host: str  # in lower case, and without brackets
    port: int | None = None
    scheme: str = ""
    prefix: str = ""  # what a proxy puts before /redfish
    system: str = ""  # if the address went on to name one

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{_authority(self.host, self.port)}"

    @property
    def device(self) -> str:
        """The same for all ways of writing one device's address. Its usual ports all lead to that device."""
        port = None if self.port in _USUAL_PORTS else self.port
        return _authority(self.host.rstrip("."), port) + self.prefix.lower()


def _authority(host: str, port: int | None) -> str:
    if ":" in host:
        host = f"[{host}]"
    return f"{host}:{port}" if port else host


def host_address(text: str) -> Address:
    """A host, with or without a port. Raises ValueError."""
    if "@" in text:
        raise ValueError("must not hold a user or a password; use username and password_file")
    if "/" in text:
        raise ValueError("must be a host or host:port, without a scheme or a path")
    if text.count(":") > 1 and "[" not in text:
        text = f"[{text}]"
    parts = _AUTHORITY.fullmatch(text.lower())
    if parts is None:
        raise ValueError("is not an address; write bmc.example.com, 10.0.0.7:8443 or [fd00::7]:8443")
    if parts["port"] is None:
        return Address(_host(parts["host"]))
    if not 0 < int(parts["port"]) < 65_536:
        raise ValueError("has a port that is not from 1 to 65535")
    return Address(_host(parts["host"]), int(parts["port"]))


def redfish_address(text: str) -> Address:
    """A URL or a host, which may go on to /redfish/v1 or to a System. Raises ValueError."""
    if "@" in text:
        raise ValueError("must not hold a user or a password; use username and password_file")
    parts = _ADDRESS.fullmatch(text)
    assert parts  # any text matches
    scheme = (parts["scheme"] or "https").lower()
    if scheme not in ("http", "https"):
        raise ValueError("must begin with https:// or http://, or with the host")
    host = host_address(parts["authority"])
    path = (parts["path"] or "").rstrip("/")
    if not all(_SEGMENT.fullmatch(segment) for segment in path.split("/")[1:]):
        raise ValueError("has a path that cannot lead to a BMC; end it after the host or the port")
    ending = _REDFISH_PATH.fullmatch(path)
    assert ending
    if "/redfish/v1" in ending["prefix"].lower():
        raise ValueError("goes on past /redfish/v1; end it there, or after the host")
    if re.fullmatch(r"/[0-9]{1,3}", ending["prefix"]) and not re.search("[g-z]", host.host):
        raise ValueError("ends in a network's size, such as /24; leave that out")
    port = None if host.port == usual_port(scheme) else host.port
    return Address(host.host, port, scheme, ending["prefix"], ending["system"] or "")


def usual_port(scheme: str) -> int:
    return 443 if scheme == "https" else 80


def _host(text: str) -> str:
    if text.startswith("["):
        try:
            address = ipaddress.IPv6Address(text[1:-1])
        except ValueError:
            raise ValueError("is not an IPv6 address; write one with a port as [fd00::7]:8443") from None
        return str(address.ipv4_mapped or address)
    # The resolver would read 10.7 as 10.0.0.7, and 010.0.0.7 as 8.0.0.7.
    if re.fullmatch(r"[0-9]+|0x[0-9a-f]*", text.rstrip(".").rpartition(".")[2]):
        try:
            return str(ipaddress.IPv4Address(text))
        except ValueError:
            raise ValueError("is not an IPv4 address; write four numbers up to 255, without leading zeros") from None
    if not _HOST_NAME.fullmatch(text):
        raise ValueError("is not a host's name")
    return text
