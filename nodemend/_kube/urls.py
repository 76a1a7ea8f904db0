"""The URLs of the API server and of the proxy that leads to it, by Go's rules."""

import os
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import SplitResult, unquote, urlsplit

from nodemend._kube.kubeconfig import KubeconfigError

_PORTS = {"http": 80, "https": 443}
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")


def server_url(server: str) -> SplitResult:
    """A bare host:port means plain HTTP to kubectl, even beside a CA."""
    text = server
    if "/" not in server.removesuffix("/") and not server.endswith(":"):
        text = f"http://{server}"
    if url := _parse(text, tuple(_PORTS)):
        return url
    raise KubeconfigError(f"the server {_without_login(server)!r} is not a URL; write https://host:port")


def proxy_url(server: SplitResult, configured: str) -> SplitResult | None:
    """The kubeconfig's proxy, or else the environment's."""
    text = configured
    if not text:
        text = _variable(f"{server.scheme}_proxy")
        if not text or _is_direct(server, _variable("no_proxy")):
            return None
        if "://" not in text:
            text = f"http://{text}"
    if url := _parse(text, _PROXY_SCHEMES):
        return url
    raise KubeconfigError(
        f"cannot use the proxy {_without_login(text)!r}; write http://, https:// or socks5://host:port"
    )


def login_in(url: SplitResult) -> str | None:
    """As user:password."""
    if url.username is None:
        return None
    return f"{unquote(url.username)}:{unquote(url.password or '')}"


def _parse(text: str, schemes: tuple[str, ...]) -> SplitResult | None:
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in schemes and url.hostname and url.port != 0 and text == text.strip() and text.isprintable():
            url.hostname.encode("idna")
            return url
    return None


def _without_login(text: str) -> str:
    return text.rpartition("@")[2]


def _variable(name: str) -> str:
    """Python's libraries prefer the lower case."""
    return os.environ.get(name.upper()) or os.environ.get(name, "")


def _is_direct(server: SplitResult, no_proxy: str) -> bool:
    host, port = server.hostname or "", server.port or _PORTS[server.scheme]
    rules = ["127.0.0.0/8", "::1", *(rule.strip() for rule in no_proxy.lower().split(","))]
    return host == "localhost" or any(_matches(rule, host, port) for rule in rules if rule)


def _matches(rule: str, host: str, port: int) -> bool:
    """A rule is `*`, a network, or an address or a domain with or without a port."""
    if rule == "*":
        return True
    rule = rule.removesuffix(f":{port}")
    try:
        address = ip_address(host)
    except ValueError:
        if rule.startswith((".", "*.")):  # only the names below it
            return host.endswith(rule.removeprefix("*"))
        return host == rule or host.endswith(f".{rule}")
    with suppress(ValueError):
        return address in ip_network(rule.strip("[]"), strict=False)
    return False
