"""The drain's order, and what it waits for."""

import msgspec
import pytest

from nodemend._decisions import opt_outs
from nodemend._decisions.runs import protection
from nodemend._decisions.stages import detach_volumes, drain
from nodemend._records.objects import Pod
from nodemend._records.steps import StepCache
from tests.decisions.one_node import DAY, OneNode
from tests.decisions.test_decisions import NOON, at, started

KARPENTER, AUTOSCALER = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/scale-down-disabled"
CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
CRITICAL = {"priority": 2_000_000_000}


def pod(name="a", spec=None, status=None, **metadata):
    fields = {"metadata": {"namespace": "ns", "name": name, "uid": name, **metadata}, "spec": spec or {}}
    return msgspec.convert(fields | {"status": status or {}}, Pod)


def fate(one, ready="True", **policy):
    patch = started(drain=policy)
    patch.node.status.conditions[0].status = ready
    pods = drain.classify([one], patch.node, patch.run, StepCache(), NOON)
    return next(name for name, found in vars(pods).items() if found)


def terminating(since, grace):
    return {"deletionTimestamp": at(NOON - since + grace), "deletionGracePeriodSeconds": grace}


@pytest.mark.parametrize(
    ("one", "situation", "expected"),
    [
        (pod(annotations={KARPENTER: "30m"}, status={"startTime": at(NOON - 3 * DAY)}), {}, "evict"),
        (pod(annotations={KARPENTER: "1h30m"}, status={"startTime": at(NOON - 3600)}), {}, "waited_for"),
        (pod(annotations={KARPENTER: "30m"}), {}, "waited_for"),
        (pod(annotations={KARPENTER: "yes"}, status={"startTime": at(NOON - DAY)}), {}, "waited_for"),
        (pod(labels={"nodemend.io/drain": "skip"}, annotations={KARPENTER: "true"}), {}, "staying"),
        (pod(labels={"cluster.x-k8s.io/drain": "skip"}), {}, "staying"),
        (pod(labels={"cluster.x-k8s.io/drain": "wait-completed"}), {}, "evict"),
        (pod(labels={"app": "agent"}), {"skip": [{"namespace": "n?", "selector": "app=agent"}]}, "staying"),
        (pod(labels={"app": "agent"}), {"skip": [{"namespace": "other", "selector": "app=agent"}]}, "evict"),
        (pod(status={"phase": "Succeeded"}), {}, "staying"),
        (pod(status={"phase": "Succeeded"}, **terminating(1, 30)), {}, "stopping"),
        (pod(status={"phase": "Failed"}, **terminating(150, 30)), {}, "stuck"),
        (pod(**terminating(120, 7 * DAY)), {}, "stopping"),
        (pod(**terminating(120, 7 * DAY)), {"ready": "False"}, "stopping"),
        (pod(**terminating(119, 7 * DAY)), {"ready": "Unknown"}, "stopping"),
        (pod(**terminating(120, 7 * DAY)), {"ready": "Unknown"}, "stuck"),
    ],
)
def test_a_pods_fate(one, situation, expected):
    assert fate(one, **situation) == expected


def test_a_mark_that_runs_out_brings_the_next_look():
    patch, marked = started(), pod(annotations={KARPENTER: "30m"}, status={"startTime": at(NOON - 1790)})
    pods = drain.classify([marked], patch.node, patch.run, StepCache(), NOON)

    assert drain.decide(patch.node, patch.run, drain.Evictions(pods, {}), NOON).recheck == 10


STORAGE, USER, OWN = (
    pod("storage"),
    pod("user", CLAIM | CRITICAL),
    pod("own", labels={"app.kubernetes.io/name": "nodemend"}),
)


@pytest.mark.parametrize(
    ("others", "refused", "evicted"),
    [
        ([], {}, "storage"),
        ([], {"storage": 4}, "storage"),
        ([], {"storage": 5}, "storage user"),
        ([], {"storage": 9, "user": 5}, "storage user own"),
        ([pod("job", annotations={KARPENTER: "true"})], {"storage": 600}, "storage"),
        ([pod("web", **terminating(1, 30))], {"storage": 600}, "storage"),
    ],
)
def test_a_refusal_holds_back_later_pods_only_briefly(others, refused, evicted):
    patch, cache = started(), StepCache(refused_since={uid: NOON - ago for uid, ago in refused.items()})

    pods = drain.classify([STORAGE, USER, OWN, *others], patch.node, patch.run, cache, NOON)

    assert [one.name for one in pods.evict] == evicted.split()


