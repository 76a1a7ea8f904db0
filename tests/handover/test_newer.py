"""The release meets what a later one writes. That one is a copy of this tree, grown as docs/how-to/extend.md says."""

import json
import shutil
import sys
import threading
from collections import Counter

import pytest

from tests.handover.conftest import Version
from tests.handover.manual import KARPENTER, OPT_OUTS, blocks, remove_newer_marks, shell
from tests.harness.cluster import LEDGER, MARKED
from tests.harness.paths import ROOT
from tests.harness.waiting import until

RUN, INTENT, NEXT = "nodemend.io/run", "nodemend.io/intent", 2
NEW_KEY = ["--policy", "drain.later=true"]


def edit(path, old, new):
    source = path.read_text()
    assert source.count(old) == 1, f"{path.name} does not have this exactly once: {old}"
    path.write_text(source.replace(old, new))


@pytest.fixture(scope="module")
def grown(tmp_path_factory):
    """With the manual's example stage, and the policy key `drain.later`."""
    folder = tmp_path_factory.mktemp("grown")
    package = shutil.copytree(ROOT / "nodemend", folder / "nodemend")
    for block in blocks("how-to/extend.md", "python")[:2]:
        name, source = block.removeprefix("# ").split("\n", 1)
        (package / name.removeprefix("nodemend/")).write_text(source)
    for diff in blocks("how-to/extend.md", "diff"):
        old, new = ("".join(line[1:] for line in diff.splitlines(True) if line[0] != other) for other in "+-")
        edit(package / "_decisions/stages/table.py", old, new)
    edit(package / "config/policy.py", "class Drain(Section):\n", "class Drain(Section):\n    later: bool = False\n")
    marked = f"    later: Annotated[bool, versions.Since({NEXT})] = False\n"
    edit(package / "_records/snapshots.py", "class Drain(Snapshot):\n", f"class Drain(Snapshot):\n{marked}")
    version = Version("grown", [sys.executable, "-P"], {"PYTHONPATH": str(folder)})
    version.assert_imports_from(folder)
    return version


def version_of(node):
    return json.loads(node.annotations[RUN])["version"]


def stages_timed(engine):
    done = ("nodemend_stage_duration_seconds_count", "done")
    return {key[2]: number for key, number in engine.metrics().items() if key[:2] == done}


def test_the_release_finishes_what_uses_nothing_new_and_leaves_the_rest_alone(stopped, cluster, grown, released):
    stopped.configure({})
    grown.start(stopped)
    plain, keyed, staged = cluster.node(), cluster.node(), cluster.node(platform_acts_in=None)
    pods = [node.pod(metadata=MARKED) for node in (plain, keyed)]
    grown.cli(stopped, "drain", plain.name)
    grown.cli(stopped, "drain", keyed.name, *NEW_KEY)
    grown.cli(stopped, "reboot", staged.name)
    for node, code in ((plain, "DrainBlocked"), (keyed, "DrainBlocked"), (staged, "AwaitingPlatform")):
        stopped.reaches(node, code=code)
    assert [version_of(node) for node in (plain, keyed, staged)] == [1, NEXT, NEXT]
    stopped.stop()
    before = len(cluster.writes("nodes", keyed.name) + cluster.writes("nodes", staged.name))

    released.start(stopped)
    for pod in pods:
        pod.finish()
    staged.reboot()

    stopped.reaches(plain, code="Drained")
    for node in (keyed, staged):
        assert f"format {NEXT}, from a newer nodemend" in stopped.reaches(node, code="NewerRecord").message
    assert "corrupt" not in stopped.log.read_text().lower()
    assert len(cluster.writes("nodes", keyed.name) + cluster.writes("nodes", staged.name)) == before
    assert cluster.places() == sorted([plain.name, keyed.name, staged.name])
    assert shell(cluster, blocks("how-to/roll-back.md", "sh")[0]).split() == sorted([keyed.name, staged.name])

    stopped.stop()
    grown.start(stopped)
    stopped.reaches(keyed, code="Drained")
    stopped.reaches(staged, state="succeeded")
    until(lambda: stages_timed(stopped)["warm_up"] == 1)


def test_a_newer_request_waits_for_a_newer_controller(stopped, cluster, grown, released):
    stopped.configure({})
    released.start(stopped)
    node, other = cluster.node(), cluster.node()

    grown.cli(stopped, "drain", node.name, *NEW_KEY)
    grown.cli(stopped, "drain", other.name, "--wait")

    assert (stopped.client.status(node.name).code, node.marks) == ("Accepted", [])
    assert not stopped.redis.exists("nodemend:v1:poison")
    stopped.stop()
    grown.start(stopped)
    stopped.reaches(node, code="Drained")
    until(lambda: not stopped.redis.xlen(f"nodemend:v{NEXT}:intake"))


