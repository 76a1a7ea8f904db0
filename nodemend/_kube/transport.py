"""HTTP to the API server, on a urllib3 pool that has the kubeconfig's TLS and proxy settings.

A request is sent at most once. A write whose reply was lost may have taken effect, so only the caller can decide to
repeat it, and a redirect would take the write and the token elsewhere. urllib3's retries and redirects are therefore
off. That costs no request on a connection that the server dropped while it was idle, since the pool checks before use.

urllib3 takes a connection back once its reply has been read to the end. Any other connection is closed first, or the
next request would read the rest of an abandoned watch as its own reply.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from kubernetes import client
from urllib3 import BaseHTTPResponse, Retry, Timeout, disable_warnings
from urllib3.exceptions import HTTPError, InsecureRequestWarning
from urllib3.util import make_headers, parse_url

from nodemend._errors import InvalidInputError
from nodemend._kube.connections import HttpConnection, HttpsConnection

_CONNECT_SECONDS = 3
_CONNECTIONS_KEPT = 128
_READ_BYTES = 65536
_CONNECTIONS = {"http": HttpConnection, "https": HttpsConnection}
_NO_RETRIES = Retry(False, redirect=False)
_CUT_SHORT = "the connection closed before a whole HTTP reply had come"


class TransportError(Exception):
    """No whole reply came. The request may have taken effect all the same."""


class Transport:
    def __init__(self, configuration: Any) -> None:
        configuration.connection_pool_maxsize = _CONNECTIONS_KEPT
        configuration.proxy_headers = _proxy_login(configuration)
        server = _server(configuration.host)
        _check_tls_name(configuration.tls_server_name or "")
        if not configuration.verify_ssl:
            disable_warnings(InsecureRequestWarning)  # the kubeconfig asks for it, and urllib3 warns on every request
        self.address = server.netloc.rpartition("@")[2]
        origin = f"{server.scheme}://{self.address}"
        self._pool = client.rest.RESTClientObject(configuration).pool_manager.connection_from_url(origin)
        self._pool.ConnectionCls = _CONNECTIONS[self._pool.scheme]
        self._base = quote(server.path.rstrip("/"), safe="/%")
        if self._pool.proxy and server.scheme == "http":  # there is no tunnel, so the proxy needs the whole URL
            self._base = origin + self._base

    @contextmanager
    def exchange(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], silence: float
    ) -> Iterator[BaseHTTPResponse]:
        """Yields the reply with its body unread. The caller quotes the target.

        Raises TransportError, also while the body is being read, and after `silence` seconds without a byte.
        """
        try:
            response = self._pool.urlopen(
                method,
                self._base + target,
                body,
                headers,
                retries=_NO_RETRIES,
                redirect=False,
                assert_same_host=False,  # the pool may be a proxy's
                timeout=Timeout(connect=_CONNECT_SECONDS, read=silence),
                preload_content=False,
            )
            try:
                yield response
            finally:
                response.close()  # leaves alone a connection that is already back in the pool
                response.release_conn()
        except (HTTPError, OSError) as error:
            raise TransportError(_reason(error)) from None


def read_body(response: BaseHTTPResponse) -> bytes:
    """The body of a success. http.client takes headers that were cut short for a reply with no length and no body."""
    body = response.read()
    if not body and response.length_remaining is None and not response.chunked:
        raise TransportError(_CUT_SHORT)
    return body


def read_lines(response: BaseHTTPResponse) -> Iterator[bytes]:
    """Each line as soon as it is whole: `read1` returns what has come, where `read` would wait for more."""
    rest = b""
    while data := response.read1(_READ_BYTES):
        *lines, rest = (rest + data).split(b"\n")
        yield from lines


def _reason(error: BaseException) -> str:
    """The words of the error that urllib3 wrapped, such as "Connection refused"."""
    if isinstance(error, HTTPException):
        return _CUT_SHORT
    if isinstance(error, HTTPError):
        for wrapped in (error.__cause__, *error.args):
            if isinstance(wrapped, Exception):
                return _reason(wrapped)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return str(error)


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
