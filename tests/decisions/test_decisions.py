"""The pure decisions, where the clock or the combination is hard to arrange on a cluster."""

from datetime import UTC, datetime

import msgspec
import pytest

from nodemend._decisions.admission.places import replaced
from nodemend._decisions.node_patch import NodePatch
from nodemend._decisions.runs import deadlines, requests, transitions
from nodemend._decisions.stages import drain, verify
from nodemend._records import snapshots
from nodemend._records.ledger import Ledger, Place
from nodemend._records.objects import DisruptionBudget, Node, Pod
from nodemend._records.run import RunSpec
from nodemend._records.steps import StepCache
from nodemend._text import rfc3339
from nodemend.config.policy import Policy

NOON = datetime(2027, 1, 4, 14, tzinfo=UTC).timestamp()


def at(moment):
    return rfc3339(moment)


def a_node(name="gpu-7", created=0, became_ready=0):
    ready = {"type": "Ready", "status": "True", "lastTransitionTime": at(became_ready)}
    metadata = {"name": name, "uid": f"uid-{name}", "creationTimestamp": at(created)}
    return msgspec.convert({"metadata": metadata, "status": {"conditions": [ready]}}, Node)


def a_pod(full_name, **metadata):
    namespace, name = full_name.split("/")
    return msgspec.convert({"metadata": {"namespace": namespace, "name": name, "uid": full_name, **metadata}}, Pod)


def a_spec(run_id, action, overrides):
    policy = snapshots.Policy.of(Policy().overridden(overrides))
    return RunSpec(id=run_id, action=action, policy=policy, label=snapshots.Contract())


def started(**policy):
    patch = NodePatch(a_node(), NOON)
    transitions.queue(patch, a_spec("r", "reboot", policy))
    transitions.start(patch)
    return patch


def test_the_blocked_message_is_grouped_by_cause_sorted_and_capped():
    patch = started()
    patch.now += 252
    marked = [a_pod(f"train/llm-{n}", annotations={"nodemend.io/do-not-disrupt": "true"}) for n in reversed(range(8))]
    postgres = a_pod("db/postgres-2")
    budget = {"metadata": {"namespace": "db", "name": "postgres"}, "spec": {"selector": {}}}
    budget = msgspec.convert(budget | {"status": {"desiredHealthy": 3, "currentHealthy": 3}}, DisruptionBudget)

    pods = drain.classify([*marked, postgres], patch.node, patch.run, StepCache(), patch.now)
    seen = drain.Evictions(pods, {postgres.uid: drain.explain_refusal(postgres, [budget], "")})
    wait = drain.decide(patch.node, patch.run, seen, patch.now)

    assert deadlines.describe(patch, wait).message == (
        "gpu-7: drain blocked for 4m12s; fails at 14:30 UTC\n"
        "  db/postgres-2: PodDisruptionBudget db/postgres needs 3 healthy pods and has 3\n"
        "  train/llm-0, train/llm-1 and 6 more: marked do-not-disrupt"
    )


@pytest.mark.parametrize(("past_grace", "stuck"), [(-30, False), (119, False), (120, True)])
def test_a_pod_is_stuck_only_well_past_the_end_of_its_grace_period(past_grace, stuck):
    patch, pod = started(), a_pod("a/b", deletionTimestamp=at(NOON - past_grace))

    pods = drain.classify([pod], patch.node, patch.run, StepCache(), NOON)

    assert (pods.stuck, pods.stopping) == (([pod], []) if stuck else ([], [pod]))


def test_pods_are_evicted_ten_at_once_but_one_owners_one_by_one():
    owned = {"ownerReferences": [{"kind": "ReplicaSet", "name": "web", "controller": True}]}
    pods = [a_pod(f"shop/web-{n}", **owned) for n in range(3)] + [a_pod(f"shop/bare-{n}") for n in range(11)]

    waves = list(drain.waves(pods))

    assert [(len(wave), sum(bool(pod.controller) for pod in wave)) for wave in waves] == [
        (10, 1),
        (2, 0),
        (1, 1),
        (1, 1),
    ]


def test_a_flap_between_two_looks_restarts_the_stable_time():
    since, transition = verify.streak(a_node(became_ready=1), [], StepCache(), NOON)
    cache = StepCache(healthy_since=since, ready_transition=transition)

    assert verify.streak(a_node(became_ready=1), [], cache, NOON + 9)[0] == NOON
    assert verify.streak(a_node(became_ready=2), [], cache, NOON + 9)[0] == NOON + 9


def test_each_new_node_frees_one_terminated_place_and_only_once():
    places = {uid: Place(node=uid, run="r", action="terminate", since=NOON, terminated=NOON) for uid in ("a", "b")}
    ready = [a_node("old", created=NOON - 60), a_node("new", created=NOON + 60)]

    once = replaced(Ledger(places=places), ready, 3600, NOON + 90)

    assert list(once.places) == ["b"]
    assert replaced(once, ready, 3600, NOON + 120) == once
    assert replaced(once, ready, 3600, NOON + 3600).places == {}


def test_a_replacement_is_not_counted_again_for_a_termination_that_ends_later():
    first, second = (Place(node=uid, run="r", action="terminate", since=NOON) for uid in "ab")
    first.terminated, ready = NOON, [a_node("new", created=NOON + 60)]
    book = Ledger(places={"a": first, "b": second})
    for _ in range(2):
        book = replaced(book, ready, 3600, NOON + 90)
    second.terminated = NOON

    assert list(replaced(book, ready, 3600, NOON + 120).places) == ["b"]


def join(patch, action, **overrides):
    spec = a_spec("j", action, overrides)
    requests.submit(patch, spec, overrides)
    return patch.run.policy


def test_joining_never_makes_a_policy_that_cannot_succeed():
    policy = join(started(verify={"stable_for": "20m", "timeout": "1h"}), "reboot", drain={"timeout": "5m"})

    assert (policy.verify.timeout, policy.drain.timeout) == (3600, 300)


def test_joining_never_makes_a_policy_too_large_to_store():
    patch = started(drain={"wait_for": [{"namespace": "n" * 30}] * 190})

    policy = join(patch, "reboot", verify={"labels": {f"key-{n}": "v" * 40 for n in range(190)}})

    assert (len(policy.drain.wait_for), policy.verify.labels) == (190, {})
