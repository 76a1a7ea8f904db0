"""Flower, always read-only: Celery refuses a revoked task id for hours, and a stage reuses its id."""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import Any

import structlog
from flower.app import Flower
from flower.urls import settings as web_settings
from tornado.options import options
from tornado.web import RequestHandler

from nodemend._errors import UnavailableError
from nodemend.config.listeners import require_password
from nodemend.config.settings import Settings
from nodemend.tasks.app import app, use_redis

log = structlog.get_logger()


def address(settings: Settings) -> str:
    host = settings.flower.host
    return f"http://{f'[{host}]' if ':' in host else host}:{settings.flower.port}"


def run(settings: Settings, redis_url: str) -> None:
    require_password(settings.flower)
    use_redis(redis_url)
    logging.getLogger("flower.inspector").setLevel(logging.ERROR)  # it warns of each worker that has yet to start
    secret = settings.flower.basic_auth
    options.address, options.port = settings.flower.host, settings.flower.port
    options.basic_auth = [secret.get_secret_value()] if secret else []
    options.read_only = True
    options.enable_events = False  # our workers always send them
    options.tasks_columns = "name,args,state,result,received,worker"
    options.format_task = _with_reason
    if not secret:
        os.environ["FLOWER_UNAUTHENTICATED_API"] = "true"  # it shows no more than the pages do
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    flower = Flower(capp=app, options=options, **web_settings)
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