@pytest.mark.parametrize(
    ("pods", "refused", "deleted"),
    [
        ({"evict": [STORAGE], "later": [USER]}, "storage", ""),
        ({"evict": [STORAGE, USER]}, "storage", ""),
        ({"evict": [STORAGE], "stopping": [USER]}, "storage", ""),
        ({"evict": [STORAGE, USER]}, "storage user", "user"),
        ({"evict": [STORAGE, OWN]}, "storage own", "storage"),
    ],
)
def test_force_deletes_no_pod_from_under_the_user_of_a_volume(pods, refused, deleted):
    run = started().run
    run.forced = True

    assert [one.name for one in drain.to_delete(drain.Pods(**pods), refused.split(), run)] == deleted.split()


def test_force_goes_on_without_pods_that_keep_coming_back():
    patch, cache = started(), StepCache(returns={"something in ns": 3})
    patch.run.forced = True

    pods = drain.classify([STORAGE], patch.node, patch.run, cache, NOON)

    assert (pods.remaining, [one.reason for one in pods.exemptions]) == ([], ["PodsLeft"])


@pytest.mark.parametrize(
    ("pods", "attached", "kept", "warns", "text"),
    [
        ({}, [], [], False, "no volume is left to detach"),
        ({"staying": [USER]}, ["data"], ["data"], False, "going on with data still attached, to pods that stay"),
        ({"stuck": [USER]}, ["data"], ["data"], True, "going on with data still attached"),
        ({}, ["data"], [], True, "going on with data still attached"),
    ],
)
def test_a_dead_nodes_volumes_are_said_to_be_what_they_are(pods, attached, kept, warns, text):
    patch = started()
    patch.node.status.conditions[0].status = "Unknown"

    done = detach_volumes.decide(
        patch.node, patch.run, detach_volumes.Volumes(drain.Pods(**pods), attached, kept), NOON
    )

    assert (done.message, bool(done.exemptions), done.event is None) == (text, warns, warns)


@pytest.mark.parametrize(
    "theirs", [{}, {KARPENTER: "true"}, {AUTOSCALER: "false"}, {KARPENTER: "true", AUTOSCALER: "true"}]
)
@pytest.mark.parametrize("ending", ["release", "its record is removed"])
def test_the_autoscalers_annotations_are_as_they_were_after_a_run(ending, theirs):
    node = OneNode()
    node.patch(metadata={"annotations": theirs})
    node.ask("cordon")
    node.command("park")
    assert [node.node.annotations[key] for key in (KARPENTER, AUTOSCALER)] == ["true", "true"]

    if ending == "release":
        node.command("release")
    else:
        node.patch(metadata={"annotations": {"nodemend.io/run": None}})
        node.reconcile()

    assert {key: value for key, value in node.node.annotations.items() if key != "nodemend.io/memory"} == theirs
    assert opt_outs.annotations(node.node, wanted=False) == {"nodemend.io/opt-outs": None}


@pytest.mark.parametrize(
    ("ready", "then", "after"),
    [
        ("Unknown", None, 1800),
        ("Unknown", "RemediationTimeout", 0),
        ("Unknown", "ProviderRefused", 1800),
        ("Unknown", "cancel", None),
        ("False", "DrainTimeout", None),
    ],
)
def test_when_a_deleted_node_is_let_go(ready, then, after):
    node = OneNode(protect_selector="!spot")
    node.reconcile()
    node.condition("Ready", ready, age=DAY)
    node.patch(metadata={"deletionTimestamp": at(deleted := node.now)})
    node.reconcile()
    if then:
        node.command(then) if then == "cancel" else node.fails(then)

    due = protection.let_go_at(node.node, node.run)
    node.now += DAY
    node.reconcile()

    assert (due and round(due - deleted, -1)) == after
    assert (node.node.metadata.finalizers == ()) == (after is not None) == ("LetGo" in node.warnings())
