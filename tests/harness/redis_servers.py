"""Real Redis servers that fail over: replicas, Sentinels, and one address that leads to the primary."""

import socket
import subprocess
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from nodemend._programs.child import Child, free_port
from tests.harness.waiting import until

SERVICE = "nodemend"


class Server(Child):
    def __init__(self, programs, folder, lines, *flags, **login):
        self.port, config = free_port(), folder / "redis.conf"
        port = [f"tls-port {self.port}", "port 0"] if login.get("ssl") else [f"port {self.port}"]
        config.write_text("\n".join(["bind 127.0.0.1", *port, f"dir {folder}", *lines, ""]))
        super().__init__("redis", [programs / "redis-server", config, *flags], log=folder / "redis.log", grace=0)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.client = redis.Redis("127.0.0.1", self.port, decode_responses=True, retry=Retry(NoBackoff(), 1), **login)
        self.wait_until(self.client.ping)

    def follow(self, primary):
        self.client.replicaof("127.0.0.1", primary.port)

    def await_sync(self):
        until(lambda: self.client.info("replication")["master_link_status"] == "up")

    def promote(self):
        self.client.replicaof("no", "one")


class Address:
    """Stands for a DNS name or a virtual IP: new connections go to `target`, and old ones stay where they are."""

    def __init__(self, target):
        self.target, self._listener = target, socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}/0"
        self._links, self._silenced = [], set()
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        """The connections that are open now pass nothing more on, and never end."""
        self._silenced |= set(self._links)

    def close(self):
        for end in (self._listener, *self._links):
            _shut(end)
            end.close()

    def _accept(self):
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

    def _copy(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(65536)) and source not in self._silenced:
                sink.sendall(data)
        if source not in self._silenced:
            _shut(sink)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


class Servers:
    """Starts them, and has `stack` end them."""

    def __init__(self, programs, stack):
        self._programs, self._stack = programs, stack

    def redis(self, *lines, **login):
        return self._start(['save ""', "repl-diskless-sync-delay 0", *lines], **login)

    def pair(self):
        primary, replica = self.redis(), self.redis()
        replica.follow(primary)
        replica.await_sync()
        return primary, replica

    def sentinel(self, primary, *lines, quorum=1, **login):
        watch = [
            f"sentinel monitor {SERVICE} 127.0.0.1 {primary.port} {quorum}",
            f"sentinel down-after-milliseconds {SERVICE} 2000",
            f"sentinel failover-timeout {SERVICE} 5000",
        ]
        return self._start([*watch, *lines], "--sentinel", **login)

    def sentinels(self, primary):
        """Three, once each knows the others and the replica."""
        sentinels = [self.sentinel(primary, quorum=2) for _ in range(3)]
        for sentinel in sentinels:
            await_replica(sentinel)
            until(lambda sentinel=sentinel: sentinel.client.sentinel_master(SERVICE)["num-other-sentinels"] == 2)
        return sentinels

    def address(self, target):
        address = Address(target)
        self._stack.callback(address.close)
        return address

    def certificate(self):
        """A certificate for 127.0.0.1 that is its own CA, and the lines that have a server use it."""
        cert, key = (folder := self._folder()) / "cert.pem", folder / "key.pem"
        command = [self._programs / "openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=redis"]
        command += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
        subprocess.run(command, check=True, capture_output=True)
        files = [f"tls-cert-file {cert}", f"tls-key-file {key}", f"tls-ca-cert-file {cert}"]
        return cert, [*files, "tls-auth-clients no", "tls-replication yes"]

    def _start(self, lines, *flags, **login):
        return self._stack.enter_context(Server(self._programs, self._folder(), lines, *flags, **login))

    def _folder(self):
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="nodemend-redis-")))


def await_replica(sentinel):
    """Until the Sentinel has heard enough of a replica to promote it."""
    until(lambda: any(r["master-link-status"] == "ok" for r in sentinel.client.sentinel_slaves(SERVICE)))


def sentinel_url(sentinels):
    return f"redis+sentinel://{','.join(f'127.0.0.1:{sentinel.port}' for sentinel in sentinels)}/{SERVICE}"
