import signal
import threading
from contextlib import suppress
from os import kill

from tests.harness.forks import Process


class Supervised:
    """Started again whenever it is killed, as a kubelet would. An exit of its own is noted as a crash."""

    def __init__(self, arguments, env, log):
        self.crashes, self._arguments = [], (arguments, env, log, log)
        self._lock, self._over = threading.Lock(), False
        self._start()
        self._thread = threading.Thread(target=self._supervise, daemon=True)
        self._thread.start()

    def signal(self, number):
        with self._lock, suppress(ProcessLookupError):
            if not self._ended.is_set():
                kill(self._process.pid, number)

    def kill(self):
        self.signal(signal.SIGKILL)

    def stop(self):
        with self._lock:
            self._over = True
        self.kill()
        self._thread.join()

    def _start(self):
        self._ended = threading.Event()
        self._process = Process(*self._arguments)

    def _supervise(self):
        while True:
            exit_code = self._process.wait()
            with self._lock:
                self._ended.set()
                if exit_code not in (-signal.SIGKILL, -signal.SIGTERM, 0):
                    self.crashes.append(exit_code)
                if self._over:
                    return
                self._start()
