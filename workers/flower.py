"""Flower, always read-only: Celery refuses a revoked task id for hours, and a stage reuses its id."""

import logging
import os
import signal
import sys
import time
from pathlib import Path
from typing import Any

import structlog
from celery.events import EventReceiver
from flower.app import Flower
from flower.events import Events
from flower.urls import settings as web_settings
from tornado.ioloop import IOLoop
from tornado.options import options
from tornado.web import RequestHandler

from nodemend._errors import UnavailableError
from nodemend.config.listeners import require_password
from nodemend.config.settings import Settings
from nodemend.config.urls import host_and_port
from nodemend.tasks.app import app, broker_url, use_redis
from nodemend.workers import startup

log = structlog.get_logger()

_RETRY_SECONDS = 1
_SILENCE_SECONDS = 6  # each worker sends an event every two


def address(settings: Settings) -> str:
    return f"http://{host_and_port(settings.flower.host, settings.flower.port)}"


def run(settings: Settings, redis_url: str) -> None:
    require_password(settings.flower)
    use_redis(redis_url)
    startup.follow_primary(redis_url)
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)  # it warns of each worker that has yet to start
    secret = settings.flower.basic_auth
    options.address, options.port = settings.flower.host, settings.flower.port
    options.basic_auth = [secret.get_secret_value()] if secret else []
    options.read_only = True
    options.tasks_columns = "name,args,state,result,received,worker"
    options.format_task = _with_reason
    if not secret:
        os.environ["FLOWER_UNAUTHENTICATED_API"] = "true"  # it shows no more than the pages do
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    limits = {"max_workers_in_memory": options.max_workers, "max_tasks_in_memory": options.max_tasks}
    events = _Events(app, IOLoop.current(), enable_events=False, **limits)  # our workers always send them
    flower = _Flower(capp=app, options=options, events=events, **web_settings)
    flower.redis_url = redis_url
    flower.add_handlers(".*", [(r"/static/css/flower\.css", _Stylesheet)])
    try:
        flower.start_http_server()
    except OSError as error:
        where = address(settings)
        raise UnavailableError(f"Flower cannot listen at {where} ({error.strerror}); set flower.port") from None
    log.info(f"Flower is at {address(settings)}/tasks")
    try:
        flower.start()
    finally:
        flower.stop()


class _Flower(Flower):  # type: ignore[misc]
    redis_url: str

    @property
    def broker_uri_with_password(self) -> str:
        """The broker page connects by itself, so it has to be told where the primary is now."""
        return broker_url(self.redis_url)


class _Events(Events):  # type: ignore[misc]
    def run(self) -> None:
        """Flower's own loop doubles its wait without limit, and so stays away for as long again as Redis did."""
        said = ""
        while True:
            try:
                with app.connection() as broker:
                    receiver: Any = EventReceiver(broker, handlers={"*": self.on_event}, app=app)
                    receiver.connect_max_retries = 0
                    for _ in receiver.itercapture(timeout=_SILENCE_SECONDS):
                        said = ""
            except TimeoutError:  # no worker runs, or the subscription is dead
                continue
            except Exception as error:  # also whatever an event that cannot be read raises
                if str(error) != said:
                    said = str(error)
                    log.warning("cannot receive task events; trying again", error=said)
                time.sleep(_RETRY_SECONDS)


class _Stylesheet(RequestHandler):
    """Flower's own, which cuts a result off before the pod and the cause, with a rule that wraps it."""

    def get(self) -> None:
        self.set_header("Content-Type", "text/css")
        self.write(Path(web_settings["static_path"], "css/flower.css").read_bytes())
        self.write("#tasks-table td.overflow-auto { white-space: normal !important; max-width: 36rem; }")


def _with_reason(task: Any) -> Any:
    """One column for what a stage did, why it waits or why it failed. Flower passes a copy."""
    task.result = task.result if task.state == "SUCCESS" else task.exception
    return task
