"""A machine's cgroups, in version 1. They are below the caller's own, whose limits therefore still hold."""

import os
from contextlib import suppress
from pathlib import Path

from tests.harness.waiting import until

MOUNTS = Path("/sys/fs/cgroup")
_NEEDED = {"blkio", "cpu", "cpuacct", "cpuset", "devices", "freezer", "memory", "pids"}


def own():
    """This process's folder in each hierarchy, by the hierarchy's mount options, such as `cpu,cpuacct`."""
    folders = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers:
            folders[controllers] = MOUNTS / controllers.removeprefix("name=") / path.lstrip("/")
    return folders


def missing():
    usable = ",".join(controllers for controllers, folder in own().items() if os.access(folder, os.W_OK))
    return sorted(_NEEDED - set(usable.split(",")))


def create(name, pid):
    for controllers, parent in own().items():
        (parent / name).mkdir()
        if controllers == "cpuset":  # it starts without any, and then takes no process
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (parent / name / setting).write_text((parent / setting).read_text())
        (parent / name / "cgroup.procs").write_text(str(pid))


def find(pattern):
    return [folder for parent in own().values() for folder in parent.glob(pattern)]


def remove(pattern):
    """Returns once their processes have gone, since a cgroup is busy until then."""

    def removed():
        for top in find(pattern):
            for folder, _, _ in os.walk(top, topdown=False):
                with suppress(OSError):
                    Path(folder).rmdir()
        return not find(pattern)

    until(removed, lambda: f"cannot remove {find(pattern)}")
