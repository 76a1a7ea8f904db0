"""A platform's service, written from docs/reference/providers/webhook.md alone, with a network's faults."""

import base64
import hashlib
import hmac
import json
import ssl
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, in all").decode()
POWER_AFTER = {"restart": "on", "power_off": "off", "power_on": "on", "terminate": "gone"}


class WebhookService:
    """`on_effect(node, effect)` does what the machine would. `canned` is an answer for all: status, headers, body."""

    def __init__(self, *nodes, certificate=None):
        self.machines = {node: {"power": "on"} for node in nodes}
        self.secret, self.requests, self.effects, self.refused = SECRET, [], [], 0
        self.fault = self.canned = None
        self.on_effect = lambda node, effect: None
        self._accepted, self._closed = set(), threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.service = self
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.with_suffix(".crt"), certificate.with_suffix(".key"))
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._server.server_port}/nodemend"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._closed.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, request, body):
        """None drops the connection."""
        self.requests.append((request.path, request.headers, body))
        if self.fault == "hang":
            self._closed.wait()
            return None
        if self.canned:
            return self.canned
        if not self._is_signed(request.headers, body):
            self.refused += 1
            return 401, {}, f"bad signature {request.headers['webhook-signature']}".encode()
        if request.command == "GET":
            machine = self.machines.get(request.path.rpartition("/")[2])
            return (200, {}, json.dumps(machine).encode()) if machine else (404, {}, b"no such node")
        answer = self._act(request.headers["webhook-id"], json.loads(body))
        return None if self.fault == "lose" else answer

    def _is_signed(self, headers, body):
        key = self.secret.encode()
        if self.secret.startswith("whsec_"):
            key = base64.b64decode(self.secret.removeprefix("whsec_"))
        signed = b".".join([headers["webhook-id"].encode(), headers["webhook-timestamp"].encode(), body])
        expected = "v1," + base64.b64encode(hmac.new(key, signed, hashlib.sha256).digest()).decode()
        fresh = abs(time.time() - int(headers["webhook-timestamp"])) <= 300
        return fresh and hmac.compare_digest(expected, headers["webhook-signature"])

    def _act(self, key, message):
        node, effect = message["data"]["node"], message["type"].removeprefix("machine.")
        if effect not in POWER_AFTER:
            return 400, {}, b"unknown type"
        if node not in self.machines:
            return 404, {}, b"no such node"
        if key in self._accepted:
            return 200, {}, b""
        self._accepted.add(key)
        self.effects.append((node, effect))
        self.machines[node]["power"] = POWER_AFTER[effect]
        self.on_effect(node, effect)
        return 202, {}, b""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        answer = self.server.service.answer(self, self.rfile.read(int(self.headers.get("Content-Length", 0))))
        if answer is None:
            return
        status, headers, body = answer
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass
