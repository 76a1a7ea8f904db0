"""Requests to the API server, each with a timeout, and its failures as exceptions."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import msgspec
from urllib3 import BaseHTTPResponse

from nodemend._errors import UnavailableError
from nodemend._kube import decoding
from nodemend._kube.client_config import ClientConfig, load
from nodemend._kube.credentials import Credentials
from nodemend._kube.rate_limiter import RateLimiter
from nodemend._kube.transport import NoConnectionError, TransportError, read_body, read_lines
from nodemend._text import printable, shorten

T = TypeVar("T")

_READ_SECONDS = 10
_WRITE_SECONDS = 40  # admission webhooks can hold a write until the API server gives up on it, after 34 s
# A request that would wait longer fails, and its run backs off without occupying a thread. A watch passes such a queue,
# unless Retry-After made it: then it counts as broken, so that nothing is decided on what it showed last.
_TURN_SECONDS = 5
_LONGEST_RETRY_AFTER = 60
_RESOURCE = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+(?=/))?/([^/]+)(?:/[^/]+/([^/]+))?")
_QUICK_WRITES = ("leases", "tokenreviews", "subjectaccessreviews")  # a late answer is of no use
_DRY_RUN_WRITES = (*_QUICK_WRITES, "selfsubjectaccessreviews")


class _Cause(msgspec.Struct):
    reason: str = ""


class _Details(msgspec.Struct):
    causes: list[_Cause] = []


class Failure(msgspec.Struct):
    code: int = 0
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


class ApiError(UnavailableError):
    """The API server said no. `status` is 0 if it said nothing."""

    def __init__(self, what: str, failure: Failure) -> None:
        self.status = failure.code
        self.answer = shorten(printable(failure.message), 400)
        self.causes = [cause.reason for cause in failure.details.causes]
        super().__init__(f"{what}: {self.answer}")

    @property
    def definite(self) -> bool:
        """Whether the request is known to have had no effect, and was no mere conflict."""
        return self.status in (400, 401, 403, 422)

    @property
    def denied(self) -> bool:
        """Whether a PodDisruptionBudget or a webhook refused this one object, which says nothing of the others."""
        return "DisruptionBudget" in self.causes or "denied the request" in self.answer


class StrategicPatch(dict[str, object]):
    """The body of a PATCH that merges lists by their keys."""


class ConflictError(ApiError):
    """The object has changed: read it again, and decide again."""


class NotSentError(ApiError):
    """No connection opened."""


class NotFoundError(ApiError):
    pass


class Response(NamedTuple):
    status: int
    date: str
    data: bytes
    warnings: tuple[str, ...] = ()


class Api:
    def __init__(self, config: ClientConfig) -> None:
        self.own_namespace = config.namespace
        self.dry_run = False
        self.rate_limiter = RateLimiter()
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._counting = threading.Lock()
        self._credentials = Credentials(config)

    @classmethod
    def connect(cls, context: str | None = None, kubeconfig: Path | None = None) -> "Api":
        return cls(load(context, kubeconfig))

    def get(self, path: str, kind: type[T], **query: str | int) -> T:
        return _decode(f"GET {path}", self.request("GET", path, query=query), kind)

    def find(self, path: str, kind: type[T]) -> T | None:
        try:
            return self.get(path, kind)
        except NotFoundError:
            return None

    def write(self, method: str, path: str, body: object, kind: type[T]) -> T:
        """A PATCH is a JSON merge patch, unless its body is a StrategicPatch."""
        return _decode(f"{method} {path}", self.request(method, path, body), kind)

    def lines(
        self, path: str, silence: float, on_open: Callable[[], None] = lambda: None, /, **query: str | int
    ) -> Iterator[bytes]:
        """Stream a watch. It fails after `silence` seconds without a byte."""
        with self._exchange("WATCH", path, None, query, silence) as response:
            on_open()
            yield from read_lines(response)

    def start_of(self, path: str, size: int, silence: float, query: Mapping[str, str | int]) -> bytes:
        """At most `size` bytes of a reply that a kubelet writes, however long that is."""
        with self._exchange("GET", path, None, query, silence) as response:
            return response.read(size)

    def request(
        self, method: str, path: str, body: object = None, query: Mapping[str, str | int] | None = None
    ) -> Response:
        quick = method == "GET" or _resource(path) in _QUICK_WRITES
        with self._exchange(method, path, body, query, _READ_SECONDS if quick else _WRITE_SECONDS) as response:
            date, warnings = response.headers.get("Date", "").strip(), tuple(response.headers.getlist("Warning"))
            return Response(response.status, date, read_body(response), warnings)

    def take_counts(self) -> Counter[tuple[str, str, str]]:
        """The requests since the last call, by method, resource and status."""
        with self._counting:
            counts, self._counts = self._counts, Counter()
        return counts

    @contextmanager
    def _exchange(
        self, verb: str, path: str, body: object, query: Mapping[str, str | int] | None, silence: float
    ) -> Iterator[BaseHTTPResponse]:
        """Yields only a success. `verb` is the method, or WATCH."""
        resource = _resource(path)
        self._await_turn(verb, path, resource, harmless="dryRun" in (query or {}))
        method, target, data = verb, quote(path), None
        if verb == "WATCH":
            method = "GET"
        if query:
            target += f"?{urlencode(query)}"
        if body is not None:
            data = msgspec.json.encode(body)
        headers, transport, status = self._headers(method, body), self._credentials.transport, 0
        try:
            with transport.exchange(method, target, data, headers, silence) as response:
                status = response.status
                self._count(verb, resource, status)
                if status < 300:
                    yield response
                    return
                error = _refusal(f"{method} {path} got {status}", response)
        except TransportError as failure:
            if not status:
                self._count(verb, resource, status)
            why = Failure(message=str(failure))
            kind = NotSentError if isinstance(failure, NoConnectionError) else ApiError
            raise kind(f"cannot reach the API server at {transport.address}", why) from None
        self._heed(response.headers.get("Retry-After", "").strip(), error)
        if status == 401:
            self._credentials.refused()
        raise error

    def _await_turn(self, verb: str, path: str, resource: str, *, harmless: bool) -> None:
        if self.dry_run and not harmless and verb not in ("GET", "WATCH") and resource not in _DRY_RUN_WRITES:
            raise ApiError(f"{verb} {path} was not sent", Failure(403, "dry_run is on"))
        if resource == "leases" or self.rate_limiter.acquire(_TURN_SECONDS):  # a busy leader must stay the leader
            return
        if verb != "WATCH" or self.rate_limiter.held:
            raise ApiError(f"{verb} {path} was not sent", Failure(429, "held by Retry-After or requests_per_second"))

    def _count(self, verb: str, resource: str, status: int) -> None:
        with self._counting:
            self._counts[verb, resource, str(status)] += 1

    def _headers(self, method: str, body: object) -> dict[str, str]:
        credentials = self._credentials.headers()
        if not all(value.isascii() and value.isprintable() for value in credentials.values()):
            self._credentials.refused()
            why = Failure(401, "it has a line break, or a character that is not ASCII")
            raise ApiError("cannot use the token for the API server", why)
        content = "application/json"
        if isinstance(body, StrategicPatch):
            content = "application/strategic-merge-patch+json"
        elif method == "PATCH":
            content = "application/merge-patch+json"
        return {"User-Agent": "nodemend", "Accept": "application/json", "Content-Type": content} | credentials

    def _heed(self, retry_after: str, error: ApiError) -> None:
        if retry_after.isdecimal() and not error.denied:
            self.rate_limiter.hold(min(int(retry_after), _LONGEST_RETRY_AFTER))


def _resource(path: str) -> str:
    """Such as `nodes` or `pods/eviction`."""
    if match := _RESOURCE.match(path):
        return "/".join(filter(None, match.groups()))
    return ""


def _decode(what: str, response: Response, kind: type[T]) -> T:
    try:
        return decoding.decode(response.data, kind)
    except (msgspec.DecodeError, UnicodeError) as error:  # a proxy's maintenance page, say
        raise ApiError(f"{what} got a reply that is not the API server's", Failure(message=str(error))) from None


def _refusal(what: str, response: BaseHTTPResponse) -> ApiError:
    try:
        failure = msgspec.json.decode(response.read(), type=Failure)
    except (msgspec.DecodeError, UnicodeError):  # from a proxy in between
        failure = Failure()
    failure.code, failure.message = response.status, failure.message or response.reason or ""
    return {404: NotFoundError, 409: ConflictError}.get(response.status, ApiError)(what, failure)
