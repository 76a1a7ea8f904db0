"""Stands where a BMC would, and counts the calls that reach it."""

import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness.checker import Call


class FarEnd:
    """`answer(node)` does what the machine would, and may return a status other than 200."""

    def __init__(self):
        self.calls, self.answer = [], lambda node: None
        far_end = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                _, node, run = self.path.split("/")
                far_end.calls.append(call := Call(node, run, time.time()))
                status = far_end.answer(node) or 200
                call.failed = status != 200
                with suppress(ConnectionError):  # the caller was killed
                    self.send_response(status)
                    self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.policy = {"provider": "far-end", "params": {"url": f"http://127.0.0.1:{self._server.server_port}"}}
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self):
        self.calls.clear()
        self.answer = lambda node: None

    def close(self):
        self._server.shutdown()
        self._server.server_close()
