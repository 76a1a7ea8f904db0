"""HTTP on the Kubernetes client's connections, which have the kubeconfig's TLS and proxy settings.

A request borrows a connection from urllib3's pool and goes out in one write. That costs a fraction of the CPU of
urllib3's `urlopen`, and nothing can retry or redirect it: a repeated write has to be decided anew.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from httptools import HttpParserError, HttpParserUpgrade
from kubernetes import client
from urllib3.exceptions import HTTPError
from urllib3.util import make_headers, parse_url

from nodemend._errors import InvalidInputError
from nodemend._kube.reply import Reply

_CONNECT_SECONDS = 3
_CONNECTIONS_KEPT = 128

FAILURES = (OSError, HTTPException, HTTPError, HttpParserError, HttpParserUpgrade)


class Transport:
    def __init__(self, configuration: Any) -> None:
        configuration.connection_pool_maxsize = _CONNECTIONS_KEPT
        configuration.proxy_headers = _proxy_login(configuration)
        server = _server(configuration.host)
        _check_tls_name(configuration.tls_server_name or "")
        self.address = server.netloc.rpartition("@")[2]
        origin = f"{server.scheme}://{self.address}"
        self._pool = client.rest.RESTClientObject(configuration).pool_manager.connection_from_url(origin)
        self._headers = {"Host": str(parse_url(origin).netloc), "Accept-Encoding": "identity"}
        forwarded = self._pool.proxy and server.scheme == "http"  # and not tunnelled, so the proxy needs the whole URL
        self._headers |= configuration.proxy_headers if forwarded else {}
        self._base = (origin if forwarded else "") + quote(server.path.rstrip("/"), safe="/%")

    @contextmanager
    def exchange(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], silence: float
    ) -> Iterator[Reply]:
        """Raises one of FAILURES, also after `silence` seconds without a byte. The caller quotes the target."""
        length = {} if body is None else {"Content-Length": len(body)}
        fields = "".join(f"{name}: {value}\r\n" for name, value in {**self._headers, **headers, **length}.items())
        request = f"{method} {self._base}{target} HTTP/1.1\r\n{fields}\r\n".encode() + (body or b"")
        connection, reply = self._pool._get_conn(), None
        try:
            if connection.is_closed:
                self._connect(connection)
            if connection.sock.gettimeout() != silence:  # setting it is a system call
                connection.sock.settimeout(silence)
            connection.sock.sendall(request)
            yield (reply := Reply(connection.sock))
        finally:
            if not (reply and reply.leaves_it_open):  # also a watch that its reader has left
                connection.close()
            self._pool._put_conn(connection)

    def _connect(self, connection: Any) -> None:
        connection.timeout = _CONNECT_SECONDS
        if self._pool.proxy:
            self._pool._prepare_proxy(connection)
        if connection.is_closed:
            connection.connect()


def _server(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.split() == [url]:
            return parts
    shown = url.rpartition("@")[2]  # without a password
    raise InvalidInputError(f"the kubeconfig's server {shown!r} is not a URL; write https://host:port")


def _check_tls_name(name: str) -> None:
    with suppress(UnicodeError):
        if name.encode("idna").decode().isprintable():
            return
    raise InvalidInputError(f"the kubeconfig's tls-server-name {name!r} is not a host name")


def _proxy_login(configuration: Any) -> dict[str, str]:
    """The client leaves the user and password in the proxy's URL unsent."""
    if not configuration.proxy or client.rest.should_bypass_proxies(configuration.host, configuration.no_proxy or ""):
        return {}
    with suppress(ValueError):
        if (proxy := parse_url(configuration.proxy)).scheme in ("http", "https") and proxy.host:
            return make_headers(proxy_basic_auth=proxy.auth and unquote(proxy.auth), proxy_basic_auth_encoding="utf-8")
    shown = configuration.proxy.rpartition("@")[2]
    raise InvalidInputError(f"cannot use the proxy {shown!r}; nodemend needs one of the form http[s]://host:port")
