"""The order and the amount in which runs leave the due set."""

from nodemend._store import heartbeats, schedule
from nodemend.tasks.app import FENCE_QUEUE, QUEUE
from tests.harness.waiting import until


def test_the_queue_has_room_for_64_messages_a_worker_and_for_as_many_without_one(stopped):
    redis = stopped.redis
    for number in range(200):
        schedule.wake(redis, f"gpu-{number}")
    redis.lpush(QUEUE, *range(10))
    room = []
    for worker in ("first", "second", "third"):
        room.append(len(schedule.due(redis, QUEUE)[0]))
        heartbeats.heartbeat(redis, worker, 600)

    assert room == [54, 54, 118]


def test_a_run_keeps_its_turn_when_it_is_woken_again(stopped):
    for node, head_start in [("z", 0), ("y", 0), ("new", 60), ("z", 0), ("new", 0)]:
        schedule.wake(stopped.redis, node, head_start)

    assert schedule.due(stopped.redis, QUEUE)[0] == ["new", "z", "y"]


def test_a_new_run_goes_ahead_of_a_backlog(stopped, cluster):
    stopped.configure({})
    stopped.spawn("controller").wait_until(stopped.client.fleet)
    stopped.redis.lpush(QUEUE, *range(64))
    schedule.wake(stopped.redis, "earlier")

    stopped.submit(node := cluster.node())

    until(lambda: node.name in schedule.scheduled(stopped.redis))
    assert stopped.redis.zrange("nodemend:v1:due", 0, -1) == [node.name, "earlier"]


def test_a_fence_passes_a_full_queue(stopped, cluster, rack):
    stopped.configure({"providers": {"bmc": rack.provider}})
    stopped.spawn("controller").wait_until(stopped.client.fleet)
    stopped.redis.lpush(QUEUE, *range(64))
    (node := rack.node(cluster)).die()

    stopped.submit(node, remediate={"provider": "bmc"})

    until(lambda: stopped.redis.llen(FENCE_QUEUE))
    assert stopped.redis.llen(QUEUE) == 64


def test_the_fences_queue_is_bounded_too(stopped):
    names = [f"gpu-{number}" for number in range(10)]
    for name in names[1:]:
        schedule.wake(stopped.redis, name)
    stopped.redis.lpush(FENCE_QUEUE, *range(60))

    assert schedule.due_among(stopped.redis, names, FENCE_QUEUE) == names[1:5]
