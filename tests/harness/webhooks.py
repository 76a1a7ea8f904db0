"""An admission webhook on loopback that is slow about some objects, and lets all of them pass."""

import base64
import json
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


@contextmanager
def hanging_webhook(sandbox, resources, seconds, is_slow):
    """It answers nothing for the objects whose names `is_slow` picks, so the API server fails open after `seconds`.

    Yields the names that it has been asked about. Only nodemend's own writes go through it.
    """
    plane, asked, over = sandbox.control_plane, [], threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            request = review.pop("request")
            asked.append(request["name"])
            if is_slow(request["name"]):
                over.wait(seconds + 1)
            with suppress(OSError):
                self.send_response(200)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(review | {"response": {"uid": request["uid"], "allowed": True}}).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    server, tls = Server(("127.0.0.1", 0), Handler), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(plane.certificate, sandbox.folder / "tls.key")
    server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    client = {
        "url": f"https://127.0.0.1:{server.server_port}",
        "caBundle": base64.b64encode(plane.certificate.read_bytes()).decode(),
    }
    webhook = {
        "name": "slow.example.com",
        "clientConfig": client,
        "rules": [
            {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": resources}
        ],
        "matchConditions": [{"name": "ours", "expression": "request.userInfo.username == 'nodemend'"}],
        "failurePolicy": "Ignore",
        "timeoutSeconds": seconds,
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    sandbox.objects.create(_CONFIGURATIONS, {"metadata": {"name": "slow"}, "webhooks": [webhook]})
    try:
        yield asked
    finally:
        plane.api.request("DELETE", f"{_CONFIGURATIONS}/slow")
        over.set()
        server.shutdown()
        server.server_close()
