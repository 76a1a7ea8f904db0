"""The manual's own examples and commands."""

import os
import re
import subprocess
import textwrap

from nodemend._programs import installer
from tests.harness.paths import ROOT

OPT_OUTS, KARPENTER = "nodemend.io/opt-outs", "karpenter.sh/do-not-disrupt"


def blocks(page, language):
    found = re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", (ROOT / "docs" / page).read_text())
    return [textwrap.dedent(block) if language == "sh" else block for block in found]


def shell(cluster, script):
    sandbox = cluster.sandbox
    path = os.pathsep.join(map(str, [sandbox.programs, installer.install(["jq=1.8"]), os.defpath]))
    env = {"PATH": path, "HOME": sandbox.folder, "KUBECONFIG": sandbox.control_plane.kubeconfig("admin")}
    done = subprocess.run(["bash", "-eo", "pipefail", "-c", script], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def remove_newer_marks(cluster):
    return shell(cluster, blocks("how-to/roll-back.md", "sh")[1])
