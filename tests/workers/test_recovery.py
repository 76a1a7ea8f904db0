"""A run outlives any process, and signals once."""

import signal

from tests.harness.engine import LEASE
from tests.harness.waiting import until

STAGES = {
    "drain": ("PodsStopping", lambda node: node.behave(pods_stop_in=0)),
    "detach_volumes": ("VolumesAttached", lambda node: node.behave(volumes_detach_in=0)),
    "remediate": ("AwaitingPlatform", lambda node: node.reboot(ready="False")),
    "verify": ("NodeUnhealthy", lambda node: node.cluster.machines.report(node.name, "True")),
}


def one_run_in_each_stage(engine, cluster):
    """Returns the nodes, their runs, and a function that lets them all finish."""
    nodes = [cluster.node(pods_stop_in=None, volumes_detach_in=None, platform_acts_in=None) for _ in STAGES]
    for number, node in enumerate(nodes):
        node.pod_with_volume(f"data-{number}")
    runs = [engine.submit(node) for node in nodes]
    for number, (code, let_go) in enumerate(STAGES.values()):
        for node in nodes[number:]:
            engine.reaches(node, code=code)
        for node in nodes[number + 1 :]:
            let_go(node)

    def let_all_go():
        for node in nodes:
            node.behave(pods_stop_in=0, volumes_detach_in=0, platform_acts_in=0)
        cluster.machines.report(nodes[-1].name, "True")

    return nodes, runs, let_all_go


def assert_all_succeed(nodes, runs):
    assert [run.wait(60).state for run in runs] == ["succeeded"] * len(runs)
    assert [(len(node.signals()), node.cordoned, node.marks) for node in nodes] == [(1, False, [])] * len(nodes)


def test_a_run_survives_kill_9_of_a_worker_that_holds_its_step_in_each_stage(stopped, cluster, proxy):
    """The worker is killed as it makes the write that would end the stage."""
    stopped.start()
    stopped.worker.kill()
    node, killed_in = cluster.node(pods_stop_in=None, volumes_detach_in=None, platform_acts_in=None), []
    node.pod_with_volume()

    def kill_at_the_write(request):
        if request.method == "PATCH":
            stopped.worker.process.kill()
            killed_in.append(node.labels["nodemend.io/stage"])
            return 503
        return None

    run = stopped.submit(node)
    for code, let_go in STAGES.values():
        proxy.refuse = lambda _: None
        stopped.worker = stopped.spawn("worker", env=proxy.env)
        stopped.reaches(node, code=code)
        proxy.refuse = kill_at_the_write
        let_go(node)
        until(lambda: stopped.worker.exit_code)
    stopped.spawn("worker")

    assert killed_in == [*STAGES]
    assert_all_succeed([node], [run])


def test_runs_survive_kill_9_of_the_controller(engine, cluster):
    nodes, runs, let_all_go = one_run_in_each_stage(engine, cluster)

    engine.controller.kill()
    let_all_go()
    engine.spawn("controller")

    assert_all_succeed(nodes, runs)
    assert runs[0].refresh().timeline[0].stage == "drain"


def test_runs_survive_redis_coming_back_empty(engine, cluster):
    nodes, runs, let_all_go = one_run_in_each_stage(engine, cluster)

    let_all_go()
    engine.lose_redis()

    assert_all_succeed(nodes, runs)
    assert [child.exit_code for child in engine.children] == [None, None]


def test_runs_survive_a_flush_that_breaks_no_connection(engine, cluster):
    nodes, runs, let_all_go = one_run_in_each_stage(engine, cluster)

    engine.redis.flushall()
    until(lambda: len(engine.client.runs()) == len(runs))
    let_all_go()

    assert_all_succeed(nodes, runs)


def test_a_replayed_request_signals_no_second_time(engine, cluster):
    node = cluster.node()
    engine.stop()
    run = engine.submit(node)
    [(_, entry)] = engine.redis.xrange("nodemend:v1:intake")
    engine.restart()
    assert run.wait(45).state == "succeeded"

    engine.redis.xadd("nodemend:v1:intake", entry)
    until(lambda: not engine.redis.xlen("nodemend:v1:intake"))

    assert (run.refresh().state, len(node.signals()), node.marks) == ("succeeded", 1, [])


def test_a_request_that_is_replayed_after_its_node_has_gone_keeps_its_outcome(engine, cluster):
    node = cluster.node()
    engine.stop()
    runs = [engine.submit(node, "terminate") for _ in range(2)]  # the second joins the first
    entries = engine.redis.xrange("nodemend:v1:intake")
    engine.restart()
    assert runs[0].wait(45).state == "succeeded"

    for _, entry in entries:
        engine.redis.xadd("nodemend:v1:intake", entry)
    engine.await_intake()

    assert [run.refresh().state for run in runs] == ["succeeded"] * 2
    assert [run.state for run in engine.client.history(node.name)] == ["succeeded"]


def test_a_request_for_an_earlier_node_of_the_name_is_skipped(engine, cluster):
    old = cluster.node()
    engine.stop()
    run = engine.submit(old)
    old.remove()
    until(lambda: engine.redis.time()[0] > run.created.timestamp())
    new = cluster.node(name=old.name)

    engine.restart()

    assert (run.wait(45).code, new.marks) == ("NodeReplaced", [])


def test_downtime_past_the_deadline_does_not_fail_finished_work(engine, cluster):
    node = cluster.node(platform_acts_in=None)
    run = engine.submit(node, remediate={"timeout": "3s"})
    deadline = engine.reaches(node, code="AwaitingPlatform").deadline.timestamp()
    engine.stop()
    node.reboot()
    until(lambda: engine.redis.time()[0] > deadline)

    engine.restart()

    assert run.wait(45).state == "succeeded"
    assert node.events("RemediationTimeout") == []


def test_a_termination_that_ends_while_the_engine_is_down_is_reported_and_keeps_its_place(engine, cluster):
    node = cluster.node(platform_acts_in=None)
    run = engine.submit(node, "terminate")
    engine.reaches(node, code="AwaitingPlatform")
    engine.stop()
    engine.lose_redis()
    node.remove()

    engine.restart()

    assert run.wait(45).state == "succeeded"
    assert node.event("RemediationSucceeded")
    assert node.name in cluster.places()


def test_a_standby_takes_over_and_a_stopping_leader_hands_over(engine, cluster):
    first = engine.controller
    engine.configure({})
    standby = engine.spawn("controller")
    node = cluster.node(platform_acts_in=None)
    run = engine.submit(node)
    engine.reaches(node, code="AwaitingPlatform")

    first.process.send_signal(signal.SIGTERM)
    node.reboot()

    assert_all_succeed([node], [run])
    assert first.process.wait(30) == 0
    until(lambda: f"-{standby.process.pid}-" in cluster.objects.get(LEASE)["spec"]["holderIdentity"])
