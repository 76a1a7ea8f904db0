"""Installs pinned programs from conda-forge into the user's cache. Needs neither conda nor root."""

import asyncio
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path
from rich.console import Console
from rich.progress import Progress

from nodemend._errors import UnavailableError

REDIS = ("redis-server=8.8.0",)
CONTROL_PLANE = (*REDIS, "kubernetes-server=1.34.3", "kubernetes-client=1.34.3", "etcd=3.4.16", "openssl=3")


def install(packages: Sequence[str]) -> Path:
    """The folder that has the programs."""
    cache = user_cache_path("nodemend", ensure_exists=True)
    prefix = cache / f"programs-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:8]}"
    finished = prefix / "installed"
    with FileLock(cache / "lock"):
        if not finished.exists():
            names = ", ".join(package.partition("=")[0] for package in packages)
            try:
                asyncio.run(_install(packages, names, prefix, cache / "downloads"))
            except Exception as error:  # rattler's errors share no base
                raise UnavailableError(f"cannot install {names} from conda-forge: {error}") from None
            finished.write_text("\n".join(packages))
    return prefix / "bin"


async def _install(packages: Sequence[str], names: str, prefix: Path, downloads: Path) -> None:
    import rattler
    from rattler.install import InstallerReporter

    console = Console(stderr=True)
    console.print(f"Installing {names} into {prefix} (once)", markup=False, highlight=False, soft_wrap=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        bar = progress.add_task("Resolving", total=None)

        class Reporter(InstallerReporter):
            def on_transaction_operation_complete(self, *_: Any) -> None:
                progress.advance(bar)

        reporter = Reporter()  # type: ignore[abstract]  # the other callbacks may do nothing
        gateway = rattler.Gateway(cache_dir=downloads / "index")
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, gateway=gateway, virtual_packages=machine)
        progress.update(bar, description="Downloading", total=len(records))
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False, reporter=reporter)
