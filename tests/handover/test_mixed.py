"""In a rolling upgrade, a controller and its workers are of different versions."""

import pytest

from tests.harness.cluster import MARKED
from tests.harness.waiting import until


@pytest.mark.parametrize("controller", ["released", "current"])
@pytest.mark.parametrize("workers", ["other", "both"])
def test_runs_finish_with_mixed_versions(
    controller, workers, versions, stopped, cluster, tmp_path, assert_nothing_misread
):
    logs = {name: tmp_path / f"{name}.log" for name in versions if workers == "both" or name != controller}
    stopped.configure({})
    for name, log in logs.items():
        versions[name].start_worker(stopped, log)
    versions[controller].start_controller(stopped)
    actions = ["reboot"] * 7 + ["terminate"] * 3 + ["drain"] * 2
    nodes = [cluster.node() for _ in actions]
    silent, waiting, called = cluster.node(platform_acts_in=None), cluster.node(), cluster.node()
    for node in nodes[::2]:  # on the others nothing waits, so each stage hands the next an unwritten record
        node.pod()
    nodes[0].pod_with_volume()
    job, spool = waiting.pod(metadata=MARKED), tmp_path / "spool"
    stopped.await_ready()
    until(lambda: set(stopped.client.engine().workers) == set(logs))

    runs = [stopped.submit(node, action) for node, action in zip(nodes, actions, strict=True)]
    timed_out = stopped.submit(silent, remediate={"timeout": "1s"})
    spooled = stopped.submit(called, params={"spool": str(spool)}, remediate={"provider": "spool"})
    stopped.submit(waiting)

    until(lambda: "nodemend.io/drain-deadline" in job.get()["metadata"]["annotations"])
    assert stopped.client.cancel(waiting.name).state == "cancelled"
    until(lambda: "nodemend.io/drain-deadline" not in job.get()["metadata"]["annotations"])
    stopped.reaches(called, code="PlatformWorking")
    called.reboot()
    assert spooled.wait(45).state == "succeeded"
    assert set(spool.read_text().splitlines()) == {f"reboot {called.name} {spooled.id}"}
    assert timed_out.wait(45).code == "RemediationTimeout"
    stopped.client.release(silent.name, force=True)
    for node, run in zip(nodes, runs, strict=True):
        if run.action == "drain":
            assert run.wait(45).code == "Drained"
            stopped.client.release(node.name)
        assert run.wait(45).state == "succeeded"
        assert [signal["runId"] for signal in node.signals()] == ([] if run.action == "drain" else [run.id])
        assert (node.get() is None) == (run.action == "terminate")
    for node in (*nodes, silent, waiting, called):
        # A released worker leaves the opt-outs, for the current controller to undo.
        until(lambda node=node: node.get() is None or (node.marks, node.cordoned) == ([], False))
    assert [pod["metadata"]["name"] for pod in cluster.pods()] == [job.name]
    assert_nothing_misread(*logs.values())
    # A worker logs a run's id when it writes one of its Events or finds that it must wait.
    assert [run for run in runs if all(run.id in log.read_text() for log in logs.values())], "no run had every worker"
