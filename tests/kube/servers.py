"""Certificates, and loopback servers that say who reached them."""

import json
import os
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def make_pki(openssl, folder):
    """No certificate has key identifiers or keyUsage. `namesake` has the root's name, and another key."""

    def issue(name, issuer, *extensions, subject=None, key="ec -pkeyopt ec_paramgen_curve:P-256"):
        request = f"req -config {os.devnull} -x509 -newkey {key} -nodes -subj /CN={subject or name}"
        request += f" -keyout {name}.key -out {name}.crt"
        if issuer:
            request += f" -CA {issuer}.crt -CAkey {issuer}.key"
        for extension in (*extensions, "subjectKeyIdentifier=none", "authorityKeyIdentifier=none"):
            request += f" -addext {extension}"
        subprocess.run([openssl, *request.split()], cwd=folder, check=True, capture_output=True)

    authority, names = "basicConstraints=CA:TRUE", "subjectAltName=IP:127.0.0.1,DNS:api.example"
    issue("root", None, authority)
    issue("unrelated", None, authority)
    issue("namesake", None, authority, subject="root")
    issue("intermediate", "root", authority)
    issue("short", None, authority, key="rsa:1024")
    issue("server", "intermediate", names)
    issue("under-short", "short", names)
    issue("by-sha1", "root", names, key="ec -pkeyopt ec_paramgen_curve:P-256 -sha1")
    issue("self-signed", None, names)
    issue("under-no-ca", "self-signed", names)
    issue("for-clients", "root", names, "extendedKeyUsage=clientAuth")
    issue("nameless", "root", "extendedKeyUsage=serverAuth", subject="api.example")
    for name in ("client", "other-client"):
        issue(name, "root", "extendedKeyUsage=clientAuth")
    (folder / "server.crt").write_text((folder / "server.crt").read_text() + (folder / "intermediate.crt").read_text())


@contextmanager
def serving(server, pki=None, certificate="server"):
    """With TLS if `pki` is given."""
    scheme = "http"
    if pki:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_ciphers("DEFAULT:@SECLEVEL=0")  # it is for the client to refuse a weak certificate
        context.load_cert_chain(pki / f"{certificate}.crt", pki / f"{certificate}.key")
        context.load_verify_locations(pki / "root.crt")
        context.verify_mode = ssl.CERT_OPTIONAL
        scheme, server.socket = "https", context.wrap_socket(server.socket, server_side=True)
    server.url, server.daemon_threads = f"{scheme}://127.0.0.1:{server.server_address[1]}", True
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class JsonHandler(BaseHTTPRequestHandler):
    def answer(self, body, status=200):
        data = json.dumps(body).encode()
        head = b"HTTP/1.0 %d OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n" % (status, len(data))
        self.wfile.write(head + data)


class _Echo(JsonHandler):
    """The answer is a version, since `kubectl get --raw` would drop the server's path."""

    def do_GET(self):
        seen = {"url": self.server.url + self.path.partition("?")[0]}
        if isinstance(self.connection, ssl.SSLSocket) and (certificate := self.connection.getpeercert()):
            seen["certificate"] = certificate["subject"][0][0][1]
        for name in self.headers:
            if name.lower().startswith(("authorization", "impersonate-")):
                seen[name.lower()] = self.headers.get_all(name)
        self.answer({"major": "1", "minor": "34", "gitVersion": "v1.34.0", "gitCommit": json.dumps(seen)})


def echo_server(pki=None, certificate="server"):
    return serving(ThreadingHTTPServer(("127.0.0.1", 0), _Echo), pki, certificate)


class _Proxy(socketserver.BaseRequestHandler):
    """Speaks CONNECT and SOCKS5. It leads to its one upstream port whatever is asked for, and notes what was."""

    def handle(self):
        self.reader = self.request.makefile("rb", buffering=0)
        if self.reader.read(1) == b"\5":
            self._socks()
        else:
            self._connect()
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            other = {self.request: upstream, upstream: self.request}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)

    def _connect(self):
        target, login = self.reader.readline().split()[1], b""
        while line := self.reader.readline().strip():
            if line.lower().startswith(b"proxy-authorization"):
                login = line.split()[-1]
        self.server.asked.append((target, login))
        self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")

    def _socks(self):
        login = b""
        if 2 in self._counted():
            self.request.sendall(b"\5\2")
            self.reader.read(1)
            login = self._counted() + b":" + self._counted()
            self.request.sendall(b"\1\0")
        else:
            self.request.sendall(b"\5\0")
        assert self.reader.read(4) == b"\5\1\0\3", "the proxy is to look the name up"
        self.server.asked.append((b"%s:%d" % (self._counted(), int.from_bytes(self.reader.read(2))), login))
        self.request.sendall(b"\5\0\0\1" + bytes(6))

    def _counted(self):
        return self.reader.read(self.reader.read(1)[0])


def proxy_server(upstream, pki=None):
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Proxy)
    server.upstream, server.asked = int(upstream.rpartition(":")[2]), []
    return serving(server, pki)
