"""Engine processes that start in milliseconds, forked from one that has done the imports. They run the real CLI."""

import multiprocessing
import os
import signal
import sys
import threading

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        "nodemend._cli.main",
        "nodemend.workers.worker",
        "nodemend.workers.controller.process",
        "celery.apps.worker",
        __name__,
    ]
)


def _main(arguments, env, log):
    from nodemend._cli.main import main

    os.environ.clear()
    os.environ.update(env)
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    for stream in (1, 2):
        os.dup2(output, stream)
    sys.argv = ["nodemend", *arguments]
    main()


class Supervised:
    """Started again whenever it is killed, as a kubelet would. An exit of its own is noted as a crash."""

    def __init__(self, arguments, env, log):
        self.crashes, self._arguments = [], (list(map(str, arguments)), env, log)
        self._lock, self._over = threading.Lock(), False
        self._start()
        self._thread = threading.Thread(target=self._supervise, daemon=True)
        self._thread.start()

    def signal(self, number):
        with self._lock:
            if not self._ended.is_set():
                try:
                    os.kill(self._process.pid, number)
                except ProcessLookupError:
                    return

    def kill(self):
        self.signal(signal.SIGKILL)

    def stop(self):
        with self._lock:
            self._over = True
        self.kill()
        self._thread.join()

    def _start(self):
        self._ended = threading.Event()
        self._process = _CONTEXT.Process(target=_main, args=self._arguments, daemon=True)
        self._process.start()

    def _supervise(self):
        while True:
            self._process.join()
            with self._lock:
                self._ended.set()
                if self._process.exitcode not in (-signal.SIGKILL, -signal.SIGTERM, 0):
                    self.crashes.append(self._process.exitcode)
                if self._over:
                    return
                self._start()
