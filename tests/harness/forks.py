"""nodemend's commands, started in milliseconds: forked from a process that has done the slow imports.

They run the real entry point. A test of start-up itself, or one that needs another `PYTHONPATH`, uses a subprocess.
"""

import multiprocessing.connection
import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from nodemend._programs.child import Child
from tests.harness.paths import SITE

_CONTEXT = multiprocessing.get_context("forkserver")
# Not the CLI's own modules: they read the terminal's size from the environment as they load.
_CONTEXT.set_forkserver_preload(
    [
        *("nodemend.workers.worker", "nodemend.workers.controller.process", "nodemend.workers.doctor"),
        *("nodemend.config.loading", "celery.apps.worker", "celery.concurrency.thread", "kombu.transport.redis"),
        *("nodemend.workers.api.process", "nodemend._client.remote", "sqlalchemy.dialects.sqlite"),
        *("typer", "rich.live", "rich.table", "pytest", __name__),
    ]
)
# A start polls every child. Of two threads that poll one, the second finds its pipe empty and takes 255 for its status.
_POLLING = threading.Lock()


def _die_with_the_test():
    multiprocessing.parent_process().join()
    os.kill(os.getpid(), signal.SIGKILL)


def _main(arguments, env, stdin, stdout, stderr):
    os.setsid()
    threading.Thread(target=_die_with_the_test, daemon=True).start()
    os.environ.clear()
    os.environ.update(env)
    os.dup2(os.open(stdin, os.O_RDONLY), 0)
    for stream, path in ((1, stdout), (2, stderr)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)
    sys.stdin, sys.argv = os.fdopen(0, closefd=False), ["nodemend", *arguments]
    sys.path.append(str(SITE))
    from nodemend._cli.main import main

    main()


class Process:
    """With the methods of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, env, stdout, stderr, stdin=os.devnull):
        given = (list(map(str, arguments)), dict(env), stdin, stdout, stderr)
        self._process = _CONTEXT.Process(target=_main, args=given, daemon=True)
        with _POLLING:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _POLLING:
            return self._process.exitcode

    def wait(self, timeout=None):
        multiprocessing.connection.wait([self._process.sentinel], timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("nodemend", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


class Forked(Child):
    """Its command is nodemend's arguments."""

    def start(self):
        self.process = Process(self._command, self._env, self.log, self.log)


def run(arguments, env, stdin=""):
    """As `subprocess.run`, with the output captured as text."""
    with tempfile.TemporaryDirectory() as folder:
        given, out, err = (Path(folder, name) for name in ("in", "out", "err"))
        given.write_text(stdin)
        process = Process(arguments, env, out, err, given)
        try:
            return subprocess.CompletedProcess(arguments, process.wait(), out.read_text(), err.read_text())
        finally:
            process.kill()
