"""The controller's servers, on one event loop in a thread of its own: probes, metrics and intake."""

import asyncio
import logging
import ssl
import threading
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from aiohttp import web
from aiohttp.http import HttpProcessingError
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from redis import RedisError

from nodemend._errors import InvalidInputError
from nodemend.config.listeners import Http, require_token
from nodemend.config.settings import Settings
from nodemend.workers.controller.metrics import Metrics
from nodemend.workers.controller.probes import Probes
from nodemend.workers.intake import listener
from nodemend.workers.intake.intake import Intake
from nodemend.workers.intake.routes import routes
from nodemend.workers.intake.threads import Threads
from nodemend.workers.intake.throttled_log import ThrottledLog
from nodemend.workers.sockets import bind_or_explain, raise_file_limit

_PROBE_SECONDS = 2
_IDLE_SECONDS = 620  # longer than Alertmanager, Prometheus and load balancers keep a connection, so that they close it

Job = Callable[[], Awaitable[None]]  # it runs for as long as the process


def serve(settings: Settings, probes: Probes, intake: Intake, stack: ExitStack) -> None:
    require_token(settings.http, settings.grpc)
    raise_file_limit()
    loop = asyncio.new_event_loop()
    jobs = [intake.reports.keep_writing, *loop.run_until_complete(_serve_http(settings, probes, intake))]
    if address := settings.grpc.address:
        from nodemend.workers.intake import grpc_intake

        if settings.grpc.host is None:
            stop, watch = loop.run_until_complete(grpc_intake.serve_unix(Path(address.removeprefix("unix://")), intake))
            jobs.append(watch)
        else:
            stop = loop.run_until_complete(grpc_intake.serve_tcp(address, settings.http, intake))
    ending = asyncio.Event()

    async def run() -> None:
        async with asyncio.TaskGroup() as group:  # so that a job's error ends the thread, and with it the process
            tasks = [group.create_task(_awaited(job)) for job in jobs]
            await ending.wait()
            for task in tasks:
                task.cancel()
        if address:
            await stop(2)

    thread = threading.Thread(target=loop.run_until_complete, args=(run(),), name="servers", daemon=True)
    thread.start()
    stack.callback(thread.join, 5)
    stack.callback(loop.call_soon_threadsafe, ending.set)


async def _awaited(job: Job) -> None:
    await job()


async def _serve_http(settings: Settings, probes: Probes, intake: Intake) -> list[Job]:
    connections = listener.Listener(_tls(settings.http))
    app = web.Application(middlewares=[connections.track])
    app.add_routes([web.get("/healthz", _probe(probes.not_alive)), web.get("/readyz", _probe(probes.not_ready))])
    app.add_routes([web.get("/metrics", _scrape(Metrics(probes, settings), intake))])
    app.add_routes(routes(intake, settings.alertmanager.node_labels))
    runner = web.AppRunner(
        app,
        access_log=None,
        logger=_server_logger(),
        keepalive_timeout=_IDLE_SECONDS,
        read_bufsize=16 << 10,
        auto_decompress=False,  # aiohttp would inflate every connection's body, even one without the token
    )
    await runner.setup()
    assert runner.server
    sockets = bind_or_explain(settings.http.host, settings.http.port, "http")
    return [partial(connections.accept, socket, runner.server) for socket in sockets]


def _server_logger() -> logging.Logger:
    """aiohttp logs a traceback for each malformed request, and quotes the request, which may hold the token."""
    logger, log = logging.getLogger("nodemend.http"), ThrottledLog()

    def is_our_error(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        if isinstance(error, HttpProcessingError | web.RequestPayloadError):
            log.warning("a request was not valid HTTP", error=type(error).__name__)
            return False
        return True

    logger.addFilter(is_our_error)
    return logger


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
    """Each probe has a thread of its own, so that none waits for another, or for intake."""
    thread = Threads("probe", 1, _PROBE_SECONDS)

    async def answer(_: web.Request) -> web.Response:
        try:
            found = await thread.call(problem)
        except TimeoutError:
            found = f"no answer within {_PROBE_SECONDS}s; Redis may be away"
        return web.Response(status=503 if found else 200, text=f"{found or 'ok'}\n")

    return answer


def _scrape(metrics: Metrics, intake: Intake) -> Handler:
    thread = Threads("metrics", 1, _PROBE_SECONDS)

    def text() -> bytes:
        intake.reports.write()
        return metrics.text()

    async def answer(_: web.Request) -> web.Response:
        try:
            return web.Response(body=await thread.call(text), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})
        except (RedisError, TimeoutError):
            return web.Response(status=503, text="Redis is away\n")

    return answer
