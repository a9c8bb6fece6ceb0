import asyncio

import pytest

from par_supervisor.bodies import LARGE, memory
from par_supervisor.bodies.memory import BodyMemory
from par_wire.errors import AgentError

MB = 2**20


async def refusal_of(lease, size):
    with pytest.raises(AgentError, match="--max-body-memory") as caught:
        await lease.cover(size)
    return caught.value.status


async def test_past_the_bound_a_large_body_is_refused_and_a_small_one_passes():
    room = BodyMemory(4 * MB)
    with room.lease("ada") as held:
        await held.cover(4 * MB)
        assert await refusal_of(room.lease("bob", patience=0), LARGE + 1) == 503
        await room.lease("bob", patience=0).cover(LARGE)
        waiting = asyncio.create_task(room.lease("bob").cover(4 * MB))
        await asyncio.sleep(0)
        assert not waiting.done()
    await waiting


async def test_one_caller_gets_half_and_its_other_agents_get_their_own():
    room = BodyMemory(4 * MB)
    await room.lease("ada", "first").cover(2 * MB)
    assert await refusal_of(room.lease("ada", "first", patience=0), MB) == 503
    await room.lease("ada", "second", patience=0).cover(2 * MB)


async def test_a_cancelled_wait_holds_nothing():
    room = BodyMemory(MB)
    with room.lease("ada") as held:
        await held.cover(MB)
        waiting = asyncio.create_task(room.lease("bob").cover(MB))
        await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
    assert (room.leases, room.waiting) == (set(), [])


async def test_a_slow_client_loses_its_room_to_another_caller_before_its_own(monkeypatch):
    monkeypatch.setattr(memory, "_SLOW_FOR_OTHERS", 0)
    room = BodyMemory(MB)

    async def dribble():
        with room.lease("ada") as lease:
            await lease.cover(MB)
            async with lease.waiting_for_client():
                await asyncio.Event().wait()

    slow = asyncio.create_task(dribble())
    await asyncio.sleep(0)
    assert await refusal_of(room.lease("ada", patience=0.01), MB) == 503
    await room.lease("bob").cover(MB)
    assert slow.exception().status == 408
