"""Writes a gRPC stream that may be interrupted, so that it can still be ended with an error."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import Any

import grpc

from par_wire.rpc.status import Call
from par_wire.stalls import WAITING_SINCE


class StreamWriter:
    """grpc.aio notes that a call's headers are sent only once the write that has them returns.

    If that write is cancelled, `abort` sends them again and fails, and the caller waits for ever.
    So the headers go first, by themselves, and a cancellation waits for them.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._begun = False

    async def begin(self, metadata: Sequence[tuple[str, Any]] = ()) -> None:
        """Send the headers. The first `write` does so, if nothing else has."""
        self._begun = True
        sending = asyncio.create_task(self._send_headers(tuple(metadata)))
        try:
            await asyncio.shield(sending)
        finally:
            await sending

    async def write(self, message: Any) -> None:
        """Notes since when the write has waited, which reveals a stream that nobody reads."""
        if not self._begun:
            await self.begin()
        task = asyncio.current_task()
        WAITING_SINCE[task] = time.monotonic()
        try:
            await self._call.write(message)
        except grpc.aio.InternalError:  # The caller left while the write waited.
            raise asyncio.CancelledError from None
        finally:
            WAITING_SINCE.pop(task, None)

    async def _send_headers(self, metadata: tuple[tuple[str, Any], ...]) -> None:
        # The caller has left, which the write shows too; or an agent's handler has sent its own.
        with contextlib.suppress(grpc.aio.BaseError, RuntimeError):
            await self._call.send_initial_metadata(metadata)
