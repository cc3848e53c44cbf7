"""The work queue, in virtual time."""

import asyncio

import pytest

from marram.reconcile.queue import SETTLED, Outcome, WorkQueue

pytestmark = pytest.mark.looptime


def recording(behave):
    loop, times = asyncio.get_running_loop(), []
    start = loop.time()

    async def reconcile(key):
        times.append(round(loop.time() - start, 3))
        return await behave(len(times))

    return WorkQueue("test", reconcile), times


async def test_wakes_during_a_pass_make_exactly_one_more():
    queue, times = recording(lambda _: asyncio.sleep(10, SETTLED))
    for _ in range(5):
        queue.wake("a")
        await asyncio.sleep(1)
    await asyncio.sleep(100)
    assert times == [0, 10]


async def test_a_pass_comes_again_when_it_asked_to():
    async def behave(number):
        return Outcome("the tide", 7) if number == 1 else SETTLED

    queue, times = recording(behave)
    queue.wake("a")
    await asyncio.sleep(1)
    assert queue.waits == {"a": "the tide"}
    await asyncio.sleep(100)
    assert (times, queue.waits) == ([0, 7], {})


async def test_failures_back_off_to_a_limit_and_show_their_cause():
    async def behave(_):
        raise OSError("no space")

    queue, times = recording(behave)
    queue.wake("a")
    await asyncio.sleep(200)
    await queue.close()
    assert times[:4] == [0, 0.1, 0.3, 0.7]
    assert times[-1] - times[-2] == pytest.approx(30)
    assert "no space" in queue.waits["a"]
