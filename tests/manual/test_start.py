"""The start page, from `nodemend sandbox` on; and the report, which needs that sandbox's history."""

import os
import re
import sys
from contextlib import ExitStack

import pytest

from nodemend._programs import installer
from nodemend._programs.child import Child
from tests.manual.pages import DOCS
from tests.manual.terminal import Terminal


@pytest.mark.xdist_group("sandbox")
def test_the_start_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    terminal, log = Terminal(dict(os.environ), [installer.install(installer.CONTROL_PLANE)]), tmp_path / "sandbox.log"

    with ExitStack() as stack:

        def start_sandbox(command):
            arguments = [sys.executable, "-m", "nodemend", *terminal.arguments(command.line)]
            sandbox = stack.enter_context(Child("sandbox", arguments, env=terminal.env, log=log))
            sandbox.wait_until(lambda: "export NODEMEND_REDIS_URL" in log.read_text())
            for export in re.findall("export .*", log.read_text()):
                terminal.run(export)

        terminal.follow(DOCS / "start.md", instead={"pip install": lambda _: None, "nodemend sandbox": start_sandbox})
        terminal.varying[r"(?<= )\d[\d,.]*"] = "FIGURE"  # the simulated month ends now
        terminal.follow(DOCS / "how-to/report.md")

    assert "gpu-5 is parked" in log.read_text()
