"""What takes an intent's whole 30 s to see."""

import threading
import time

from tests.harness.waiting import until


def test_after_a_crash_nothing_is_sent_or_restored_until_the_intent_has_expired(stopped, cluster):
    stopped.start()
    far_end, go = stopped.far_end, threading.Event()
    far_end.answer = lambda _: go.wait(45) and None
    silent, rebooting = nodes = [cluster.node(), cluster.node()]
    runs = [stopped.submit(node, remediate=far_end.policy) for node in nodes]
    until(lambda: len(far_end.calls) == 2)
    first = {call.node: call.began for call in far_end.calls}

    stopped.worker.kill()
    go.set()
    rebooting.reboot()
    stopped.spawn("worker")

    stopped.reaches(silent, stage="remediate", code="ProviderCallPending")
    stopped.reaches(rebooting, stage="restore", code="ProviderCallPending")
    assert runs[1].wait(60).ended.timestamp() > first[rebooting.name] + 25
    stopped.reaches(silent, code="PlatformWorking")
    [again] = far_end.calls[2:]
    assert (again.node, again.began > first[silent.name] + 25) == (silent.name, True)
    silent.reboot()
    assert runs[0].wait(45).state == "succeeded"


def test_a_call_that_outlasts_its_intent_is_not_repeated_though_its_lease_is_lost(stopped, cluster):
    stopped.start()
    far_end, go, node = stopped.far_end, threading.Event(), cluster.node()
    far_end.answer = lambda _: go.wait(80) and None
    run = stopped.submit(node, remediate=far_end.policy)
    [call] = until(lambda: far_end.calls)
    stopped.spawn("worker", "--name", "second")
    until(lambda: time.time() > call.began + 31)

    stopped.redis.delete(f"nodemend:v1:step:{node.name}")

    assert stopped.reaches(node, code="ProviderCallPending").details == ("a call to it has not returned yet",)
    go.set()
    stopped.reaches(node, code="PlatformWorking")
    node.reboot()
    assert (run.wait(45).state, len(far_end.calls)) == ("succeeded", 1)
