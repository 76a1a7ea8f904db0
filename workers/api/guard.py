"""What every request passes before a route sees it: who it is, its rate and its size. Refusals are audited here.

FastAPI reads and decodes a body before it runs any dependency, so this has to be middleware.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakValueDictionary

import structlog
from cachetools import TTLCache
from limits import RateLimitItem, RateLimitItemPerMinute, RateLimitItemPerSecond
from limits.storage import MemoryStorage
from limits.strategies import FixedWindowRateLimiter
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nodemend._errors import ForbiddenError, InvalidInputError, NodemendError, TooLargeError, UnavailableError
from nodemend._intake import documents
from nodemend._kube import reviews
from nodemend._text import printable, shorten
from nodemend.workers.api import origins
from nodemend.workers.api.call import PREFIX, Call
from nodemend.workers.api.problems import MalformedError, RateLimitedError, UnauthenticatedError, kind_of, response_for
from nodemend.workers.api.services import Services
from nodemend.workers.api.subscribers import STREAMS_A_USER

log = structlog.get_logger()

PUBLIC = ("/healthz", "/openapi.json", f"{PREFIX}/openapi.json")
_POSTS_THAT_READ = (f"{PREFIX}/runs/lookup", f"{PREFIX}/previews")
_WHO_AM_I = f"GET {PREFIX}/me"
_WINDOW_SECONDS = 10
_AT_ONCE_A_USER = 64 + STREAMS_A_USER
_SMALL_BYTES, _BODY_SECONDS = 64 << 10, 30
_LARGE_ARRIVING, _LARGE_SERVED = 16, 2  # at once, and of each caller one, so that none who is slow holds up the rest
_BAD_TOKENS = RateLimitItemPerSecond(200, _WINDOW_SECONDS)  # from one address
_REFUSALS_A_USER, _REFUSALS_WITHOUT_ONE = RateLimitItemPerMinute(600), RateLimitItemPerMinute(20)  # that are audited
_ONCE_A_MINUTE = RateLimitItemPerMinute(1)
_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Guard:
    def __init__(self, app: ASGIApp, services: Callable[[], Services | None]) -> None:
        self._app, self._services = app, services
        self._limiter = FixedWindowRateLimiter(MemoryStorage())
        self._good_tokens: TTLCache[bytes, None] = TTLCache(10_000, 3600)  # their fingerprints
        self._at_once: Counter[str] = Counter()
        self._arriving, self._served = asyncio.Semaphore(_LARGE_ARRIVING), asyncio.Semaphore(_LARGE_SERVED)
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in PUBLIC:
            await self._app(scope, receive, send)
            return
        started, call = False, None

        async def answer(message: Message) -> None:
            nonlocal started
            if message["type"] == "http.response.start":
                started = True
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        try:
            call = self._call(request := Request(scope, receive))
            async with self._admitted(call, request), AsyncExitStack() as held:
                if request.method == "POST":
                    origins.require_own_site(request)
                    receive = await self._with_body(call, request, held)
                await self._app(scope, receive, answer)
        except ClientDisconnect:
            return
        except NodemendError as error:
            if call:
                self._audit(call, scope, error)
            if started:  # the connection is cut, so that half of an export does not pass for the whole
                log.warning("broke off an answer", why=str(error))
            else:
                await response_for(error)(scope, receive, answer)

    def _call(self, request: Request) -> Call:
        if (services := self._services()) is None:
            raise UnavailableError("the API has not reached the API server and Redis yet; its log says why")
        route = shorten(printable(f"{request.method} {request.scope['path']}"), 300)
        token = reviews.bearer(request.headers.get("Authorization", ""))
        call = request.state.call = Call(services, route, token, origins.is_local(request))
        return call

    @asynccontextmanager
    async def _admitted(self, call: Call, request: Request) -> AsyncIterator[None]:
        """Bad tokens from behind a proxy must not shut out those who have signed in through it."""
        address, known = request.client.host if request.client else "", reviews.fingerprint(call.token or "")
        if known not in self._good_tokens and not self._limiter.test(_BAD_TOKENS, "bad", address):
            raise RateLimitedError(
                "too many bad tokens have come from this address", self._wait(_BAD_TOKENS, "bad", address)
            )
        try:
            name = (await call.authenticate()).name
        except UnauthenticatedError:
            self._good_tokens.pop(known, None)
            self._limiter.hit(_BAD_TOKENS, "bad", address)
            raise
        self._good_tokens[known] = None
        per_second = call.services.settings.api.requests_per_second
        if not self._limiter.hit(rate := RateLimitItemPerSecond(per_second * _WINDOW_SECONDS, _WINDOW_SECONDS), name):
            raise RateLimitedError(f"a caller may make {per_second} requests a second", self._wait(rate, name))
        if self._at_once[name] >= _AT_ONCE_A_USER:
            raise RateLimitedError(f"a caller may have {_AT_ONCE_A_USER} requests open at once")
        self._at_once[name] += 1
        try:
            yield
        finally:
            self._at_once -= Counter([name])

    def _wait(self, limit: RateLimitItem, *keys: str) -> int:
        return max(math.ceil(self._limiter.get_window_stats(limit, *keys).reset_time - time.time()), 1)

    async def _with_body(self, call: Call, request: Request, held: AsyncExitStack) -> Receive:
        """Reads it within the limits, and returns the means for the route to read it again."""
        length, body, is_large = request.headers.get("Content-Length", ""), bytearray(), False
        documents.require_size(int(length) if length.isdecimal() else 0)
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for piece in request.stream():
                    body += piece
                    documents.require_size(len(body))
                    if len(body) > _SMALL_BYTES and not is_large:
                        await held.enter_async_context(self._turns.setdefault(call.name, asyncio.Lock()))
                        await held.enter_async_context(self._arriving)
                        is_large = True
                if is_large:
                    await held.enter_async_context(self._served)
        except TimeoutError:
            raise UnavailableError(f"the body has not been read within {_BODY_SECONDS}s; nothing was done") from None
        data = bytes(body)
        try:
            call.documents = (
                await run_in_threadpool(documents.parse_json, data) if is_large else documents.parse_json(data)
            )
        except TooLargeError:
            raise
        except InvalidInputError as error:
            raise MalformedError(f"body: {error}") from None
        MutableHeaders(scope=request.scope)["Content-Type"] = "application/json"  # whatever curl has put there
        unread = [{"type": "http.request", "body": data}]

        async def again() -> Message:
            return unread.pop() if unread else await request.receive()

        return again

    def _audit(self, call: Call, scope: Scope, error: NodemendError) -> None:
        """A caller who is refused without end must not fill the database."""
        changes = scope["method"] == "POST" and scope["path"] not in _POSTS_THAT_READ
        if not kind_of(error).answer or not (changes or isinstance(error, ForbiddenError)):
            return
        if call.token is None and call.route == _WHO_AM_I:  # so the console asks whether a proxy signs its user in
            return
        records, limit = call.refusal(error), _REFUSALS_A_USER if call.user else _REFUSALS_WITHOUT_ONE
        if self._limiter.hit(limit, "refusals", call.name):
            call.services.auditor.add(records)
        elif self._limiter.hit(_ONCE_A_MINUTE, "left out", call.name):
            detail = f"further refusals are left out for up to a minute, after {limit.amount} in this one"
            call.services.auditor.add([call.record(call.route, kind_of(error).answer, detail)])
