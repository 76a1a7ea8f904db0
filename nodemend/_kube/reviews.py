"""Asks the API server who a token belongs to, and what that user may do. Answers are kept for a few seconds."""

import hashlib
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import msgspec
from cachetools import TLRUCache

from nodemend._errors import UnavailableError
from nodemend._kube.api import Api
from nodemend._kube.permissions import Need

T = TypeVar("T")

GROUP, AUDIENCE = "nodemend.io", "nodemend"
NEEDS: list[Need] = [
    ("create", "tokenreviews.authentication.k8s.io", {}),
    ("create", "subjectaccessreviews.authorization.k8s.io", {}),
]
ANSWER_SECONDS = 3
TOKEN_BYTES = 16 << 10
_YES_SECONDS, _NO_SECONDS = 5, 1  # from the question. A right that has just been given should work at once
_KEPT = 20_000
_AT_ONCE, _WAITING_AT_MOST = 8, 512
_SELF = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_NODE_NAME = "authentication.kubernetes.io/node-name"


class User(NamedTuple):
    name: str
    uid: str
    groups: tuple[str, ...]
    extra: tuple[tuple[str, tuple[str, ...]], ...]

    @property
    def node(self) -> str | None:
        """Of the pod to which its token is bound."""
        return next(iter(dict(self.extra).get(_NODE_NAME, ())), None)


class _User(msgspec.Struct):
    username: str = ""
    uid: str = ""
    groups: tuple[str, ...] = ()
    extra: dict[str, tuple[str, ...]] = {}


class _Status(msgspec.Struct):
    authenticated: bool = False
    audiences: tuple[str, ...] = ()
    user: _User = msgspec.field(default_factory=_User)
    own: _User = msgspec.field(default_factory=_User, name="userInfo")
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Status


class _Asked(NamedTuple):
    at: float
    answer: Future[Any]


def bearer(authorization: str) -> str | None:
    """The token in a header, if it could be one."""
    scheme, _, token = authorization.strip().partition(" ")
    token = token.strip()
    usable = scheme.lower() == "bearer" and 0 < len(token) <= TOKEN_BYTES and token.isascii() and token.isprintable()
    return token if usable else None


def fingerprint(token: str) -> bytes:
    """What is kept in place of a token."""
    return hashlib.sha256(token.encode()).digest()


def answers(asked: Iterable[Future[T]]) -> list[T]:
    """Raises UnavailableError, soon even if the API server hangs."""
    deadline = time.monotonic() + ANSWER_SECONDS
    try:
        return [one.result(max(deadline - time.monotonic(), 0)) for one in list(asked)]
    except TimeoutError:
        raise unanswered() from None


def unanswered() -> UnavailableError:
    return UnavailableError(f"the API server has not said within {ANSWER_SECONDS}s who may do what")


class Reviews:
    """Callers who ask the same thing share one request. Its future raises UnavailableError."""

    def __init__(self, api: Api) -> None:
        self._api, self._lock = api, threading.Lock()
        self._threads, self._room = ThreadPoolExecutor(_AT_ONCE, "review"), threading.Semaphore(_WAITING_AT_MOST)
        self._asked: TLRUCache[Hashable, _Asked] = TLRUCache(_KEPT, lambda _, asked, __: asked.at + _YES_SECONDS)

    def user(self, token: str) -> Future[User | None]:
        """For a token that the API server takes itself, or one for our audience."""
        return self._once(fingerprint(token), lambda: self._user(token, []) or self._user(token, [AUDIENCE]))

    def user_of_our_audience(self, token: str) -> Future[User | None]:
        return self._once((AUDIENCE, fingerprint(token)), lambda: self._user(token, [AUDIENCE]))

    def own_user(self) -> Future[User | None]:
        """Whom this process's kubeconfig stands for."""

        def ask() -> User | None:
            return _named(self._api.write("POST", _SELF, {}, _Review).status.own)

        return self._once(_SELF, ask)

    def allowed(self, user: User, verb: str, resource: str, name: str = "") -> Future[bool]:
        """Without a name, it is asked for all."""

        def ask() -> bool:
            who = {"user": user.name, "uid": user.uid, "groups": user.groups, "extra": dict(user.extra)}
            spec = who | {"resourceAttributes": {"group": GROUP, "resource": resource, "verb": verb, "name": name}}
            return self._review("authorization.k8s.io/v1/subjectaccessreviews", spec).allowed

        return self._once((user, verb, resource, name), ask)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _user(self, token: str, audiences: list[str]) -> User | None:
        status = self._review("authentication.k8s.io/v1/tokenreviews", {"token": token, "audiences": audiences})
        return _named(status.user) if status.authenticated and set(audiences) <= set(status.audiences) else None

    def _review(self, path: str, spec: dict[str, Any]) -> _Status:
        return self._api.write("POST", f"/apis/{path}", {"spec": spec}, _Review).status

    def _once(self, key: Hashable, ask: Callable[[], T]) -> Future[T]:
        with self._lock:
            if (asked := self._asked.get(key)) and not _outdated(asked):
                return asked.answer
            if not self._room.acquire(blocking=False):
                raise UnavailableError("too many questions await the API server; try again")
            asked = self._asked[key] = _Asked(time.monotonic(), self._threads.submit(ask))
        asked.answer.add_done_callback(lambda _: self._room.release())
        return asked.answer


def _named(found: _User) -> User | None:
    return User(found.username, found.uid, found.groups, tuple(sorted(found.extra.items()))) if found.username else None


def _outdated(asked: _Asked) -> bool:
    if not asked.answer.done():
        return False
    if asked.answer.cancelled() or asked.answer.exception():
        return True
    return not asked.answer.result() and time.monotonic() - asked.at > _NO_SECONDS
