"""HTTP to the API server, on a urllib3 pool that has the kubeconfig's TLS and proxy settings.

A request is sent at most once. A write whose reply was lost may have taken effect, so only the caller can decide to
repeat it, and a redirect would take the write and the token elsewhere. urllib3's retries and redirects are therefore
off. That costs no request on a connection that the server dropped while it was idle, since the pool checks before use.

urllib3 takes a connection back once its reply has been read to the end. Any other connection is closed first, or the
next request would read the rest of an abandoned watch as its own reply.
"""

import posixpath
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException
from typing import Any
from urllib.parse import SplitResult, quote

from kubernetes import client
from urllib3 import BaseHTTPResponse, HTTPConnectionPool, HTTPHeaderDict, Retry, Timeout, disable_warnings
from urllib3.exceptions import ConnectTimeoutError, HTTPError, InsecureRequestWarning, SSLError
from urllib3.util import make_headers

from nodemend._kube.connections import HttpConnection, HttpsConnection
from nodemend._kube.kubeconfig import ClusterEntry, KubeconfigError, UserEntry
from nodemend._kube.login.credential import KeyPair
from nodemend._kube.tls import Tls
from nodemend._kube.urls import login_in, proxy_url, server_url

_CONNECT_SECONDS = 3
_CONNECTIONS_KEPT = 128
_READ_BYTES = 65536
_CONNECTIONS: dict[str, Any] = {"http": HttpConnection, "https": HttpsConnection}
_NO_RETRIES = Retry(False, redirect=False)
_CUT_SHORT = "the connection closed before a whole HTTP reply had come"


class TransportError(Exception):
    """No whole reply came. The request may have taken effect all the same."""


class NoConnectionError(TransportError):
    """So the request was not sent."""


class Transport:
    def __init__(self, cluster: ClusterEntry, user: UserEntry | None = None, key_pair: KeyPair | None = None) -> None:
        """Each request impersonates whom `user` names. Raises KubeconfigError."""
        server = server_url(cluster.server)
        self.address = server.netloc.rpartition("@")[2]
        self._tls = Tls(cluster, key_pair)
        self._impersonation = _impersonation(user or UserEntry())
        origin = f"{server.scheme}://{self.address}"
        self._pool = _pool(origin, cluster, proxy_url(server, cluster.proxy_url))
        if self._pool.scheme == "https":
            self._tls.context()  # so that a bad CA or key is named now
            self._pool.conn_kw["tls"] = self._tls
        self._base = quote(posixpath.normpath("/" + server.path.lstrip("/")).rstrip("/"), safe="/%:@$&+,;=")
        if self._pool.proxy and server.scheme == "http":  # there is no tunnel, so the proxy needs the whole URL
            self._base = origin + self._base

    @contextmanager
    def exchange(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], silence: float
    ) -> Iterator[BaseHTTPResponse]:
        """Yields the reply with its body unread. The caller quotes the target.

        Raises TransportError, also while the body is being read, and after `silence` seconds without a byte.
        """
        if self._impersonation:
            headers = self._impersonation | headers
        try:
            response = self._send_by_any_ca(method, target, body, headers, silence)
            try:
                yield response
            finally:
                response.close()  # leaves alone a connection that is already back in the pool
                response.release_conn()
        except ConnectTimeoutError as error:  # or a refused connection
            raise NoConnectionError(_reason(error)) from None
        except (HTTPError, OSError, KubeconfigError) as error:  # the last if the CA file has gone, say
            raise TransportError(_reason(error)) from None

    def _send_by_any_ca(self, *request: Any) -> BaseHTTPResponse:
        """A server that was not verified has been sent nothing, so that request can be tried again."""
        choices = None
        while True:
            try:
                return self._send(*request)
            except SSLError as error:
                if not isinstance(error.args[0], ssl.SSLCertVerificationError):
                    raise
                if choices is None:
                    choices = self._tls.other_choices()
                if not choices:
                    raise
                self._tls.only = choices.pop(0)

    def _send(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], silence: float
    ) -> BaseHTTPResponse:
        return self._pool.urlopen(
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


def _pool(origin: str, cluster: ClusterEntry, proxy: SplitResult | None) -> HTTPConnectionPool:
    """The client's pool, without the client's own reading of certificates and of the proxy variables."""
    configuration = client.Configuration(host=origin, proxy="", no_proxy="")
    configuration.connection_pool_maxsize = _CONNECTIONS_KEPT
    if cluster.tls_server_name:
        _check_tls_name(cluster.tls_server_name)
        configuration.tls_server_name = cluster.tls_server_name
    if cluster.insecure_skip_tls_verify:
        configuration.verify_ssl = False
        disable_warnings(InsecureRequestWarning)  # the kubeconfig asks for it, and urllib3 warns on every request
    connections = _CONNECTIONS
    if proxy and proxy.scheme.startswith("socks"):
        from nodemend._kube import socks

        connections = socks.CONNECTIONS
        configuration.proxy = proxy._replace(scheme="socks5h").geturl()  # as under kubectl, the proxy looks up the name
    elif proxy:
        configuration.proxy = f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}"
        configuration.proxy_headers = make_headers(proxy_basic_auth=login_in(proxy), proxy_basic_auth_encoding="utf-8")
    manager = client.rest.RESTClientObject(configuration).pool_manager
    try:
        pool: HTTPConnectionPool = manager.connection_from_url(origin)
    except HTTPError:
        raise KubeconfigError(f"the server {origin!r} is not a URL; write https://host:port") from None
    pool.ConnectionCls = connections[pool.scheme or ""]
    return pool


def _check_tls_name(name: str) -> None:
    with suppress(UnicodeError):
        if name.encode("idna").decode().isprintable():
            return
    raise KubeconfigError(f"the tls-server-name {name!r} is not a host name")


def _impersonation(user: UserEntry) -> HTTPHeaderDict:
    """Each group and each extra value has a line of its own: the API server splits none at its commas."""
    values = {"User": [user.as_user], "Uid": [user.as_uid]}
    values = {name: value for name, value in values.items() if value != [""]} | {"Group": user.as_groups}
    for key, extra in user.as_user_extra.items():
        values[f"Extra-{quote(key, safe='')}"] = extra
    headers = HTTPHeaderDict()
    for name, texts in values.items():
        for text in texts:
            if not text.isprintable():
                raise KubeconfigError(f"cannot impersonate {text!r}: it has a control character")
            headers.add(f"Impersonate-{name}", text.encode().decode("latin-1"))  # so that it is sent as UTF-8
    return headers
