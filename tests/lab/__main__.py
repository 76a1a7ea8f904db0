"""`python -m tests.lab [pytest's arguments]` installs what the lab needs, and runs pytest inside it.

pytest gets network, mount and PID namespaces of its own. The network has no route out. The kernel ends every process
and mount in them when pytest ends or this process does, however that happens. Only cgroups and files outlast that,
and the sweeper removes them.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from nodemend._errors import UnavailableError
from tests.harness.paths import ROOT
from tests.lab import host, packages

# With the unpacked packages laid over /usr, each of their programs and libraries is where it would be installed.
_ENTER = """
mount -t overlay -o "ro,lowerdir=$1/usr:/usr" packages /usr
shift
ip link set lo up
exec tini-static -- "$@"
"""


def main(arguments):
    if obstacle := host.obstacle():
        sys.exit(f"The lab cannot run here: {obstacle}")
    try:
        debian = packages.install()
    except UnavailableError as error:
        sys.exit(f"The lab cannot run here: {error}")

    # Cgroups are named after the folder. A lab inside a lab extends the outer name, so that either sweeper finds them.
    outer = Path(os.environ.get(host.FOLDER, "nodemend-lab"))
    folder = tempfile.mkdtemp(prefix=f"{outer.name}-")
    sweep = [sys.executable, "-m", "tests.lab.sweeper", folder]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {host.FOLDER: folder, "TMPDIR": folder, "PATH": f"{os.environ['PATH']}:/usr/sbin"}
    command = ["setpriv", "--pdeathsig", "KILL", *host.UNSHARE, "sh", "-euc", _ENTER, "sh", debian]
    command += [sys.executable, "-m", "pytest", *arguments]
    with subprocess.Popen(sweep, cwd=ROOT, stdin=subprocess.PIPE, start_new_session=True) as sweeper:
        signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C reaches pytest too, which then ends in order
        return subprocess.call(command, env=env, pass_fds=[sweeper.stdin.fileno()])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or [str(ROOT / "tests/lab")]))
