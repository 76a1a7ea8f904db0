"""What the lab needs of the computer that it runs on."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.lab import cgroups

FOLDER = "LAB_FOLDER"  # the variable that names the running lab's folder
UNSHARE = ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
_PROGRAMS = ("apt-get", "dpkg-deb", "unshare", "setpriv")


def obstacle():
    """Why the lab cannot run here, if it cannot."""
    if sys.platform != "linux":
        return "it needs Linux."
    if os.geteuid() != 0:
        return "it needs root, to make namespaces and cgroups. Run it with sudo, on a computer that you can spare."
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        return f"it needs Debian's tools, and cannot find {', '.join(missing)}. Run it on Debian 12."
    tried = subprocess.run([*UNSHARE, "true"], capture_output=True, text=True)
    if tried.returncode:
        return f"it may not make namespaces ({tried.stderr.strip()}). Run it in a virtual machine, not in a container."
    if missing := cgroups.missing():
        return (
            f"it needs writable cgroup v1 controllers in {cgroups.MOUNTS}, and lacks {', '.join(missing)}. "
            "Boot with systemd.unified_cgroup_hierarchy=0."
        )
    return None


def folder():
    """Refuses outside the lab's namespaces, where a bridge or a kubelet would change the host."""
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    if FOLDER not in os.environ or any(route.split()[0] != "lab" for route in routes):
        raise RuntimeError("This runs only inside the lab: use `make lab`, or `python -m tests.lab TESTS`.")
    return Path(os.environ[FOLDER])