def test_a_newer_message_waits_for_a_newer_worker(stopped, cluster, grown, released):
    stopped.configure({})
    released.start_worker(stopped)
    grown.start_controller(stopped)
    stopped.await_ready()

    run = stopped.submit(cluster.node())

    until(lambda: f"dropping a message of format {NEXT}" in stopped.log.read_text())
    assert run.refresh().code == "Draining"
    stopped.worker.kill()
    grown.start_worker(stopped)
    assert run.wait(45).state == "succeeded"


def test_a_run_that_the_release_opened_passes_a_new_stage_over(stopped, cluster, grown, released):
    stopped.configure({})
    grown.start_worker(stopped)
    released.start_controller(stopped)
    stopped.await_ready()

    assert stopped.submit(cluster.node()).wait(45).state == "succeeded"

    until(lambda: stages_timed(stopped)["restore"])
    assert "warm_up" not in stages_timed(stopped)


def test_the_release_leaves_a_newer_ledger_as_it_is(stopped, cluster, released):
    data, node = {"ledger.json": json.dumps({"version": NEXT, "places": []})}, cluster.node()
    cluster.objects.create(LEDGER.rpartition("/")[0], {"metadata": {"name": "nodemend-ledger"}, "data": data})
    stopped.configure({})
    released.start(stopped)

    stopped.submit(node)

    assert "newer nodemend" in stopped.reaches(node, code="LedgerUnavailable").message
    assert (node.cordoned, cluster.objects.get(LEDGER)["data"]) == (False, data)


def test_the_release_leaves_a_ladder_alone_and_remembers_none_as_corrupt(stopped, cluster, released, rack):
    stopped.start({"providers": {"bmc": rack.provider}})
    done, waiting = rack.node(cluster), rack.node(cluster, hung=True)
    assert stopped.submit(done, remediate={"provider": "bmc"}).wait(45).state == "succeeded"
    stopped.submit(waiting, remediate={"steps": [{"provider": "bmc", "method": "restart"}]})
    stopped.reaches(waiting, code="PlatformWorking")
    stopped.stop()

    stopped.configure({})
    released.start(stopped)

    stopped.reaches(waiting, code="NewerRecord")
    assert stopped.submit(done).wait(45).state == "succeeded"


def test_the_release_finishes_a_run_that_has_an_intent(stopped, cluster, released):
    stopped.start()
    node, go = cluster.node(), threading.Event()
    stopped.far_end.answer = lambda _: go.wait(45) and None
    run = stopped.submit(node, remediate=stopped.far_end.policy)
    until(lambda: stopped.far_end.calls)
    stopped.stop()
    go.set()
    node.reboot()
    assert INTENT in node.annotations

    released.start(stopped)

    assert (run.wait(45).state, len(stopped.far_end.calls), node.marks) == ("succeeded", 1, [INTENT, OPT_OUTS])
    remove_newer_marks(cluster)
    assert (node.marks, KARPENTER in node.annotations) == ([], False)


def test_under_the_released_controller_calls_are_made_at_once_and_back_off(stopped, cluster, released):
    stopped.configure({})
    stopped.worker = stopped.spawn("worker")
    released.start_controller(stopped)
    stopped.await_ready()
    far_end, (failing, *healthy) = stopped.far_end, [cluster.node() for _ in range(7)]
    far_end.answer = lambda name: 503 if name == failing.name else cluster.machines.reboot(name)

    runs = [stopped.submit(node, remediate=far_end.policy) for node in healthy]
    timed_out = stopped.submit(failing, remediate=far_end.policy | {"timeout": "4s"}).wait(45)

    runs = [run.wait(45) for run in runs]
    assert {run.state for run in runs} == {"succeeded"}
    assert "ProviderCallPending" not in {entry.code for run in runs for entry in run.timeline}
    calls = Counter(call.node for call in far_end.calls)
    assert 2 <= calls.pop(failing.name) <= 8
    assert set(calls.values()) == {1}
    assert timed_out.details == ("OSError: the far end said 503",)


def test_the_manuals_command_removes_a_later_releases_marks_and_nothing_else(engine, cluster):
    node, _untouched = cluster.node(), cluster.node()
    node.pod(metadata=MARKED)
    engine.submit(node)
    engine.reaches(node, code="DrainBlocked")
    engine.stop()
    marks, new = sorted(set(node.marks) - {OPT_OUTS}), ["nodemend.io/pending", "example.com/theirs"]
    theirs = {"labels": dict.fromkeys(new, "a"), "annotations": dict.fromkeys(new, 'a\\b "c"')}
    taints = [{"key": key, "effect": "PreferNoSchedule"} for key in new]
    node.patch(metadata=theirs | {"finalizers": node.finalizers + new}, spec={"taints": taints})
    until(lambda: len(node.get()["spec"]["taints"]) == 3)  # Kubernetes has put back the cordon's

    said = remove_newer_marks(cluster)

    assert said == f"node/{node.name} replaced\n"
    assert (sorted(node.marks), node.taints, node.annotations[new[1]]) == (marks, new[1:], 'a\\b "c"')
    assert (new[1] in node.labels, new[1] in node.finalizers, node.cordoned) == (True, True, True)
