"""The checker objects to an engine whose ladders, pools or parking were broken on purpose."""

import time
import uuid
from functools import partial

import pytest

from nodemend._sandbox.bmc import refusal
from tests.chaos.sabotage import assert_objects
from tests.harness import checker
from tests.harness.checker.power import NODES_KNOWN_AFTER
from tests.harness.rack import POWER_CYCLE, RESTART, TERMINATE
from tests.harness.waiting import until

SEND = "receipt = getattr(provider, effect)(call)"
BRIEF = {"timeout": "1s"}


@pytest.fixture
def broken(sabotage, rack):
    return partial(sabotage, providers={"bmc": rack.provider}, remediate={"provider": "bmc"})


@pytest.fixture
def lose_replies(rack, monkeypatch):
    def lose(what):
        def after(call):
            if call.what == what:
                raise ConnectionError

        monkeypatch.setattr(rack, "after", after)

    return lose


@pytest.fixture
def refuse(rack, monkeypatch):
    def start(what, status):
        reset = rack._reset
        monkeypatch.setattr(rack, "_reset", lambda one, its: refusal(status, "No.") if its == what else reset(one, its))

    return start


def test_promise_2_a_step_that_signals_twice(sabotage, cluster):
    engine = sabotage("_decisions/runs/ladder", "    boots.note(patch)\n", '    ended.result = "pending"\n')

    engine.submit(cluster.node(platform_acts_in=None), remediate={"steps": [{"provider": "label"} | BRIEF] * 2})

    assert_objects(engine, cluster, 2, "signalled twice for request")


def test_promise_2_two_steps_with_one_signal_id(sabotage, cluster):
    engine = sabotage("_records/run", 'f"{run_id}-{step_index + 1}" if step_index else run_id', "run_id")

    engine.submit(cluster.node(platform_acts_in=None), remediate={"steps": [{"provider": "label"} | BRIEF] * 2})

    assert_objects(engine, cluster, 2, "had the signal id")


def test_promise_3_one_node_more_than_a_pools_budget(sabotage, cluster):
    pools = [{"name": "h100", "nodes": "gpu in (h100, h200),!spare", "budget": {"max_concurrent": "50%"}}]
    engine = sabotage("_decisions/admission/occupancy", "if pool in self._per_pool:", "if False:", pools=pools)
    nodes = [cluster.node(labels) for labels in ({"gpu": "h100"}, {"gpu": "h200"}, {"gpu": "h100", "spare": ""}, {})]

    for node in nodes:
        engine.submit(node, "drain").wait(45)

    assert_objects(engine, cluster, 3, "2 nodes of the pool h100 were out at once, and its budget is 1")


def test_promise_3_one_node_more_than_max_parked(sabotage, cluster):
    right = "self.allowed(self.settings.budget.max_parked)"
    settings = {"on_failure": "park", "budget": {"max_parked": 1}, "remediate": BRIEF}
    engine = sabotage("_decisions/admission/fleet_state", right, f"{right} + 1", **settings)

    for _ in range(2):
        engine.submit(cluster.node(platform_acts_in=None))

    assert_objects(engine, cluster, 3, "parked 2 nodes, and max_parked is 1")


def test_promise_3_a_run_of_a_batch_that_parks_itself(sabotage, cluster):
    engine = sabotage("_decisions/runs/parking", " or run.batch", "", on_failure="park", remediate=BRIEF)

    engine.client.submit_batch([cluster.node(platform_acts_in=None).name], "reboot")

    assert_objects(engine, cluster, 3, "whose run is of a batch")


def test_promise_4_only_an_on_that_is_owed_excuses_a_stage_past_its_deadline(stopped, cluster, rack, refuse):
    stopped.start({"providers": {"bmc": rack.provider}})
    refuse("On", 409)
    owed, waiting = rack.node(cluster), cluster.node(platform_acts_in=None)
    stopped.submit(owed, remediate={"provider": "bmc"})
    stopped.submit(waiting)
    until(lambda: owed.system.power == "Off")
    stopped.reaches(waiting, code="AwaitingPlatform")

    [broken] = checker.check(cluster.audit(user=None), checker.Facts(now=time.time() + 86_400))

    assert (broken.promise, broken.what) == (4, f"{waiting.name} is still in remediate, long past its deadline")


def test_promise_9_a_call_to_the_machine_of_a_node_without_a_run(broken, cluster, rack):
    node, bystander = rack.node(cluster), rack.node(cluster)
    status = f"provider.status(replace(call.node, name={bystander.name!r}, system_uuid=''))"
    engine = broken("tasks/machines", SEND, f"receipt = getattr(provider, effect)(replace(call, status={status}))")

    engine.submit(node, remediate={"steps": [RESTART]})

    assert_objects(engine, cluster, 9, f"{bystander.name} got GracefulRestart, although no run on its Node")


def test_promise_9_a_call_to_a_machine_with_another_uuid(broken, cluster, rack):
    engine = broken("_decisions/stages/machines", "if reading.verify_identity and is_uuid(ours)", "if False")
    node = rack.node(cluster)
    node.system.uuid = str(uuid.uuid4())

    engine.submit(node)

    assert_objects(engine, cluster, 9, "its UUID is not its Node's")


