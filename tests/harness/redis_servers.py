"""Real Redis servers that fail over: replicas, Sentinels, and one address that leads to the primary."""

import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from nodemend._programs.child import Child, free_port

SERVICE = "nodemend"


class Server(Child):
    def __init__(self, programs: Path, folder: Path, lines: Sequence[str], *flags: str, **login: Any) -> None:
        self.port, config = free_port(), folder / "redis.conf"
        port = [f"tls-port {self.port}", "port 0"] if login.get("ssl") else [f"port {self.port}"]
        config.write_text("\n".join(["bind 127.0.0.1", *port, f"dir {folder}", *lines, ""]))
        super().__init__("redis", [programs / "redis-server", config, *flags], log=folder / "redis.log", grace=0)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        options: dict[str, Any] = {"decode_responses": True, "retry": Retry(NoBackoff(), 1)} | login
        self.client: Any = redis.Redis("127.0.0.1", self.port, **options)
        self.wait_until(self.client.ping)

    def follow(self, primary: "Server") -> None:
        self.client.replicaof("127.0.0.1", primary.port)

    def promote(self) -> None:
        self.client.replicaof("no", "one")


class Address:
    """Stands for a DNS name or a virtual IP: new connections go to `target`, and old ones stay where they are."""

    def __init__(self, target: Server) -> None:
        self.target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self.rewrite: Callable[[bytes], bytes] = lambda data: data
        self._links: list[socket.socket] = []
        self._silenced: set[socket.socket] = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self) -> None:
        """The connections that are open now pass nothing more on, and never end."""
        self._silenced |= set(self._links)

    def close(self) -> None:
        for end in (self._listener, *self._links):
            _shut(end)
            end.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                try:
                    far = socket.create_connection(("127.0.0.1", self.target.port))
                except OSError:
                    near.close()
                    continue
                self._links += near, far
                for source, sink in ((near, far), (far, near)):
                    source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._copy, args=(source, sink), daemon=True).start()

    def _copy(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while (data := source.recv(65536)) and source not in self._silenced:
                sink.sendall(self.rewrite(data))
        if source not in self._silenced:
            _shut(sink)


def _shut(end: socket.socket) -> None:
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


class Servers:
    """Starts them, and has `stack` end them."""

    def __init__(self, programs: Path, stack: ExitStack) -> None:
        self._programs, self._stack = programs, stack

    def redis(self, *lines: str, **login: Any) -> Server:
        return self._start(['save ""', "repl-diskless-sync-delay 0", *lines], **login)

    def pair(self) -> tuple[Server, Server]:
        primary, replica = self.redis(), self.redis()
        replica.follow(primary)
        replica.wait_until(lambda: replica.client.info("replication")["master_link_status"] == "up")
        return primary, replica

    def sentinel(self, primary: Server, *lines: str, quorum: int = 1, **login: Any) -> Server:
        watch = [
            f"sentinel monitor {SERVICE} 127.0.0.1 {primary.port} {quorum}",
            f"sentinel down-after-milliseconds {SERVICE} 2000",
            f"sentinel failover-timeout {SERVICE} 5000",
        ]
        return self._start([*watch, *lines], "--sentinel", **login)

    def sentinels(self, primary: Server) -> list[Server]:
        """Three, once each knows the others and the replica."""
        sentinels = [self.sentinel(primary, quorum=2) for _ in range(3)]
        for sentinel in sentinels:
            _await_peers(sentinel)
        return sentinels

    def address(self, target: Server) -> Address:
        address = Address(target)
        self._stack.callback(address.close)
        return address

    def certificate(self) -> tuple[Path, list[str]]:
        """A certificate for 127.0.0.1 that is its own CA, and the lines that have a server use it."""
        cert, key = (folder := self._folder()) / "cert.pem", folder / "key.pem"
        command: list[str | Path] = [self._programs / "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes"]
        command += ["-subj", "/CN=redis", "-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
        subprocess.run(command, check=True, capture_output=True)
        files = [f"tls-cert-file {cert}", f"tls-key-file {key}", f"tls-ca-cert-file {cert}"]
        return cert, [*files, "tls-auth-clients no", "tls-replication yes"]

    def _start(self, lines: Sequence[str], *flags: str, **login: Any) -> Server:
        return self._stack.enter_context(Server(self._programs, self._folder(), lines, *flags, **login))

    def _folder(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="nodemend-redis-")))


def _await_peers(sentinel: Server) -> None:
    client = sentinel.client
    sentinel.wait_until(lambda: client.sentinel_slaves(SERVICE)[0]["master-link-status"] == "ok")
    sentinel.wait_until(lambda: client.sentinel_master(SERVICE)["num-other-sentinels"] == 2)


def sentinel_url(sentinels: Sequence[Server]) -> str:
    return f"redis+sentinel://{','.join(f'127.0.0.1:{sentinel.port}' for sentinel in sentinels)}/{SERVICE}"
