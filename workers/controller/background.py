"""Requests to the API server that the leader's loop awaits only briefly, since a webhook can hold one for 30 s."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, TypeVar

from nodemend._kube.api import ApiError, Failure

R = TypeVar("R")

AT_ONCE = 256
_SLOW_SECONDS = 0.5
_CLOSING_SECONDS = 2


class Background(Generic[R]):
    """At most one request for each key. `wake` is called, from another thread, when a late one has been answered."""

    def __init__(self, wake: Callable[[], None], patience: float) -> None:
        self._wake, self._patience = wake, patience
        self._pool = ThreadPoolExecutor(AT_ONCE)
        self._late: dict[str, tuple[Future[R], float]] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._late

    def __len__(self) -> int:
        return len(self._late)

    def recent(self) -> int:
        """How many are unanswered, leaving out those that have turned out to be slow."""
        return sum(time.monotonic() - began < _SLOW_SECONDS for _, began in self._late.values())

    def close(self) -> None:
        wait([future for future, _ in self._late.values()], _CLOSING_SECONDS)
        self._pool.shutdown(wait=False, cancel_futures=True)

    def send(self, requests: Mapping[str, Callable[[], R]]) -> dict[str, R | ApiError]:
        """The answers that come in time. `late` has the others."""
        began, futures = time.monotonic(), {key: self._pool.submit(request) for key, request in requests.items()}
        wait(futures.values(), self._patience)
        answers: dict[str, R | ApiError] = {}
        for key, future in futures.items():
            if future.done():
                answers[key] = _answer(future)
            else:
                self._late[key] = future, began
                future.add_done_callback(lambda _: self._wake())
        return answers

    def late(self) -> Iterator[tuple[str, R | ApiError]]:
        for key in [key for key, (future, _) in self._late.items() if future.done()]:
            yield key, _answer(self._late.pop(key)[0])


def _answer(future: Future[R]) -> R | ApiError:
    try:
        return future.result()
    except ApiError as error:
        return error
    except Exception as error:  # it is retried and shown like any other failure
        return ApiError("the request failed", Failure(message=repr(error)))
