"""Requests to the API, and its refusals as exceptions."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

import msgspec
import urllib3
from urllib3.exceptions import ConnectTimeoutError, HTTPError, MaxRetryError

from nodemend._client.wire import Problem
from nodemend._errors import (
    ForbiddenError,
    InvalidInputError,
    NodemendError,
    OverloadedError,
    RefusedError,
    UnavailableError,
)
from nodemend._text import printable

T = TypeVar("T")

_CONNECT_SECONDS = 5
_ERRORS: dict[str, type[NodemendError]] = {
    "invalid": InvalidInputError,
    "unauthenticated": ForbiddenError,
    "forbidden": ForbiddenError,
    "refused": RefusedError,
    "overloaded": OverloadedError,
    "rate_limited": OverloadedError,
}
_HINTS = {  # for errors that come before anything is sent
    "CERTIFICATE_VERIFY_FAILED": "NODEMEND_CA_FILE names the authority to trust",
    "WRONG_VERSION_NUMBER": "it has no TLS, so on loopback write http://",
    "Connection refused": "check the port, and that `nodemend api` is running",
}


class _Retry(urllib3.Retry):
    """A caller past its rate is refused before anything is done, so only that is tried again. A 503 may have landed."""

    RETRY_AFTER_STATUS_CODES = frozenset([429])


_RETRY = _Retry(
    total=3, connect=0, read=0, other=0, status_forcelist=[429], allowed_methods=None, raise_on_status=False
)


class Transport:
    def __init__(self, server: str, token: Callable[[], str], ca_file: Path | None) -> None:
        self._server, self._token = server.rstrip("/").removesuffix("/api/v1"), token
        self._pool = urllib3.PoolManager(maxsize=32, retries=_RETRY, ca_certs=str(ca_file) if ca_file else None)

    def close(self) -> None:
        self._pool.clear()

    def get(self, path: str, kind: type[T], **query: Any) -> T:
        with self.exchange("GET", path, query) as response:
            return self._decode(response.data, kind)

    def post(
        self,
        path: str,
        body: object,
        kind: type[T],
        *,
        key: str = "",
        doubt: str = "",
        seconds: float = 90,
        **query: Any,
    ) -> T:
        """`doubt` ends the message if the request may have arrived and its answer has not."""
        headers = {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        with self.exchange("POST", path, query, msgspec.json.encode(body), headers, doubt, seconds) as response:
            return self._decode(response.data, kind)

    @contextmanager
    def exchange(
        self,
        method: str,
        path: str,
        query: Mapping[str, Any],
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        doubt: str = "",
        seconds: float = 90,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """Yields only a success."""
        given = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
        sent = {"Authorization": f"Bearer {self._token()}", **(headers or {})}
        try:
            response = self._pool.request(
                method,
                f"{self._server}/api/v1{path}?{given}",
                body=body,
                headers=sent,
                timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=seconds),
                redirect=False,
                preload_content=False,
            )
            try:
                if response.status >= 300:
                    raise self._refusal(response, doubt)
                yield response
            finally:
                response.close()
                response.release_conn()
        except HTTPError as error:
            raise self._unreachable(error, doubt) from None

    def _refusal(self, response: urllib3.BaseHTTPResponse, doubt: str) -> NodemendError:
        try:
            problem = msgspec.json.decode(response.data, type=Problem)
        except msgspec.DecodeError:  # from a proxy
            text = f"{self._server} answered {response.status}, and not as nodemend's API does"
            return UnavailableError(f"{text}; {doubt}" if doubt and response.status >= 500 else text)
        return _ERRORS.get(problem.code, UnavailableError)("\n".join(map(printable, problem.error.split("\n"))))

    def _unreachable(self, error: HTTPError, doubt: str) -> UnavailableError:
        cause = error.reason if isinstance(error, MaxRetryError) and error.reason else error
        text = f"cannot reach the API at {self._server}: {printable(str(cause.__cause__ or cause))[:300]}"
        if hint := next((hint for sign, hint in _HINTS.items() if sign in text), None):
            return UnavailableError(f"{text}; {hint}")
        return UnavailableError(f"{text}; {doubt}" if doubt and not isinstance(cause, ConnectTimeoutError) else text)

    def _decode(self, data: bytes, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(data, type=kind)
        except msgspec.DecodeError as error:
            raise UnavailableError(f"{self._server} did not answer as nodemend's API does: {error}") from None
