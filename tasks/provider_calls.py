"""Makes the calls to providers, and keeps their results. `_decisions/stages/calls.py` has the protocol."""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

import structlog
from redis import RedisError

from nodemend._decisions.stages import calls
from nodemend._kube.api import ApiError
from nodemend._records.run import Run
from nodemend._records.steps import CallResult
from nodemend._store import call_results
from nodemend._store.connection import Redis
from nodemend._text import printable, shorten
from nodemend.providers import ProviderError

log = structlog.get_logger()

_RESULTS_KEPT = 1000
_RUNNING = CallResult("running")


class CallLog:
    """The results of one worker's calls. Its memory outlasts a loss of Redis, and Redis a loss of the worker."""

    def __init__(self, redis: Redis, lease: float) -> None:
        self._redis, self._lease = redis, lease
        self._results: OrderedDict[str, CallResult] = OrderedDict()  # by intent id
        self._unsaved: dict[str, CallResult] = {}
        self._lock = threading.Lock()
        self._saving = threading.Lock()  # or a heartbeat's `running` could overwrite the result

    def result(self, intent_id: str) -> CallResult | None:
        return self._results.get(intent_id) or call_results.load(self._redis, intent_id)

    def note(self, intent_ids: list[str], result: CallResult) -> None:
        with self._lock:
            self._results |= dict.fromkeys(intent_ids, result)
            self._unsaved |= dict.fromkeys(intent_ids, result)
            while len(self._results) > _RESULTS_KEPT:
                self._results.popitem(last=False)
        if result != _RUNNING:  # until the next heartbeat, the intent itself says as much
            with suppress(RedisError):
                self.save()

    def save(self) -> None:
        """The heartbeat calls this too, which keeps `running` from lapsing for as long as the worker lives."""
        with self._saving:
            with self._lock:
                unsaved = self._unsaved.copy()
            call_results.save(self._redis, unsaved, running_for=self._lease)
            with self._lock:
                for intent_id, result in unsaved.items():
                    if result != _RUNNING and self._unsaved[intent_id] is result:
                        del self._unsaved[intent_id]


class Caller:
    """One task's right to one call. No message holds it, so that a message which comes twice cannot use it twice."""

    def __init__(self, call_log: CallLog) -> None:
        self.own_id: str | None = None  # of the intent that this task may use
        self._log, self._called = call_log, False

    def offer(self) -> str | None:
        """The id for an intent; None once the call has been made."""
        if self.own_id is None and not self._called:
            self.own_id = secrets.token_hex(8)
        return self.own_id

    def call(self, run: Run, send: Callable[[], None]) -> None:
        assert self.own_id is not None
        ids = [self.own_id, run.id]  # the run's, for when an older controller drops the intent meanwhile
        self.own_id, self._called = None, True
        self._log.note(ids, _RUNNING)
        result = CallResult("raised", "the call was interrupted")
        try:
            send()
            result = CallResult("returned")
        except ProviderError as error:
            result = CallResult("refused", shorten(printable(str(error).strip()), 512))
        except Exception as error:  # a provider can raise anything
            result = CallResult("raised", describe_error(error))
            if not isinstance(error, ApiError):
                log.warning("the provider failed", exc_info=error)
        finally:
            self._log.note(ids, result)

    def collect(self, run: Run) -> CallResult | None:
        """What became of the run's intent. It goes into the run, too."""
        intent = calls.intent_of(run)
        if intent is None or intent.error is not None:
            return None
        result = self._log.result(intent.id)
        calls.record_result(run, result)
        return result

    def close(self) -> None:
        """If this task's intent reached the Node and was not used, the next task need not wait for it to expire."""
        if self.own_id:
            self._log.note([self.own_id], CallResult("unused"))


def describe_error(error: Exception) -> str:
    if isinstance(error, ApiError):
        return str(error)
    return shorten(printable(f"{type(error).__name__}: {error}"), 400)
