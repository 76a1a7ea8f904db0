"""Starts and stops the whole sandbox."""

import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from nodemend._kube.api import Api
from nodemend._programs import installer
from nodemend._programs.child import Child, free_port
from nodemend._sandbox.control_plane import ControlPlane
from nodemend._sandbox.machines import Machines
from nodemend._sandbox.objects import Objects
from nodemend._store import connection


class Sandbox:
    machines_class = Machines

    def __init__(
        self, stack: ExitStack, flags: Mapping[str, list[str]] | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        """`flags` and `env` are ControlPlane's."""
        self.programs = installer.install(installer.CONTROL_PLANE)
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nodemend-")))
        port = free_port()
        self.redis_url = f"redis://127.0.0.1:{port}/0"
        command: list[str | Path] = [self.programs / "redis-server", "--bind", "127.0.0.1", "--port", str(port)]
        command += ["--save", "", "--dir", self.folder]
        self.redis = stack.enter_context(Child("redis", command, log=self.folder / "redis.log", grace=0))
        self.control_plane = ControlPlane(self.folder, self.programs, stack, flags or {}, env or {})
        self.redis.wait_until(connection.connect(self.redis_url).ping)
        self.objects = Objects(self.control_plane.api)
        self.machines = self.machines_class(Api.connect(kubeconfig=self.control_plane.kubeconfig("machines")))
        stack.callback(self.machines.stop)

    def environment(self, user: str = "nodemend") -> dict[str, str]:
        """For nodemend's processes: this cluster and this Redis, and none of the user's own settings."""
        inherited = {key: value for key, value in os.environ.items() if not key.upper().startswith("NODEMEND_")}
        ours = {"KUBECONFIG": str(self.control_plane.kubeconfig(user)), "NODEMEND_REDIS_URL": self.redis_url}
        ours["XDG_STATE_HOME"] = str(self.folder / "state")  # where the history goes
        return inherited | ours | {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}

    def nodemend(self, *arguments: str, user: str = "nodemend") -> Child:
        """Start one of nodemend's commands against this sandbox."""
        command = [sys.executable, "-m", "nodemend", *arguments]
        return Child(f"nodemend {arguments[0]}", command, env=self.environment(user), log=self.folder / "nodemend.log")
