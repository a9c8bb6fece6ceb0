"""Sends a streaming export's items as server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from time import monotonic, sleep

from par_wire.http.events import DONE_EVENT, EVENT_STREAM, item_event
from par_wire.http.exchange import Exchange
from par_worker._server.admission import AdmittedCall
from par_worker.context import CURRENT

# In a scope, once an export's event stream has begun.
STREAMS_EVENTS = "par.streams_events"
_LONGEST_TURN = 0.001  # Seconds for which a stream may hold the loop.
_HEADERS = [EVENT_STREAM, (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


async def send_stream(
    outputs: AsyncGenerator[bytes, None], call: AdmittedCall, exchange: Exchange
) -> None:
    """Each item is written at once. `WorkerApp` sends an error's, once the call is released."""
    send, rest_at = exchange.send, 0.0
    CURRENT.set(call.ctx)  # For the whole task, which spares the export setting it for each item.
    async with aclosing(outputs) as items:
        # Invalid input is refused here, while a status can still say so.
        if result := await anext(items):
            await exchange.reply_json(result)
            return
        call.streaming = True
        await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
        exchange.scope[STREAMS_EVENTS] = True
        async for item in items:
            if not exchange.send_now(event := item_event(item)):
                await send({"type": "http.response.body", "body": event, "more_body": True})
            # A generator that never awaits must hold up neither its items nor other calls.
            if monotonic() > rest_at or exchange.transport.get_write_buffer_size():
                await asyncio.sleep(0)
                if not rest_at and call.is_alone:
                    _let_the_reader_run()
                rest_at = monotonic() + _LONGEST_TURN
    await send({"type": "http.response.body", "body": DONE_EVENT})


def _let_the_reader_run() -> None:
    """Leave the core for some 50 µs, after the first item has been written.

    Linux often wakes a socket's reader on the writer's core, expecting the writer to sleep. The
    first item would then lie unread for as long as the handler keeps making more. `sched_yield`
    doesn't help, as it gives way only within the worker's own cgroup.
    """
    sleep(1e-6)
