"""Who goes next, and who is refused, when intake is busy."""

import asyncio

import pytest
from structlog.testing import capture_logs

from nodemend.workers.intake.refusals import BusyError
from nodemend.workers.intake.slots import Slots, Usage
from nodemend.workers.intake.throttled_log import ThrottledLog


async def queue_up(slots, ranks, cancelled=()):
    """The indexes in the order in which they got the one slot, and those that were refused."""
    served = []

    async def wait(index, rank):
        async with slots.hold((rank,)):
            served.append(index)

    async with slots.hold():
        tasks = [asyncio.create_task(wait(index, rank)) for index, rank in enumerate(ranks)]
        await asyncio.sleep(0)
    for index in cancelled:
        tasks[index].cancel()
    results = await asyncio.gather(*tasks, return_exceptions=True)
    return served, [index for index, result in enumerate(results) if isinstance(result, BusyError)]


@pytest.mark.parametrize(
    ("ranks", "cancelled", "served", "refused"),
    [
        ([2, 1, 3], [], [1, 0, 2], []),
        ([5, 5, 5, 5, 1], [], [4, 2, 3], [0, 1]),
        ([1, 1, 1, 9], [], [2, 0, 1], [3]),
        ([1, 2, 3], [0, 1], [2], []),
    ],
)
def test_the_lowest_rank_goes_first_and_a_full_queue_refuses_the_highest(ranks, cancelled, served, refused):
    assert asyncio.run(queue_up(Slots(1, capacity=3, patience=45), ranks, cancelled)) == (served, refused)


@pytest.mark.parametrize("stream_rank", [4, 5])
def test_a_steady_stream_of_later_requests_starves_none(stream_rank):
    async def scenario():
        slots, served = Slots(1, capacity=8, patience=45), []

        async def send(name, rank, times):
            for _ in range(times):
                async with slots.hold((rank,)):
                    served.append(name)
                    await asyncio.sleep(0)

        async with slots.hold():
            tasks = [asyncio.create_task(send("early", 5, 1))]
            tasks += [asyncio.create_task(send("stream", stream_rank, 100)) for _ in range(3)]
            await asyncio.sleep(0)
        await asyncio.gather(*tasks)
        return served

    assert asyncio.run(scenario()).index("early") == 1


def test_a_wait_ends_in_a_refusal_and_loses_no_slot():
    async def scenario():
        slots = Slots(1, capacity=3, patience=0)
        async with slots.hold():
            with pytest.raises(BusyError):
                await slots.hold().__aenter__()
        return await queue_up(slots, [])

    assert asyncio.run(scenario()) == ([], [])


def test_a_slow_sender_loses_its_slot_to_one_that_waits():
    async def scenario():
        slots = Slots(1, capacity=1, patience=45)

        async def send(reading):
            async with slots.hold():
                return await slots.receive(reading, grace=0)

        never, at_once = asyncio.Event().wait(), asyncio.sleep(0, "read")
        return await asyncio.gather(send(never), send(at_once), return_exceptions=True)

    slow, quick = asyncio.run(scenario())

    assert (str(slow), quick) == ("the batch arrived too slowly; try again", "read")


def test_a_busy_host_and_then_a_busy_connection_rank_last():
    usage = Usage()
    for _ in range(100):
        usage.rank("10.0.0.1:1")

    assert usage.rank("10.0.0.2:1") < usage.rank("10.0.0.1:2") < usage.rank("10.0.0.1:1")


def test_a_flood_of_warnings_is_cut_short_and_hides_no_other():
    log = ThrottledLog()

    with capture_logs() as lines:
        for number in range(1000):
            log.warning("varied", number=number)
            log.warning("repeated")
        log.warning("rare")

    messages = [line["event"] for line in lines]
    assert [messages.count(message) for message in ("varied", "repeated", "rare")] == [20, 1, 1]
