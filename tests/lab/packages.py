"""The lab's programs, in the user's cache. Debian's are unpacked and not installed, so no service starts."""

import hashlib
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from nodemend._errors import UnavailableError
from nodemend._programs import installer

COREDNS = ("coredns=1.8.4",)
_DEBIAN = (
    *("containerd", "containernetworking-plugins", "iproute2", "iptables", "tini", "busybox-static"),
    *("openipmi", "ipmitool", "python3-pexpect", "python3-pycurl"),
)
# Most of what this depends on is the libraries of clouds. The line above has what fence_ipmilan needs.
_DEBIAN_ALONE = ("fence-agents",)


def install():
    """Returns the folder that has the Debian packages' files."""
    with ThreadPoolExecutor() as pool:
        debian = pool.submit(_install_debian)
        installer.install(installer.CONTROL_PLANE)
        installer.install(COREDNS)
        return debian.result()


def _install_debian():
    cache = user_cache_path("nodemend", ensure_exists=True)
    wanted = " ".join([Path("/etc/os-release").read_text(), *_DEBIAN, *_DEBIAN_ALONE])
    root = cache / f"debian-{hashlib.sha256(wanted.encode()).hexdigest()[:8]}"
    with FileLock(cache / "debian.lock"):
        if not root.exists():
            print(f"Unpacking containerd, ipmi_sim and other Debian packages into {root} (once)", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=cache) as scratch:
                _unpack(_download(Path(scratch)), Path(scratch, "root")).rename(root)
    return root


def _download(scratch):
    """With lists of its own, and as if nothing were installed: the host's packages neither count nor change."""
    for folder in ("lists/partial", "archives/partial"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "status").touch()
    options = [f"Dir::State::Lists={scratch}/lists", f"Dir::State::status={scratch}/status", f"Dir::Cache={scratch}"]
    options += ["APT::Sandbox::User=root", "Debug::NoLocking=true"]
    apt = ["apt-get", "-qq", *(f"-o{option}" for option in options)]
    _run([*apt, "update"], scratch)
    _run([*apt, "install", "--download-only", "--no-install-recommends", *_DEBIAN], scratch)
    _run([*apt, "download", *_DEBIAN_ALONE], scratch / "archives")
    return sorted(scratch.glob("archives/*.deb"))


def _unpack(archives, root):
    for folder in ("bin", "sbin", "lib", "lib64"):
        (root / "usr" / folder).mkdir(parents=True)
        (root / folder).symlink_to(f"usr/{folder}")
    for archive in archives:
        _run(
            ["tar", "--extract", "--keep-directory-symlink"], root, _run(["dpkg-deb", "--fsys-tarfile", archive], root)
        )
    for name in ("iptables", "ip6tables"):  # as the package's own script would
        for suffix in ("", "-save", "-restore"):
            (root / f"usr/sbin/{name}{suffix}").symlink_to("xtables-nft-multi")
    return root


def _run(command, folder, stdin=b""):
    done = subprocess.run(command, cwd=folder, input=stdin, capture_output=True)
    if done.returncode:
        raise UnavailableError(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
