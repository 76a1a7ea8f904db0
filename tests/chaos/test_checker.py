"""The checker can fail: it objects to an engine that was broken on purpose. And promise 8, which it cannot see."""

import ast
import json
import re
import signal
import sys
from pathlib import Path

import urllib3

from nodemend._programs.child import free_port
from tests.chaos.sabotage import assert_objects
from tests.harness import checker
from tests.harness.waiting import await_next_second, freeze, until

INTAKE = "nodemend:v1:intake"


def test_the_checker_imports_only_the_standard_library():
    nodes = [
        node for path in Path(checker.__file__).parent.glob("*.py") for node in ast.walk(ast.parse(path.read_text()))
    ]
    imported = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    imported += ["." * node.level + (node.module or "") for node in nodes if isinstance(node, ast.ImportFrom)]

    foreign = {name.partition(".")[0] for name in imported if not name.startswith(checker.__name__)}
    assert foreign
    assert foreign <= sys.stdlib_module_names - {"importlib"}


def test_promise_1_a_signal_with_a_pod_left(sabotage, cluster):
    engine = sabotage("_decisions/stages/drain", "if why_it_stays(pod, policy):", "if True:")
    node = cluster.node()
    pod = node.pod()

    engine.submit(node).wait(45)

    assert_objects(engine, cluster, 1, f"signalled with the pod {pod.full_name} on it")


def test_promise_1_a_signal_with_a_volume_left(sabotage, cluster):
    engine = sabotage(
        "_decisions/stages/detach_volumes", "pending = set(seen.attached) - set(seen.kept)", "pending = set()"
    )
    node = cluster.node(volumes_detach_in=None)
    node.pod_with_volume("data")

    engine.submit(node).wait(45)

    assert_objects(engine, cluster, 1, f"signalled with {cluster.namespace}-data attached")


def test_promise_2_a_replayed_request_that_signals_again(sabotage, cluster):
    engine = sabotage("_decisions/inputs", "if given.id in memory.applied:", "if False:")
    node = cluster.node()
    freeze(engine.controller)
    run = engine.submit(node)
    [(_, entry)] = engine.redis.xrange(INTAKE)
    engine.controller.process.send_signal(signal.SIGCONT)
    run.wait(45)

    engine.redis.xadd(INTAKE, entry)

    assert_objects(engine, cluster, 2, f"signalled twice for request {run.id}")


def test_promise_2_a_call_that_is_repeated_without_an_intent(sabotage, cluster):
    twice = "send(order, None) or _provider(run).send(order, None)"
    engine = sabotage("tasks/remediate", "send(order, step.cluster)", twice)

    engine.submit(cluster.node(), remediate=engine.far_end.policy)

    assert_objects(engine, cluster, 2, "called with no intent of its own")


def test_promise_2_a_call_that_is_repeated_before_its_intent_expires(sabotage, cluster):
    engine = sabotage("tasks/provider_calls", 'CallResult("returned")', 'CallResult("raised")')

    engine.submit(cluster.node(), remediate=engine.far_end.policy)

    assert_objects(engine, cluster, 2, "called twice before the intent expired")


def test_promise_2_a_label_that_is_put_back(engine, cluster):
    node, label = cluster.node(platform_acts_in=None), {"nodemend.io/reboot": "requested"}
    run = engine.submit(node)
    engine.reaches(node, code="AwaitingPlatform")
    node.label(dict.fromkeys(label))
    node.label(label)

    def log_that_blames_the_engine():
        log = cluster.audit(user=None)
        ours = [entry for entry in log if entry.get("requestObject") == {"metadata": {"labels": label}}]
        for entry in ours:
            entry["user"]["username"] = checker.ENGINE
        return ours and log

    [broken] = checker.check(until(log_that_blames_the_engine), checker.Facts())
    assert (broken.promise, broken.what) == (2, f"{node.name} was signalled twice for request {run.id}")


def test_promise_3_one_node_more_than_the_budget(sabotage, cluster):
    engine = sabotage(
        "_decisions/admission/occupancy", ">= self._size(group)", "> self._size(group)", budget={"max_concurrent": 1}
    )

    for _ in range(2):
        engine.submit(cluster.node(), "drain").wait(45)

    assert_objects(engine, cluster, 3, "2 nodes were out at once, and the budget is 1")


def test_promise_3_a_place_that_is_freed_for_a_machine_that_never_came_back(sabotage, cluster):
    engine = sabotage("_decisions/admission/places", 'return "lost"', 'return "deleted"', budget={"max_concurrent": 1})
    first, second = (cluster.node(platform_acts_in=None) for _ in range(2))
    await_next_second()
    engine.submit(first)
    engine.submit(second)
    engine.reaches(first, code="AwaitingPlatform")

    first.delete()

    assert_objects(engine, cluster, 3, "2 nodes were out at once, and the budget is 1")


def test_promise_4_a_finalizer_that_outlives_its_run(sabotage, cluster):
    engine = sabotage(
        "_decisions/runs/transitions",
        "run.finalizers, run.deadline, run.since = [], 0,",
        "run.deadline, run.since = 0,",
    )

    engine.submit(cluster.node(), "drain").wait(45)

    assert_objects(engine, cluster, 4, "has nodemend.io/remediation with no running run")


def test_promise_5_undoing_a_cordon_that_was_there_first(sabotage, cluster):
    engine = sabotage("_decisions/runs/transitions", 'if patch.live.cordon == "ours":', "if True:")
    node = cluster.node(spec={"unschedulable": True})

    engine.submit(node).wait(45)

    assert_objects(engine, cluster, 5, f"undid the cordon of {node.name}")


