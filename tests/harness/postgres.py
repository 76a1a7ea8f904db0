"""A real PostgreSQL from conda-forge, on loopback."""

import os
import secrets
import signal
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psycopg

from nodemend._programs import installer
from nodemend._programs.child import Child, free_port

PACKAGES = ("postgresql=17.10",)
PASSWORD = "pg-secret-8c1f"
# It refuses to run as root, and another user could not reach root's cache. In a user namespace it is not root.
_AS_A_USER = ["unshare", "--user", "--map-user=1000", "--map-group=1000"] if os.getuid() == 0 else []


class Postgres:
    def __init__(self, stack: ExitStack) -> None:
        programs, self.port = installer.install(PACKAGES), free_port()
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nodemend-pg-")))
        (folder / "password").write_text(PASSWORD)
        login = ["--username=nodemend", f"--pwfile={folder / 'password'}", "--auth=scram-sha-256"]
        initdb = [str(programs / "initdb"), f"--pgdata={folder / 'data'}", *login, "--no-sync", "--encoding=UTF8"]
        subprocess.run([*_AS_A_USER, *initdb, "--locale=C"], check=True, capture_output=True)
        command = [*_AS_A_USER, str(programs / "postgres"), "-D", str(folder / "data"), "-p", str(self.port)]
        command += ["-c", "listen_addresses=127.0.0.1", "-c", "unix_socket_directories=", "-c", "fsync=off"]
        self._child = Child("postgres", command, log=folder / "log")
        stack.callback(self.stop)
        self._await_ready()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://nodemend:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self) -> str:
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {(name := f'history_{secrets.token_hex(4)}')}".encode())
        return self.url(name)

    def stop(self) -> None:
        """Without waiting for its clients."""
        self._child.process.send_signal(signal.SIGINT)
        self._child.process.wait()

    def start(self) -> None:
        self._child.start()
        self._await_ready()

    def _await_ready(self) -> None:
        def answers() -> bool:
            with psycopg.connect(self.url()):
                return True

        self._child.wait_until(answers)
