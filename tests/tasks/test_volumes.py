from tests.harness.waiting import until


def test_no_signal_until_the_volume_has_detached(engine, cluster):
    node = cluster.node(volumes_detach_in=None)
    node.pod_with_volume()
    run = engine.submit(node)

    waiting = engine.reaches(node, code="VolumesAttached")

    assert waiting.message.endswith(f"\n  {cluster.namespace}-data: still attached")
    assert node.signals() == []
    node.behave(volumes_detach_in=0)
    assert run.wait(45).state == "succeeded"


def test_a_daemonset_pods_volume_is_not_waited_for(engine, cluster):
    node = cluster.node()
    cluster.objects.add_volume(cluster.namespace, "cache")
    here = {"kubernetes.io/hostname": node.name}
    cluster.objects.add_workload("DaemonSet", cluster.namespace, "agent", claims=["cache"], nodeSelector=here)
    until(node.attachments)
    node.pod_with_volume()

    assert engine.submit(node).wait(45).state == "succeeded"

    assert [found["spec"]["source"]["persistentVolumeName"] for found in node.attachments()] == [
        f"{cluster.namespace}-cache"
    ]


def test_a_volume_that_never_detaches_fails_the_run(engine, cluster):
    node = cluster.node(volumes_detach_in=None)
    node.pod_with_volume()

    run = engine.submit(node, volumes={"timeout": "1s"}).wait(45)

    assert (run.state, run.code, node.signals()) == ("failed", "VolumeDetachTimeout", [])
    assert f"{cluster.namespace}-data" in node.event("VolumeDetachTimeout")["note"]


def test_continue_signals_with_the_volume_attached_and_a_warning(engine, cluster):
    node = cluster.node(volumes_detach_in=None)
    node.pod_with_volume()

    run = engine.submit(node, volumes={"timeout": "1s", "on_timeout": "continue"}).wait(45)

    assert run.state == "succeeded"
    assert node.event("VolumeDetachTimeout")["type"] == "Warning"
    assert node.events("VolumesDetached") == []
