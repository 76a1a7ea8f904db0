"""However a run ends, nothing of it stays. Where the lab cannot run, it says why."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.harness.paths import ROOT
from tests.harness.waiting import until
from tests.lab import cgroups, host

LAB = [sys.executable, "-m", "tests.lab"]


def fail_the_test(launcher):
    print("fail", file=launcher.stdin, flush=True)


def press_ctrl_c(launcher):
    os.killpg(launcher.pid, signal.SIGINT)


def kill_pytest(launcher):
    started = psutil.Process(launcher.pid).children(recursive=True)
    [found] = [process for process in started if process.cmdline()[1:3] == ["-m", "pytest"]]
    found.kill()


def kill_the_launcher(launcher):
    launcher.kill()


@pytest.mark.parametrize(
    ("end", "exit_code"),
    [(fail_the_test, 1), (press_ctrl_c, 2), (kill_pytest, 128 + signal.SIGKILL), (kill_the_launcher, -signal.SIGKILL)],
)
def test_no_process_mount_cgroup_or_file_is_left(end, exit_code):
    mounts, pids = Path("/proc/self/mounts").read_text(), set(psutil.pids())
    command = [*LAB, "-s", "tests/lab/inner_run.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as launcher:
        folder = next(Path(line.split()[-1]) for line in launcher.stdout if line.startswith("running in "))

        def remains():
            processes = [one.info["name"] for one in psutil.process_iter(["name"]) if one.pid not in pids]
            return {*processes, *cgroups.find(f"{folder.name}-*"), *folder.parent.glob(folder.name)}

        assert remains() >= {"kubelet", "containerd", folder, cgroups.own()["pids"] / f"{folder.name}-n1"}
        end(launcher)
        assert launcher.wait(45) == exit_code

    until(lambda: not remains(), remains)
    assert Path("/proc/self/mounts").read_text() == mounts


@pytest.mark.parametrize(
    ("before", "said"),
    [
        (["unshare", "--user"], "it needs root"),
        (["env", "PATH=/nowhere"], "cannot find apt-get"),
        (["setpriv", "--bounding-set", "-sys_admin"], "it may not make namespaces"),
        (["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"', "sh"], "cgroup v1"),
    ],
)
def test_where_it_cannot_run_it_says_why(before, said):
    done = subprocess.run([*before, *LAB, "--version"], cwd=ROOT, capture_output=True, text=True)

    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("The lab cannot run here: ")
    assert said in done.stderr


def test_plain_pytest_is_refused(monkeypatch):
    monkeypatch.delenv(host.FOLDER)

    with pytest.raises(RuntimeError, match="use `make lab`"):
        host.folder()