def test_promise_6_a_replacement_that_inherits_a_run(sabotage, cluster):
    engine = sabotage("_decisions/node_records", "run if run.node_uid == node.uid else None", "run")
    old = cluster.node()
    run = engine.submit(old, "cordon").wait(45)
    record = old.annotations[checker.RUN]
    old.remove()
    engine.reaches(old, code="NodeDeleted")

    cluster.node(name=old.name, spec={"unschedulable": True}).annotate({checker.RUN: record})

    assert_objects(engine, cluster, 6, f"run {run.id} was written to a Node that is not its own")


def test_promise_12_a_node_that_returns_without_its_gpus(sabotage, cluster):
    engine = sabotage("_decisions/stages/verify", "found += _missing_resources(node, run)", "pass")

    engine.submit(cluster.node(devices_return_in=None)).wait(45)

    assert_objects(engine, cluster, 12, "offers 0 of its 8 nvidia.com/gpu")


def test_promise_12_a_condition_from_before_the_boot(sabotage, cluster):
    gate = {"name": "gpu", "conditions": {"type": "Driver"}, "taint": {"key": "example.com/gpu"}}
    engine = sabotage("_decisions/stages/verify", "and wanted.fresh and", "and False and", gates=[gate])
    node = cluster.node()
    node.condition("Driver", "True")

    engine.submit(node).wait(45)

    assert_objects(engine, cluster, 12, "Driver had not been reported since its boot")


def test_promise_12_a_fault_from_after_the_boot_that_is_erased(sabotage, cluster):
    right = "run.signal.rebooted = True"
    engine = sabotage(
        "_decisions/runs/transitions", right, f"{right}; patch.faults = {{}}", label={"completion": "label_removed"}
    )
    node = cluster.node()
    engine.submit(node)
    engine.reaches(node, code="LabelNotRemoved")
    engine.publish(node)

    node.label({"nodemend.io/reboot": None})

    assert_objects(engine, cluster, 12, "from after its boot was erased")


def test_promise_7_a_request_that_is_accepted_and_dropped(sabotage, cluster):
    engine = sabotage("_decisions/reconcile", "apply_input(result, patch, given, context)", "pass")

    run = engine.submit(cluster.node())
    engine.await_intake()

    assert_objects(engine, cluster, 7, f"request {run.id} for {run.node} was accepted")


class Outputs:
    """The four places in which a person reads why."""

    def __init__(self, engine):
        self._engine, self._port = engine, free_port()
        engine.start({"flower": {"port": self._port}})
        engine.spawn("flower").wait_until(lambda: self._flower("workers?status=1"))  # it hears events now

    def _flower(self, path):
        return urllib3.request("GET", f"http://127.0.0.1:{self._port}/api/{path}", retries=False).json()

    def cli(self, node):
        shown = json.loads(self._engine.cli("status", node.name, "-o", "json").stdout)["run"]
        screen = " ".join(self._engine.cli("status", node.name).stdout.split())
        last_line = sentence(shown["message"].splitlines()[-1]).removeprefix(f"{node.name}: ")
        assert (shown["code"] in screen, last_line in screen) == (True, True), screen
        return shown["code"], sentence(shown["message"])

    def flower(self, run, stage, state):
        def shown():
            row = self._flower("tasks").get(f"{run.id}-{stage}", {})
            return row.get("state") == state and sentence(row["exception"])

        return until(shown, lambda: self._flower("tasks"))

    def logged_codes(self, text):
        """The codes of the log's entries that have this sentence."""
        entries = map(sentence, re.split(r"(?m)^(?=\d{4}-\d\d-\d\dT)", self._engine.log.read_text()))
        return {re.search(r" code=(\w+)", entry)[1] for entry in entries if text in entry}


def sentence(text):
    """Flower has one line for it, and each output says how long the wait had lasted when it was written."""
    return re.sub(r" for \d+s;", ";", " ".join(re.sub(r"\n +", "; ", text).split()))


def test_promise_8_every_output_gives_the_same_reason_for_a_wait(stopped, cluster):
    outputs, node = Outputs(stopped), cluster.node()
    pod = node.guarded_pod()
    run = stopped.submit(node)
    stopped.reaches(node, code="DrainBlocked")

    code, text = outputs.cli(node)

    assert (code, pod.full_name in text, "fails at" in text) == ("DrainBlocked", True, True)
    assert outputs.flower(run, "drain", "RETRY") == f"{code}: {text}"
    assert sentence(node.event(code)["note"]) == text
    assert until(lambda: outputs.logged_codes(text)) == {code}


def test_promise_8_every_output_gives_the_same_sentence_for_a_failure(stopped, cluster):
    outputs, node = Outputs(stopped), cluster.node(platform_acts_in=None)
    run = stopped.submit(node)
    stopped.reaches(node, code="AwaitingPlatform")
    node.annotate({"nodemend.io/error": f"{run.id}: the BMC does not answer"})
    run.wait(45)

    code, text = outputs.cli(node)

    assert (code, "the BMC does not answer" in text, "stays cordoned" in text) == ("PlatformError", True, True)
    assert outputs.flower(run, "remediate", "FAILURE") == f"{code}: {text}"
    assert sentence(node.event("RemediationFailed")["note"]) == f"{code}: {text}"
    assert until(lambda: outputs.logged_codes(text)) == {code}
