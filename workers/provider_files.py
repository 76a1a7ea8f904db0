"""Tells of a provider's file that has turned bad, such as an inventory, before a run needs it."""

import threading
import time
from contextlib import suppress

import structlog
from redis import RedisError

from nodemend._store import set_aside
from nodemend._values import phrases
from nodemend.tasks.runtime import Runtime

log = structlog.get_logger()

_LOOK_SECONDS = 2


def watch(worker: Runtime) -> None:
    if worker.machines.providers:
        threading.Thread(target=_watch, args=(worker,), name="provider files", daemon=True).start()


def _watch(worker: Runtime) -> None:
    said: dict[str, str | None] = {}
    while True:
        for name in worker.machines.providers:
            problem, what = worker.machines.file_problem(name), phrases.PROVIDER + name
            with suppress(RedisError):
                if name not in said or problem != said[name]:
                    set_aside.forget(worker.redis, what)
                    if problem:
                        log.error(f"{what}: {problem}")
                    said[name] = problem
                if problem:
                    set_aside.note(worker.redis, what, problem)
        time.sleep(_LOOK_SECONDS)
