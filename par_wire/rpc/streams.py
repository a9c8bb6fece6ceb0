"""Writes a gRPC stream that may be interrupted, so that it can still be ended with an error."""

import asyncio
import contextlib
from typing import Any

import grpc

from par_wire.rpc.status import Call, write_message


class StreamWriter:
    """grpc.aio notes that a call's headers are sent only once the write that has them returns.

    If that write is cancelled, `abort` sends them again and fails, and the caller waits for ever.
    So the headers go first, by themselves, and a cancellation waits for them.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._headers: asyncio.Task[None] | None = None

    async def write(self, message: Any) -> None:
        if self._headers is None:
            self._headers = asyncio.create_task(self._send_headers())
            try:
                await asyncio.shield(self._headers)
            finally:
                await self._headers
        await write_message(self._call, message)

    async def _send_headers(self) -> None:
        with contextlib.suppress(grpc.aio.BaseError):  # The caller left, which the write shows too.
            await self._call.send_initial_metadata(())
