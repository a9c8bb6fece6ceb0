"""uvicorn's WebSocket connection, which here does not outlast a client that never reads."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from par_wire.http.config import HostConfig
from par_wire.http.unread import UnreadWatch


class WebSocketConnection(WebSocketsSansIOProtocol):
    config: HostConfig
    _task: asyncio.Task[Any] | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._unread = UnreadWatch(cast(asyncio.Transport, transport), self.config.client_timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unread.stop()
        super().connection_lost(exc)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread.start(self._task)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unread.resumed()

    async def run_asgi(self) -> None:
        self._task = asyncio.current_task()
        await super().run_asgi()
        if not self.disconnected and self.transport.get_write_buffer_size():
            self._unread.close_when_read()
