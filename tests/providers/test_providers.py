import shutil
import subprocess
import sys

from tests.harness.cluster import MARKED
from tests.harness.paths import ROOT
from tests.harness.waiting import until

DELETE = {"provider": "delete"}


def test_delete_terminates_by_deleting_the_node(engine, cluster):
    node = cluster.node(platform_acts_in=None)
    node.pod()

    assert engine.submit(node, "terminate", remediate=DELETE).wait(45).state == "succeeded"

    [deletion] = cluster.writes("nodes", node.name, verb="delete")
    assert deletion["requestObject"]["preconditions"] == {"uid": node.uid}
    assert node.get() is None


def test_delete_refuses_while_undrained_pods_remain(engine, cluster):
    node = cluster.node()
    pod = node.pod(metadata=MARKED)

    run = engine.submit(node, "terminate", remediate=DELETE, drain={"timeout": "1s", "on_timeout": "continue"}).wait(45)

    assert (run.state, run.code) == ("failed", "ProviderRefused")
    assert pod.full_name in run.message
    assert "deletionTimestamp" not in node.get()["metadata"]


def test_delete_leaves_reboots_to_the_label(engine, cluster):
    node = cluster.node()

    assert engine.submit(node, remediate=DELETE).wait(45).state == "succeeded"
    assert node.get()


def test_an_unknown_provider_is_skipped_before_anything_changes(engine, cluster):
    node = cluster.node()

    run = engine.submit(node, remediate={"provider": "delet"}).wait(45)

    assert (run.state, run.code) == ("skipped", "UnknownProvider")
    assert "did you mean delete?" in run.message
    assert cluster.writes("nodes") == []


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
