"""The work queue, in virtual time."""

import asyncio

import pytest
from structlog.testing import capture_logs

from marram.reconcile.queue import SETTLED, Outcome, WorkQueue, waker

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


async def test_a_pass_that_keeps_failing_logs_its_error_once_until_it_has_succeeded():
    async def behave(number):
        if number == 10:
            return Outcome(again_in=1)
        raise OSError(f"busy after {number * 1.3} s" if number % 3 else "no space")

    queue, times = recording(behave)
    with capture_logs() as lines:
        queue.wake("a")
        await asyncio.sleep(50)
        assert len(times) == 9
        assert [str(line["exc_info"]) for line in lines] == ["busy after 1.3 s", "no space"]
        await asyncio.sleep(300)
    await queue.close()
    assert [line["log_level"] for line in lines] == ["error", "error", "info", "error", "error"]


async def test_a_failing_pass_that_wakes_itself_does_not_spin():
    async def behave(_):
        waker.get()()
        raise TimeoutError

    queue, times = recording(behave)
    queue.wake("a")
    await asyncio.sleep(4)
    await queue.close()
    assert times == [0, 0, 0, 0, 0.8, 1.8, 2.8, 3.8]
    assert queue.waits["a"].endswith("TimeoutError")


async def test_a_wake_does_not_wait_out_the_back_off():
    async def behave(number):
        if number < 10:
            raise OSError("busy")
        return SETTLED

    queue, times = recording(behave)
    queue.wake("a")
    await asyncio.sleep(30)
    queue.wake("a")
    await asyncio.sleep(0.01)
    assert (times[-2:], queue.waits, queue.failing) == ([25.5, 30], {}, {})
