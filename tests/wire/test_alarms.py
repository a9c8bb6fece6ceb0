"""The call path's timeouts, which share timers between calls."""

import asyncio

import pytest

from par_wire.alarms import Alarm, TimeLimit


async def test_an_alarm_that_was_put_off_rings_only_at_its_new_time():
    loop = asyncio.get_running_loop()
    alarm, rang = Alarm(loop), loop.create_future()
    alarm.set(loop.time() + 0.01, lambda: rang.set_result("first"))
    due = loop.time() + 0.05
    alarm.set(due, lambda: rang.set_result(loop.time()))
    assert await rang >= due - 0.002


async def test_an_alarm_that_was_brought_forward_does_not_wait_for_its_old_time():
    loop = asyncio.get_running_loop()
    alarm, rang = Alarm(loop), asyncio.Event()
    alarm.set(loop.time() + 3600, rang.set)
    alarm.set(loop.time(), rang.set)
    assert await asyncio.wait_for(rang.wait(), 30)


async def test_a_cleared_alarm_is_silent_and_can_be_set_again():
    loop = asyncio.get_running_loop()
    alarm, rings, later = Alarm(loop), [], asyncio.Event()
    alarm.set(loop.time(), lambda: rings.append("cleared"))
    alarm.clear()
    loop.call_later(0.01, lambda: alarm.set(loop.time(), later.set))
    await later.wait()
    assert rings == []


async def test_a_limit_cancels_its_own_task_and_not_the_last_to_use_the_alarm():
    loop, spare, finish = asyncio.get_running_loop(), [], asyncio.Event()

    async def quick():
        TimeLimit(loop, spare, 0.001).end()
        await finish.wait()
        return "untouched"

    async def slow():
        assert len(spare) == 1
        limit = TimeLimit(loop, spare, 0.02)
        with pytest.raises(asyncio.CancelledError):
            await asyncio.Future()
        limit.end()
        finish.set()
        return limit.expired(), asyncio.current_task().cancelling()

    assert await asyncio.gather(quick(), slow()) == ["untouched", (True, 0)]


async def test_a_paused_limit_cancels_nothing_until_its_own_task_restarts_it():
    loop = asyncio.get_running_loop()
    limit = TimeLimit(loop, [], 0)
    limit.pause()
    limit.reschedule(loop.time())
    assert limit.when() is None

    async def restart():
        return limit.restart(0)

    assert not await asyncio.create_task(restart())
    assert await restart()
    with pytest.raises(asyncio.CancelledError):
        await asyncio.Future()
    limit.pause()
    assert (limit.expired(), asyncio.current_task().cancelling()) == (True, 0)
    assert not await restart()
