"""uvicorn's HTTP connection, made fit to face any client with no other proxy in front."""

from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

_LONGEST_HEAD = 128 * 1024
_MOST_PIPELINED = 256


class Connection(HttpToolsProtocol):
    # Since a request began or its body grew. httptools would collect headers without end.
    _header_bytes = 0

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        self._header_bytes += len(data)
        while data and not self.transport.is_closing():
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserError:
                self.send_400_response("This is not a valid HTTP/1.1 request.")
            except httptools.HttpParserUpgrade as stop:
                if self._get_upgrade() == b"websocket":
                    self.handle_websocket_upgrade()
                    return
                data = self._decline_upgrade() + data[stop.args[0] :]
            if len(self.pipeline) > _MOST_PIPELINED:
                self.pipeline.clear()
                self.transport.abort()
        if self._header_bytes > _LONGEST_HEAD and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def _should_upgrade(self) -> bool:
        """Keeps uvicorn from serving any request that offers one, as it would lose the body."""
        return True

    def _decline_upgrade(self) -> bytes:
        """The head without its offer, to parse again. `curl --http2` and Java's client make one."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self.send_400_response("This server makes no tunnels.")
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        lines = (b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(lines))

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._header_bytes = 0
        if cycle.scope["http_version"] == "1.0":
            _send_without_chunks(cycle)
        super()._start_asgi_task(cycle, app)


def _send_without_chunks(cycle: RequestResponseCycle) -> None:
    """HTTP/1.0 has none: a reply of unknown length ends where its connection does."""
    send, has_length = cycle.send, False

    async def send_plain(message: Any) -> None:
        nonlocal has_length
        if message["type"] == "http.response.start":
            has_length = any(name == b"content-length" for name, _ in message.get("headers", ()))
            cycle.chunked_encoding = None if has_length else False
        elif not has_length:
            cycle.expected_content_length = len(message.get("body", b""))
        await send(message)

    cycle.send = send_plain  # type: ignore[method-assign]
