import shutil
import subprocess
import sys

from tests.harness.paths import ROOT
from tests.harness.waiting import until


def test_a_provider_from_another_package_loads_by_entry_point(stopped, cluster, tmp_path):
    source = shutil.copytree(ROOT / "tests/provider_package", tmp_path / "source")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site", source]
    subprocess.run(install, check=True)
    stopped.start({"remediate": {"provider": "spool"}}, env={"PYTHONPATH": str(tmp_path / "site")})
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
