"""The sandbox's machines behind simulated BMCs."""

import uuid
from contextlib import suppress
from typing import Any

from nodemend._kube.api import NotFoundError
from nodemend._sandbox.bmc import Bmcs
from nodemend._sandbox.objects import Json
from nodemend._sandbox.sandbox import Sandbox


class Rack:
    """`delays` are those of Bmcs. `provider` is the entry for `providers` that reaches them."""

    def __init__(self, sandbox: Sandbox, kind: type[Bmcs] = Bmcs, **delays: Any) -> None:
        self._sandbox = sandbox
        self.bmcs = kind(on_on=self._boot, on_restart=self._boot, **delays)
        self.password_file = sandbox.folder / f"bmc-password-{uuid.uuid4().hex[:8]}"
        self.password_file.write_text(self.bmcs.password)
        self.provider: Json = {
            "type": "redfish",
            "address": self.bmcs.address,
            "username": self.bmcs.username,
            "password_file": str(self.password_file),
        }

    def _boot(self, node: str) -> None:
        with suppress(NotFoundError):
            self._sandbox.machines.reboot(node)
