import shutil
import subprocess
import sys

import pytest

from tests.harness.paths import ROOT
from tests.harness.waiting import until

PACKAGE = ROOT / "tests/provider_package"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment in which the package is installed."""
    folder = tmp_path_factory.mktemp("package")
    source = shutil.copytree(PACKAGE, folder / "source")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "site", source]
    subprocess.run(install, check=True)
    return {"PYTHONPATH": str(folder / "site")}


def test_a_provider_from_another_package_loads_by_entry_point(stopped, cluster, tmp_path, installed):
    stopped.start({"remediate": {"provider": "spool"}}, env=installed)
    node, refused, spool = cluster.node(), cluster.node(), tmp_path / "later" / "spool"

    run = stopped.submit(node, params={"spool": str(spool)})

    assert "FileNotFoundError" in stopped.reaches(node, code="StageRetrying").message
    spool.parent.mkdir()
    stopped.reaches(node, code="PlatformWorking")
    node.reboot()
    assert run.wait(45).state == "succeeded"
    assert spool.read_text() == f"reboot {node.name} {run.id}\n"
    until(lambda: len(node.events("StageRetrying")) == 1)
    assert "params.spool is missing" in stopped.submit(refused).wait(45).message


def test_a_type_from_another_package_takes_settings_and_power_cycles(stopped, cluster, tmp_path, installed):
    node = cluster.node()
    (outlet := tmp_path / node.name).write_text("on\n")
    providers = {"row-4": {"type": "rack", "folder": str(tmp_path)}}
    stopped.start({"providers": providers, "remediate": {"provider": "row-4"}}, env=installed)

    run = stopped.submit(node)

    until(lambda: outlet.read_text().split() == ["on", "off", "on"])
    node.reboot()
    assert run.wait(45).state == "succeeded"


def test_the_example_on_the_page_passes_the_conformance_suite(tmp_path, installed):
    page = (ROOT / "docs/how-to/write-a-provider.md").read_text()
    assert all((PACKAGE / name).read_text() in page for name in ("rack_provider.py", "test_rack.py"))
    shutil.copy(PACKAGE / "test_rack.py", tmp_path)

    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, env=installed, capture_output=True, text=True)

    assert " 12 passed in " in done.stdout, done.stdout
