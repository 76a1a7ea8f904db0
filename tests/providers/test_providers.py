from tests.harness.cluster import MARKED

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
