"""List, then watch, and list again whenever the watch may have missed something."""

import math
import random
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec
import structlog

from nodemend._kube.api import Api, ApiError, Failure
from nodemend._kube.decoding import decode
from nodemend._records.objects import Object

T = TypeVar("T", bound=Object)
log = structlog.get_logger()

_PAGE = 500
_SHORTEST_SECONDS = 0.5


class _ListMeta(msgspec.Struct, rename="camel"):
    resource_version: str = ""
    more: str = msgspec.field(default="", name="continue")


class Listing(msgspec.Struct, Generic[T]):
    metadata: _ListMeta
    items: list[T]


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


def list_page(api: Api, path: str, kind: type[T], **query: str | int) -> Listing[T]:
    return api.get(path, Listing[kind], **query)  # type: ignore[valid-type]


def _pages(api: Api, path: str, kind: type[T]) -> Iterator[Listing[T]]:
    """Of one consistent read."""
    yield (page := list_page(api, path, kind, limit=_PAGE))
    while page.metadata.more:
        yield (page := list_page(api, path, kind, limit=_PAGE, **{"continue": page.metadata.more}))


def list_all(api: Api, path: str, kind: type[T]) -> Listing[T]:
    listing, *others = _pages(api, path, kind)
    listing.items += [item for page in others for item in page.items]
    return listing


@dataclass
class Watch(Generic[T]):
    api: Api
    path: str
    kind: type[T]
    on_list: Callable[[list[Any], int], None]  # the objects, and the version at which they were listed
    on_event: Callable[[T, bool], None]  # an object, and whether it is gone
    on_break: Callable[[str], None] = lambda _: None  # with the cause
    period: float = 30  # the server ends each watch after this long, so a longer silence means a dead connection
    changes_only: bool = False  # list nothing
    reduce: Callable[[T], Any] = lambda found: found  # what `on_list` gets of each, so that pages need not be kept
    _cause: str = field(default="", init=False)
    _open_since: float = field(default=math.inf, init=False)

    @property
    def problem(self) -> str:
        """Why it broke, until a watch has stayed open again. The list between two refused watches is no recovery."""
        return "" if time.monotonic() - self._open_since > _SHORTEST_SECONDS else self._cause

    def start(self, stop: threading.Event) -> None:
        threading.Thread(target=self._run, args=(stop,), name=f"watch {self.path}", daemon=True).start()

    def _run(self, stop: threading.Event) -> None:
        failures, said = 0, ""
        while not stop.is_set():
            try:
                version = self._list()
                while not stop.is_set():
                    version, failures, said = self._follow(version, stop), 0, ""
            except Exception as error:  # one watch must not end the process, whatever it is served
                if stop.is_set():
                    return
                expected = isinstance(error, ApiError | msgspec.DecodeError)
                self._cause, self._open_since = str(error), math.inf
                self.on_break(str(error))
                if str(error) != said:
                    said = str(error)
                    log.warning("watch broke; listing again", path=self.path, error=said, exc_info=not expected)
                stop.wait(min(0.1 * 2 ** min(failures, 8), self.period / 6) * random.uniform(0.5, 1))
                failures += 1

    def _list(self) -> str:
        api, path, kind = self.api, self.path, self.kind
        items, version = list[Any](), ""
        if self.changes_only:
            version = list_page(api, path, kind, limit=1).metadata.resource_version
        else:
            for page in _pages(api, path, kind):
                items += map(self.reduce, page.items)
                version = version or page.metadata.resource_version
        self.on_list(items, int(version))
        return version

    def _opened(self) -> None:
        self._open_since = min(self._open_since, time.monotonic())

    def _follow(self, version: str, stop: threading.Event) -> str:
        seconds, began = max(int(self.period), 1), time.monotonic()
        query = {"watch": "1", "resourceVersion": version, "allowWatchBookmarks": "1", "timeoutSeconds": str(seconds)}
        for line in self.api.lines(self.path, seconds * 1.25 + 1, self._opened, **query):
            if stop.is_set():
                break
            event = decode(line, _Event)
            if event.type == "ERROR":
                failure = msgspec.json.decode(event.object, type=Failure)
                raise ApiError(f"the watch got {failure.code}", failure)
            if event.type == "BOOKMARK":  # it has only a version, and null for any list that its kind requires
                version = decode(event.object, Object).metadata.resource_version
                continue
            changed = decode(event.object, self.kind)
            version = changed.metadata.resource_version
            self.on_event(changed, event.type == "DELETED")
        if time.monotonic() - began < _SHORTEST_SECONDS:  # as behind a proxy that cannot stream
            raise ApiError("the watch ended at once", Failure(message="something on the way closes it"))
        return version
