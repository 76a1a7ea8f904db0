"""The wires to the machines: an HTTP server through which other processes work their power."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.lab import network


class Switches:
    """It listens on the bridge, so that a pod can reach it too."""

    def __init__(self, stack):
        self._actions = actions = {}

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                sent = self.rfile.read(int(self.headers["Content-Length"])).decode()
                reply = (actions[self.path](sent) or "").encode()
                self.send_response(200)
                self.send_header("Content-Length", str(len(reply)))
                self.end_headers()
                self.wfile.write(reply)

            def do_PUT(self):
                self.do_POST()

            def log_message(self, *_):
                pass

        self._server = stack.enter_context(ThreadingHTTPServer((network.ADDRESS, 0), Handler))
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        stack.callback(self._server.shutdown)

    def add(self, action):
        """Returns a URL. `action` gets the text that is sent there, and may return the reply."""
        path = f"/{len(self._actions)}"
        self._actions[path] = action
        return f"http://{network.ADDRESS}:{self._server.server_port}{path}"
