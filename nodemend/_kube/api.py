"""Requests to the API server, each with a timeout, and its failures as three exceptions."""

import os
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

import msgspec
import yaml
from kubernetes import client, config

from nodemend._errors import InvalidInputError, UnavailableError
from nodemend._kube.pace import Pace
from nodemend._kube.reply import Reply
from nodemend._kube.transport import FAILURES, Transport
from nodemend._text import printable, shorten

T = TypeVar("T")

_READ_SECONDS = 10
_CREDENTIALS_SECONDS = 1
_TURN_SECONDS = 5  # a request that would wait longer fails, and its run backs off without occupying a thread
_LONGEST_RETRY_AFTER = 60
_RESOURCE = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+(?=/))?/([^/]+)(?:/[^/]+/([^/]+))?")
_DRY_RUN_WRITES = ("leases", "selfsubjectaccessreviews")
_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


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


class ConflictError(ApiError):
    """The object has changed: read it again, and decide again."""


class NotFoundError(ApiError):
    pass


class Response(NamedTuple):
    status: int
    date: str
    data: bytes


class Api:
    def __init__(self, configuration: Any, namespace: str = "default") -> None:
        self.own_namespace = namespace
        self.dry_run = False
        self.pace = Pace()
        self._counts: Counter[tuple[str, str, str]] = Counter()
        self._counting = threading.Lock()
        self._configuration = configuration
        self._last_credentials = float("-inf"), dict[str, str]()
        self._transport = Transport(configuration)

    @classmethod
    def connect(cls, context: str | None = None, kubeconfig: Path | None = None) -> "Api":
        """Find the cluster as kubectl does: by kubeconfig, or else from inside a pod."""
        configuration = client.Configuration()
        paths = str(kubeconfig or os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")
        try:
            if any(Path(path).is_file() for path in paths.split(os.pathsep)):
                config.load_kube_config(paths, context, configuration, persist_config=False)
                return cls(configuration)
            if context or "KUBERNETES_SERVICE_HOST" not in os.environ:
                raise InvalidInputError(f"there is no kubeconfig at {paths}; set KUBECONFIG, or try `nodemend sandbox`")
            config.load_incluster_config(configuration)
            return cls(configuration, _POD_NAMESPACE.read_text().strip())
        except (config.ConfigException, OSError) as error:
            raise InvalidInputError(f"cannot use the kubeconfig {paths}: {error}") from None
        except (yaml.YAMLError, TypeError, AttributeError, ValueError) as error:  # their text may quote a token
            if isinstance(error, InvalidInputError):
                raise
            raise InvalidInputError(f"{paths} is not a valid kubeconfig") from None

    def get(self, path: str, kind: type[T], **query: str | int) -> T:
        return msgspec.json.decode(self.request("GET", path, query=query).data, type=kind)

    def find(self, path: str, kind: type[T]) -> T | None:
        try:
            return self.get(path, kind)
        except NotFoundError:
            return None

    def write(self, method: str, path: str, body: object, kind: type[T]) -> T:
        """A PATCH is a JSON merge patch."""
        return msgspec.json.decode(self.request(method, path, body).data, type=kind)

    def lines(self, path: str, silence: float, **query: str | int) -> Iterator[bytes]:
        """Stream a watch. It fails after `silence` seconds without a byte."""
        with self._exchange("WATCH", path, None, query, silence) as response:
            rest = b""
            for chunk in response.parts():
                *complete, rest = (rest + chunk).split(b"\n")
                yield from complete

    def request(
        self, method: str, path: str, body: object = None, query: Mapping[str, str | int] | None = None
    ) -> Response:
        with self._exchange(method, path, body, query, _READ_SECONDS) as response:
            return Response(response.status, response.header("Date"), response.read())

    def take_counts(self) -> Counter[tuple[str, str, str]]:
        """The requests since the last call, by method, resource and status."""
        with self._counting:
            counts, self._counts = self._counts, Counter()
        return counts

    @contextmanager
    def _exchange(
        self, verb: str, path: str, body: object, query: Mapping[str, str | int] | None, silence: float
    ) -> Iterator[Reply]:
        """Yields only a success. `verb` is the method, or WATCH."""
        method, found = "GET" if verb == "WATCH" else verb, _RESOURCE.match(path)
        resource = "/".join(filter(None, found.groups())) if found else ""
        self._await_turn(method, path, resource)
        target, status = quote(path) + (f"?{urlencode(query)}" if query else ""), 0
        data = None if body is None else msgspec.json.encode(body)
        try:
            with self._transport.exchange(method, target, data, self._headers(method), silence) as response:
                self._count(verb, resource, status := response.status)
                if status < 300:
                    yield response
                    return
                error = _refusal(f"{method} {path} got {status}", response)
        except FAILURES as failure:
            if not status:
                self._count(verb, resource, status)
            cause = failure.__cause__ or failure
            why = Failure(message=getattr(cause, "strerror", None) or str(cause))
            raise ApiError(f"cannot reach the API server at {self._transport.address}", why) from None
        self._heed(response.header("Retry-After"), error)
        raise error

    def _await_turn(self, method: str, path: str, resource: str) -> None:
        if self.dry_run and method != "GET" and resource not in _DRY_RUN_WRITES:
            raise ApiError(f"{method} {path} was not sent", Failure(403, "dry_run is on"))
        if resource != "leases" and not self.pace.take_turn(_TURN_SECONDS):  # a busy leader must stay the leader
            raise ApiError(f"{method} {path} was not sent", Failure(429, "held by Retry-After or requests_per_second"))

    def _count(self, verb: str, resource: str, status: int) -> None:
        with self._counting:
            self._counts[verb, resource, str(status)] += 1

    def _headers(self, method: str) -> dict[str, str]:
        content = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return {"User-Agent": "nodemend", "Accept": "application/json", "Content-Type": content} | self._credentials()

    def _credentials(self) -> dict[str, str]:
        """The client rereads its configuration at each call, and renews a token minutes before it expires."""
        read_at, headers = self._last_credentials
        if time.monotonic() - read_at > _CREDENTIALS_SECONDS:
            settings = self._configuration.auth_settings().values()
            headers = {one["key"]: one["value"].strip() for one in settings if one["value"]}
            if not all(value.isascii() and value.isprintable() for value in headers.values()):
                why = Failure(401, "it has a line break, or a character that is not ASCII")
                raise ApiError("cannot use the token for the API server", why)
            self._last_credentials = time.monotonic(), headers
        return headers

    def _heed(self, retry_after: str, error: ApiError) -> None:
        """A PodDisruptionBudget's refusal has the header too, but is about one pod, and a watch tells when it opens."""
        if retry_after.isdecimal() and "DisruptionBudget" not in error.causes:
            self.pace.hold(min(int(retry_after), _LONGEST_RETRY_AFTER))


def _refusal(what: str, response: Reply) -> ApiError:
    try:
        failure = msgspec.json.decode(response.read(), type=Failure)
    except msgspec.DecodeError:  # from a proxy in between
        failure = Failure(message=response.reason)
    failure.code = response.status
    return {404: NotFoundError, 409: ConflictError}.get(response.status, ApiError)(what, failure)
