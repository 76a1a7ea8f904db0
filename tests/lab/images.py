"""The one image that every machine has, since none can pull."""

import hashlib
import io
import json
import platform
import subprocess
import tarfile
from pathlib import Path

BUSYBOX = "lab.invalid/busybox:1"
_PROGRAM = Path("/usr/bin/busybox")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


def write_busybox(path, name=BUSYBOX):
    """In the format of `docker save`. Its command waits until it is told to stop, so it is the pause image too."""
    commands = subprocess.check_output([_PROGRAM, "--list"], text=True).split()
    layer = _tar({"bin/busybox": _PROGRAM.read_bytes()}, [f"bin/{one}" for one in commands if one != "busybox"])
    config = {
        "architecture": _ARCHITECTURES[platform.machine()],
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["/bin/sh", "-c", "trap exit TERM; sleep 365d & wait"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    described = {"config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()}
    path.write_bytes(_tar(described | {"layer.tar": layer}))


def _tar(files, links_to_busybox=()):
    written = io.BytesIO()
    with tarfile.open(fileobj=written, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
        for name in links_to_busybox:
            entry = tarfile.TarInfo(name)
            entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
            archive.addfile(entry)
    return written.getvalue()
