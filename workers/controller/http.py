"""The controller's HTTP server, on a thread of its own."""

import asyncio
import threading
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from nodemend._errors import UnavailableError
from nodemend.config.settings import Http
from nodemend.workers.controller.health import Health


def serve(settings: Http, health: Health) -> None:
    app = web.Application()
    app.add_routes([web.get("/healthz", _probe(health.not_alive)), web.get("/readyz", _probe(health.not_ready))])
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app, access_log=None)
    loop.run_until_complete(runner.setup())
    try:
        loop.run_until_complete(web.TCPSite(runner, settings.host, settings.port).start())
    except OSError as error:
        where = f"{settings.host}:{settings.port}"
        raise UnavailableError(f"cannot listen on {where} ({error.strerror}); set http.host or http.port") from None
    threading.Thread(target=loop.run_forever, name="http", daemon=True).start()


def _probe(problem: Callable[[], str | None]) -> Handler:
    async def answer(_: web.Request) -> web.Response:
        found = await asyncio.to_thread(problem)
        return web.Response(status=503 if found else 200, text=f"{found or 'ok'}\n")

    return answer