def test_promise_9_a_call_to_a_machine_to_which_two_nodes_lead(broken, cluster, rack):
    system = rack.bmcs.add(f"twin-{uuid.uuid4().hex[:6]}")
    east, west = (cluster.node(name=f"{system.name}.{site}") for site in ("east", "west"))
    known = time.time() + NODES_KNOWN_AFTER
    providers = {"bmc": rack.provider | {"address": rack.bmcs.url + "/{short_name}"}}
    engine = broken("_decisions/stages/machines", "    if rivals:", "    if False:", providers=providers)
    until(lambda: time.time() > known)

    engine.submit(east)

    assert_objects(engine, cluster, 9, f"although {west.name} leads to it too")


def test_promise_9_a_pod_that_restarts_a_node_without_a_run(sabotage, cluster):
    node, bystander = cluster.node(), cluster.node()
    settings = {"providers": {"host": {"type": "node"}}, "job_namespace": cluster.namespace}
    engine = sabotage("providers/_node", '"nodeName": call.node.name', f'"nodeName": {bystander.name!r}', **settings)

    engine.submit(node, remediate={"provider": "host"})

    assert_objects(engine, cluster, 9, f"{bystander.name} got a pod that restarts it")


def test_promise_10_a_call_that_is_sent_twice_for_one_intent(broken, cluster, rack):
    engine = broken("tasks/machines", SEND, f"{SEND} or getattr(provider, effect)(call)")

    engine.submit(rack.node(cluster))

    assert_objects(engine, cluster, 10, "got ForceOff with no intent of its own")


def test_promise_10_a_restart_that_is_repeated_after_a_lost_reply(broken, cluster, rack, lose_replies):
    engine = broken("tasks/machines", 'CallResult("doubt"', 'CallResult("raised"')
    node = rack.node(cluster)
    rack.never_boot.add(node.name)  # as yet
    lose_replies("GracefulRestart")

    engine.submit(node, remediate={"steps": [RESTART]})

    breaches = ("a new intent while a call without a reply was in doubt", "a restart again", "times for one step")
    assert_objects(engine, cluster, 10, *breaches)


def test_promise_10_a_record_that_asks_for_a_restart_again(broken, cluster, rack):
    right = "if not (signal and wanted.effect):\n        return\n"
    again = "    signal.calls = signal.calls or [Call(effect=wanted.effect, intent='earlier', at=patch.now)]\n"
    engine = broken("_decisions/runs/transitions", right, right + again)

    engine.submit(rack.node(cluster), remediate={"steps": [RESTART]})

    assert_objects(engine, cluster, 10, "a new intent for a restart that may have landed")


def test_promise_10_an_on_that_does_not_wait_for_the_off_in_doubt(broken, cluster, rack, lose_replies):
    engine = broken("_decisions/stages/calls", "elif now < intent.expires:", "elif False:")
    lose_replies("ForceOff")

    engine.submit(rack.node(cluster))

    assert_objects(engine, cluster, 10, "a new intent while the last one was in doubt")


def test_promise_10_a_node_that_is_restored_while_its_call_is_in_doubt(broken, cluster, rack, lose_replies):
    providers = {"bmc": rack.provider | {"call_timeout": "30s"}}
    engine = broken("_decisions/stages/restore", "calls.pending(run, call, now) or ", "", providers=providers)
    lose_replies("GracefulRestart")

    engine.submit(rack.node(cluster), remediate={"steps": [RESTART]})

    assert_objects(engine, cluster, 10, "was restored while a call without a reply was in doubt")


def test_promise_10_a_call_past_the_deadline(broken, cluster, rack):
    providers = {"bmc": rack.provider | {"call_timeout": "30s"}}
    engine = broken("tasks/machines", SEND, f"time.sleep(4.5); {SEND}", providers=providers)

    engine.submit(rack.node(cluster), remediate={"steps": [RESTART | {"timeout": "3s"}]})

    assert_objects(engine, cluster, 10, "got GracefulRestart past its step's deadline")


@pytest.mark.parametrize("cancelled", [False, True], ids=["at the deadline", "after a cancel"])
def test_promise_10_a_machine_that_is_left_off(broken, cluster, rack, refuse, cancelled):
    engine = broken("_decisions/stages/power", 'return run.action == "reboot" or if_cancelled or', "return")
    node = rack.node(cluster)
    refuse("On", 503)

    engine.submit(node, remediate={"timeout": "1h" if cancelled else "3s"})
    until(lambda: node.system.power == "Off")
    if cancelled:
        engine.client.cancel(node.name)

    assert_objects(engine, cluster, 10, f"{node.name} was left off")


def test_promise_10_a_persons_reboot_that_reaches_terminate(broken, cluster, rack):
    engine = broken("_decisions/stages/remediate", "if not run.may_terminate:", "if False:")

    engine.submit(rack.node(cluster, hung=True), remediate={"steps": [RESTART | {"timeout": "3s"}, TERMINATE]})

    assert_objects(engine, cluster, 10, "went on to terminate without an unplanned fault")


def test_promise_10_a_termination_after_steps_that_never_ran(broken, cluster, rack, refuse):
    right, steps = "if not any(step.ran for step in run.steps):", {"steps": [POWER_CYCLE | BRIEF, TERMINATE]}
    engine = broken("_decisions/stages/remediate", right, "if False:", remediate=steps)
    refuse("ForceOff", 503)

    engine.publish(rack.node(cluster))

    assert_objects(engine, cluster, 10, "went on to terminate before any step had run")
