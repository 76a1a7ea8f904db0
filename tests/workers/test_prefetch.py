import pytest

from nodemend.workers.prefetch import prefetch_count, slow_steps


@pytest.mark.parametrize(
    ("age", "known", "quiet_for", "slow"),
    [
        (0.05, False, 5, False),
        (0.3, False, 0.3, True),
        (4, False, 0, False),
        (5, False, 0, True),
        (0.4, True, 0, True),
    ],
)
def test_a_step_is_slow_if_it_is_old_or_the_worker_only_waits(age, known, quiet_for, slow):
    assert slow_steps({"a": age}, {"a", "ended"} if known else set(), quiet_for) == ({"a"} if slow else set())


@pytest.mark.parametrize(("slow", "count"), [(0, 8), (8, 24), (200, 256)])
def test_slow_steps_make_room_up_to_a_limit(slow, count):
    assert prefetch_count(8, slow) == count
