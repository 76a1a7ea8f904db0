"""Serves the console's files, which `make console-build` makes of `console/`. They hold no data, and need no token."""

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self' data:",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Console:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        files = StaticFiles(packages=[("nodemend.workers.api", "static")], html=True)
        self._files = Starlette(routes=[Mount("/", files)])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "http" and (scope["path"] == "/" or scope["path"].startswith("/assets/")):
            await self._files(scope, receive, with_headers)
        else:
            await self._app(scope, receive, send)
