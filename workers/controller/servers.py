"""The controller's servers, each on threads of its own: probes, metrics and intake."""

import asyncio
import ssl
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from redis import RedisError

from nodemend._errors import InvalidInputError, UnavailableError
from nodemend._intake.documents import BODY_BYTES
from nodemend._intake.events import parse_batch
from nodemend.config.listeners import Http, require_token
from nodemend.config.settings import Settings
from nodemend.workers.controller.metrics import Metrics
from nodemend.workers.controller.probes import Probes
from nodemend.workers.intake.intake import Intake, RefusalError
from nodemend.workers.intake.routes import routes


def serve(settings: Settings, probes: Probes, intake: Intake, stack: ExitStack) -> None:
    require_token(settings.http, settings.grpc)
    app = web.Application(client_max_size=BODY_BYTES + 1)
    app.add_routes([web.get("/healthz", _probe(probes.not_alive)), web.get("/readyz", _probe(probes.not_ready))])
    app.add_routes([web.get("/metrics", _scrape(Metrics(probes))), *routes(intake, settings.alertmanager.node_labels)])
    _serve_http(app, settings.http)
    if settings.grpc.address:
        _serve_grpc(settings, settings.grpc.address, intake, stack)


def _serve_http(app: web.Application, settings: Http) -> None:
    tls = _tls(settings)
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app, access_log=None)
    loop.run_until_complete(runner.setup())
    try:
        loop.run_until_complete(web.TCPSite(runner, settings.host, settings.port, ssl_context=tls).start())
    except OSError as error:
        where = f"{settings.host}:{settings.port}"
        raise UnavailableError(f"cannot listen on {where} ({error.strerror}); set http.host or http.port") from None
    threading.Thread(target=loop.run_forever, name="http", daemon=True).start()


def _serve_grpc(settings: Settings, address: str, intake: Intake, stack: ExitStack) -> None:
    """On a Unix socket the file's permissions stand in for the token, which NVSentinel's monitors do not send."""
    from nodemend.workers.intake import rpc

    on_tcp, cert, key = settings.grpc.host is not None, settings.http.tls_cert, settings.http.tls_key

    def accept(events: list[dict[str, Any]], authorization: str) -> None:
        try:
            if on_tcp:
                intake.check(authorization)
            intake.take(lambda: parse_batch(events))
        except RefusalError as refusal:
            intake.count_refusal(refusal)
            raise

    server = rpc.serve(address, accept, (cert, key) if on_tcp and cert and key else None)
    stack.callback(lambda: server.stop(grace=2).wait())


def _tls(settings: Http) -> ssl.SSLContext | None:
    if settings.tls_cert is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(settings.tls_cert, settings.tls_key)
    except OSError as error:
        raise InvalidInputError(f"http.tls_cert and http.tls_key are not a certificate and its key: {error}") from None
    return context


def _probe(problem: Callable[[], str | None]) -> Handler:
    async def answer(_: web.Request) -> web.Response:
        found = await asyncio.to_thread(problem)
        return web.Response(status=503 if found else 200, text=f"{found or 'ok'}\n")

    return answer


def _scrape(metrics: Metrics) -> Handler:
    async def answer(_: web.Request) -> web.Response:
        try:
            return web.Response(
                body=await asyncio.to_thread(metrics.text), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
            )
        except RedisError:
            return web.Response(status=503, text="Redis is away\n")

    return answer
