"""`python -m tests.lab.image_builder` builds the Dockerfile with buildah, into archives for the lab's machines.

It pulls from no registry. The Dockerfile's base image and the chart's Redis are stand-ins under their real names:
Debian by debootstrap, with conda-forge's Python and redis-server.
"""

import re
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from platformdirs import user_cache_path

from nodemend._programs import installer
from tests.harness.paths import ROOT
from tests.lab import host
from tests.packaging.chart import HELM

REPOSITORY = "lab.invalid/nodemend"
_FOLDER = user_cache_path("nodemend") / "images"
ARCHIVES = (_FOLDER / "nodemend.tar", _FOLDER / "redis.tar")
_CHART = ROOT / "deploy/helm/nodemend"


def main():
    if obstacle := host.obstacle():
        sys.exit(f"The lab cannot run here: {obstacle}")
    if not (shutil.which("buildah") and shutil.which("debootstrap")):
        sys.exit("This needs buildah and debootstrap: apt-get install --no-install-recommends buildah debootstrap")
    installer.install(HELM)  # which the lab, with no route out, could not
    _FOLDER.mkdir(parents=True, exist_ok=True)
    base, python, release = re.search(r"FROM (python:([\d.]+)-slim-(\w+))", (ROOT / "Dockerfile").read_text()).groups()
    redis = yaml.safe_load((_CHART / "values.yaml").read_text())["redis"]["image"]
    image = f"{REPOSITORY}:{yaml.safe_load((_CHART / 'Chart.yaml').read_text())['appVersion']}"
    debian = _debian(release)
    with tempfile.TemporaryDirectory(dir=_FOLDER) as scratch:
        buildah = _Buildah(Path(scratch))
        base = buildah.stand_in(base, debian, installer.install([f"python={python}", "pip"]))
        buildah.run("build", "--isolation=chroot", "--pull=never", "--tag", image, ROOT)
        redis = buildah.stand_in(redis, debian, installer.install(installer.REDIS))
        for name, archive in zip((image, redis), ARCHIVES, strict=True):
            archive.unlink(missing_ok=True)
            buildah.run("push", "--quiet", name, f"docker-archive:{archive}:{name}")
        buildah.run("images")


def _debian(release):
    root = _FOLDER / release
    if not root.exists():
        print(f"Installing Debian {release} into {root} (once)", file=sys.stderr)
        with tempfile.TemporaryDirectory(dir=_FOLDER) as scratch:
            new = Path(scratch, "root")
            _run("debootstrap", "--variant=minbase", release, new, stdout=subprocess.DEVNULL)
            for leftover in (*new.glob("var/cache/apt/archives/*.deb"), *new.glob("var/lib/apt/lists/*_*")):
                leftover.unlink()
            new.rename(root)
    # pip in the build trusts what this computer does.
    shutil.copyfile(ssl.get_default_verify_paths().cafile, root / "etc/host-authorities.pem")
    (root / "etc/pip.conf").write_text("[global]\ncert = /etc/host-authorities.pem\n")
    return root


class _Buildah:
    def __init__(self, folder):
        self._command = ["buildah", f"--root={folder}/storage", f"--runroot={folder}/run", "--storage-driver=overlay"]

    def run(self, *arguments):
        _run(*self._command, *arguments)

    def stand_in(self, name, debian, programs):
        name = f"docker.io/library/{name}"
        self.run("from", "--name=new", "scratch")
        self.run("copy", "--quiet", "new", debian, "/")
        self.run("copy", "--quiet", "new", programs.parent, "/usr/local")
        self.run("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin", "new")
        self.run("commit", "--quiet", "--rm", "new", name)
        return name


def _run(*command, **options):
    """With mounts of its own, which end with it."""
    if subprocess.call(["unshare", "--mount", *command], **options):
        sys.exit(f"{command[0]} failed.")


if __name__ == "__main__":
    main()
