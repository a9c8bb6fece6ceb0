"""uvicorn's HTTP connection, made quicker, and fit to face any client with no proxy in front."""

import asyncio
import math
import resource
from typing import Any, cast
from urllib.parse import unquote

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from par_wire.alarms import Alarm
from par_wire.http.config import HostConfig
from par_wire.http.cycle import Cycle
from par_wire.http.unread import UnreadWatch

# An app may put a function in its scope under this key, to be called if the client leaves.
ON_DISCONNECT = "par.on_disconnect"
_LONGEST_HEAD = 128 * 1024
_MOST_PIPELINED = 256
# Past this share of the limit on open files, idle connections are closed, all but the newest few.
_CROWDED = 0.75
_IDLE_SPARED = 64


class Connection(HttpToolsProtocol):
    config: HostConfig
    # The request being read, and the one being answered. They differ if the client pipelines.
    cycle: Cycle
    _served: Cycle | None = None
    # Since a request began or its body grew. httptools would collect headers without end.
    _header_bytes = 0
    # A request that offers an upgrade is not served as it is, since its body would be lost.
    _offers_upgrade = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle = Alarm(self.loop)
        self._unread = UnreadWatch(transport, self.config.client_timeout)
        self._await_request()
        if self.config.client_timeout < math.inf and _is_crowded(transport):
            self._close_longest_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle.close()
        self._unread.stop()
        self.cycle, self._served = self._served, None  # type: ignore[assignment]
        super().connection_lost(exc)
        if self.cycle is not None and self.cycle.disconnected:
            scope: Any = self.cycle.scope
            if notify := scope.get(ON_DISCONNECT):
                notify()
        # The cycle points back at us, so its unread body would wait for the collector.
        self.cycle = None  # type: ignore[assignment]
        self.pipeline.clear()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._unread.start(self._served.task if self._served else None)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unread.resumed()

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        while data and not self.transport.is_closing():
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserError:
                self.send_400_response("This is not a valid HTTP/1.1 request.")
            except httptools.HttpParserUpgrade as stop:
                if self._get_upgrade() == b"websocket":
                    self._idle.close()
                    self._unread.stop()
                    self.handle_websocket_upgrade()
                    return
                data = self._decline_upgrade() + data[stop.args[0] :]
            if len(self.pipeline) > _MOST_PIPELINED:
                self.pipeline.clear()
                self.transport.abort()
        if self._header_bytes > _LONGEST_HEAD and not self.transport.is_closing():
            self.send_400_response("The request's headers are too large.")

    def on_headers_complete(self) -> None:
        self._idle.clear()
        parser, earlier = self.parser, self.cycle
        scope: Any = self.scope
        scope["method"] = parser.get_method().decode("ascii")
        scope["http_version"] = version = parser.get_http_version()
        self._offers_upgrade = parser.should_upgrade()
        if self._offers_upgrade:
            return
        url = httptools.parse_url(self.url)
        path = url.path.decode("ascii")
        scope["path"] = unquote(path) if "%" in path else path
        scope["raw_path"] = url.path
        scope["query_string"] = url.query or b""
        self.cycle = Cycle(
            scope,
            self.transport,
            self.flow,
            self.server_state.default_headers,
            self.expect_100_continue,
            version != "1.0" and parser.should_keep_alive(),
            self.on_response_complete,
            self._idle,
            self.config.client_timeout,
        )
        if version == "1.0":
            self.cycle.send_without_chunks()
        if earlier is None or earlier.response_complete:
            self._serve(self.cycle)
        else:
            self.flow.pause_reading()
            self.pipeline.appendleft((self.cycle, self.app))

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if not (self._offers_upgrade or self.cycle.response_complete):
            self.cycle.add_to_body(body)

    def on_message_complete(self) -> None:
        if not self._offers_upgrade:
            self.cycle.end_body()

    def on_response_complete(self) -> None:
        if self.transport.is_closing():
            self._unread.close_when_read()
            return
        self.flow.resume_reading()
        if self.pipeline:
            self._serve(cast(Cycle, self.pipeline.pop()[0]))
        else:
            self._await_request()

    def _serve(self, cycle: Cycle) -> None:
        self._header_bytes = 0
        self._served = cycle
        cycle.task = self.loop.create_task(cycle.serve(self.app, self.tasks))
        self.tasks.add(cycle.task)

    def _await_request(self) -> None:
        """Only a whole head counts, or half of one would hold the connection for ever."""
        self._idle.set(self.loop.time() + self.timeout_keep_alive, self._unread.close_when_read)

    def _close_longest_idle(self) -> None:
        """Keep descriptors for calls and workers. A quarter go at once, so that this is rare."""
        idle = [each for each in self.connections if isinstance(each, Connection) and each._is_idle]
        idle.sort(key=lambda each: each._idle.due or 0)
        for connection in idle[:-_IDLE_SPARED][: len(idle) // 4]:
            connection._unread.close_when_read()

    @property
    def _is_idle(self) -> bool:
        answered = self.cycle is None or self.cycle.response_complete
        return answered and not self.transport.is_closing()

    def _decline_upgrade(self) -> bytes:
        """The head without its offer, to parse again. `curl --http2` and Java's client make one."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":
            self.send_400_response("This server makes no tunnels.")
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        lines = (b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        return b"%s %s HTTP/%s\r\n%s\r\n" % (method, self.url, version, b"".join(lines))


def _is_crowded(transport: asyncio.Transport) -> bool:
    """A new descriptor takes the lowest free number, so its number tells how many are in use."""
    end = transport.get_extra_info("socket")
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return end is not None and bool(0 < limit * _CROWDED < end.fileno())
