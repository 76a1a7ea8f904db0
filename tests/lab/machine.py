"""A machine: a kubelet and containerd, with namespaces, cgroups and a disk of their own."""

import subprocess
import threading
import uuid
from pathlib import Path

import psutil

from tests.harness.waiting import until
from tests.lab import cgroups, disk, host, network

SHARED = "/mnt/shared"  # where each machine has the folder that all of them can write
_UNSHARE = [*host.UNSHARE, "--uts", "--ipc"]
# It waits to be put in its cgroups and plugged in. A cgroup namespace has its root where its first process is.
_START = ["sh", "-c", 'read -r _ && exec unshare --cgroup bash "$0"', Path(__file__).with_name("boot.sh")]


class Machine:
    """`boots` has the ID of each boot. While `hung`, it ignores a graceful restart, but off and on still work."""

    def __init__(self, name, number, folder, *, programs, images, kubeconfig, proxy_kubeconfig=None, lease=8):
        self.name, self.number, self.uuid = name, number, str(uuid.uuid4())
        self.disk, self.boots, self.hung = folder / name, [], False
        self._cgroup = f"{host.folder().name}-{name}"
        self._lock, self._process = threading.RLock(), None
        self._env = {
            "PATH": "/opt/kubernetes/bin:/usr/bin:/usr/sbin",
            "NAME": name,
            "ADDRESS": network.machine_address(number),
            "SYSTEM_UUID": self.uuid,
            "PROGRAMS": programs.parent,
            "IMAGES": images,
            "SHARED": folder / "shared",
            "HIERARCHIES": " ".join(cgroups.own()),
        }
        (folder / "shared").mkdir(exist_ok=True)
        disk.write(self.disk, name, number, kubeconfig, proxy_kubeconfig, lease)

    @property
    def is_on(self):
        with self._lock:
            return self._process is not None

    @property
    def root(self):
        """Its files as it sees them, /run among them."""
        return Path(f"/proc/{self._init.pid}/root")

    def power_on(self):
        with self._lock:
            if self.is_on:
                return
            self.boots.append(str(uuid.uuid4()))
            with (self.disk / "var/log/boot.log").open("ab") as log:
                self._process = subprocess.Popen(
                    [*_UNSHARE, *_START],
                    cwd=self.disk,
                    env=self._env | {"BOOT_ID": self.boots[-1]},
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            [self._init] = until(psutil.Process(self._process.pid).children, self.logs)
            cgroups.create(self._cgroup, self._init.pid)
            network.plug_in(self.number, self._init.pid)
            with self._process.stdin as go:
                go.write(b"\n")

    def power_off(self):
        """The cable goes first, so that no peer is told. With PID 1 the kernel kills everything else."""
        with self._lock:
            if not self.is_on:
                return
            if self._process.poll() is None:
                network.unplug(self.number)
                self._init.kill()
            self._process.wait()
            self._process = None
            cgroups.remove(self._cgroup)

    def cut_off(self):
        """From the network, until its next boot. It runs on, and still has the shared folder."""
        network.cut_off(self.number)

    def reset(self):
        with self._lock:
            self.power_off()
            self.power_on()

    def restart(self):
        """A graceful one, which is the operating system's to carry out."""
        if not self.hung:
            self.reset()

    def logs(self, lines=15):
        """The end of each of its logs."""
        ends = []
        for log in sorted(self.disk.glob("var/log/*.log")):
            ends += [f"--- {self.name}: {log.name}", *log.read_text(errors="replace").splitlines()[-lines:]]
        return "\n".join(ends)
