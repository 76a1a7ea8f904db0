"""The API's process: listen, connect, and serve until stopped."""

import threading
from contextlib import ExitStack
from socket import IPPROTO_TCP, TCP_NODELAY, socket

import structlog
import uvicorn

from nodemend._errors import InvalidInputError
from nodemend.config.listeners import Api, require_tls
from nodemend.config.settings import Settings
from nodemend.config.urls import host_and_port
from nodemend.workers import signals, startup
from nodemend.workers.api import app
from nodemend.workers.api.services import Services
from nodemend.workers.sockets import bind_or_explain, raise_file_limit

log = structlog.get_logger()

_IDLE_SECONDS = 75  # longer than a load balancer keeps a connection
_GRACE_SECONDS = 3


def run(settings: Settings, context: str | None, *, sign_in_link: bool = False) -> None:
    require_tls(settings.api)
    if sign_in_link and not settings.api.is_local:
        raise InvalidInputError("--sign-in-link needs api.host on loopback, and no api.tls_proxy")
    stop, services = signals.stop_event(), None
    server = _server(settings.api, app.create(lambda: services))
    address = f"{'https' if settings.api.tls_cert else 'http'}://{host_and_port(settings.api.host, settings.api.port)}"
    with signals.stop_if_a_thread_crashes(stop), ExitStack() as stack:
        serving = threading.Thread(target=server.run, args=(_listen(settings.api),), name="server", daemon=True)
        serving.start()
        if connections := startup.connect(settings, context, stop):
            services = Services(settings, connections, stop)
            stack.callback(services.close)
            services.start(address)
            log.info(f"the API is at {address}")
            if sign_in_link:
                services.sign_in.offer(address)
            else:
                log.info(f"the console is at {address}/")
        stop.wait()
        server.should_exit = True
        serving.join(_GRACE_SECONDS + 1)
    if services and services.fatal:
        raise services.fatal


def _server(settings: Api, application: object) -> uvicorn.Server:
    """It has no access log, since a mistaken client may put a token into a URL."""
    config = uvicorn.Config(
        application,  # type: ignore[arg-type]
        access_log=False,
        log_config=None,
        proxy_headers=False,
        server_header=False,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
        timeout_graceful_shutdown=_GRACE_SECONDS,
        timeout_keep_alive=_IDLE_SECONDS,
        ws="none",
    )
    try:
        config.load()
    except OSError as error:
        raise InvalidInputError(f"api.tls_cert and api.tls_key are not a certificate and its key: {error}") from None
    return uvicorn.Server(config)


def _listen(settings: Api) -> list[socket]:
    raise_file_limit()
    sockets = bind_or_explain(settings.host, settings.port, "api")
    for one in sockets:
        one.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)  # or each body waits 40 ms for its headers to be acknowledged
    return sockets
