"""A client's HTTP/1.1 connection: httptools parses its requests, and each becomes an `Exchange`.

It is fit to face any client with no proxy in front, so whatever a client can make it hold or wait
for has a limit.
"""

import asyncio
import math
import resource
from collections import deque
from typing import Any
from urllib.parse import unquote

import httptools

from par_wire.http.asgi import Scope
from par_wire.http.config import HostState
from par_wire.http.exchange import Exchange
from par_wire.http.flow import ClientConnection
from par_wire.http.heads import PLAIN_TEXT, error_head
from par_wire.http.messages import Headers

# An app may put a function in its scope under this key, to be called if the client leaves.
ON_DISCONNECT = "par.on_disconnect"
_LONGEST_HEAD = 128 * 1024
_MOST_PIPELINED = 256
# Past this share of the limit on open files, idle connections are closed, all but the newest few.
_CROWDED = 0.75
_IDLE_SPARED = 64


class HttpConnection(ClientConnection):
    def __init__(self, host: HostState) -> None:
        super().__init__(host.connections, host.client_timeout)
        self._host = host
        self._parser: Any = self._new_parser()
        # The request being read, and the one being answered. They differ if the client pipelines.
        self._latest: Exchange | None = None
        self._served: Exchange | None = None
        self._pipeline: deque[Exchange] = deque()
        self._url = b""
        self._headers: Headers = []
        self._in_body = False
        # Bytes since a request began or its body grew. httptools would collect headers without end.
        self._header_bytes = 0
        # The scope of the request being read, if it offers to upgrade to another protocol.
        self._upgrade: Scope | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        local, remote = transport.get_extra_info("sockname"), transport.get_extra_info("peername")
        self._server = (local, None) if isinstance(local, str) else _host_and_port(local)
        self._client = _host_and_port(remote)
        self._scheme = "https" if transport.get_extra_info("sslcontext") else "http"
        self._await_request()
        if self._host.client_timeout < math.inf and _is_short_of_descriptors(self.transport):
            self._close_longest_idle()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        served = self._served
        # These point back at us, so an unread body would otherwise wait for the garbage collector.
        self._parser = self._latest = self._served = None
        self._pipeline.clear()
        if served is not None:
            served.connection_lost()
            if served.disconnected and (notify := served.scope.get(ON_DISCONNECT)):
                notify()

    def shutdown(self) -> None:
        if self._latest is None or self._latest.response_complete:
            self.transport.close()
        else:
            self._latest.keep_alive = False

    def data_received(self, data: bytes) -> None:
        self._header_bytes += len(data)
        while data and not self.transport.is_closing():
            try:
                self._parser.feed_data(data)
                data = b""
            except httptools.HttpParserError:
                self._refuse(b"This is not a valid HTTP/1.1 request.")
            except httptools.HttpParserUpgrade as stop:
                assert self._upgrade is not None
                if dict(self._upgrade["headers"]).get(b"upgrade", b"").lower() == b"websocket":
                    self._become_websocket(self._upgrade)
                    return
                data = self._decline_upgrade(self._upgrade) + data[stop.args[0] :]
            if len(self._pipeline) > _MOST_PIPELINED:
                self._pipeline.clear()
                self.transport.abort()
        if self._header_bytes > _LONGEST_HEAD and not self.transport.is_closing():
            self._refuse(b"The request's headers are too large.")

    # httptools calls the `on_` methods from within `feed_data`. If one raises, it is a 400.

    def on_message_begin(self) -> None:
        self._url, self._headers, self._in_body = b"", [], False

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        # Trailers are dropped. As headers, they would have passed a proxy's checks and the app's.
        if not self._in_body:
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        self.alarm.clear()
        self._in_body = True
        parser, earlier, headers = self._parser, self._latest, self._headers
        named = dict(headers)
        if len(named) < len(headers) and sum(name == b"host" for name, _ in headers) > 1:
            # The gateway would check one, and the app use the other.
            raise ValueError("A request may have only one Host.")
        method, version = parser.get_method().decode(), parser.get_http_version()
        url = httptools.parse_url(b"/" if method == "CONNECT" else self._url)
        raw_path = url.path or b"/"
        path = raw_path.decode("ascii")
        scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": version,
            "method": method,
            "scheme": self._scheme,
            "server": self._server,
            "client": self._client,
            "root_path": "",
            "path": unquote(path) if "%" in path else path,
            "raw_path": raw_path,
            "query_string": url.query or b"",
            "headers": headers,
            "state": self._host.app_state.copy(),
        }
        if parser.should_upgrade():
            self._upgrade = scope  # `data_received` goes on from here.
            return
        keep_alive = version != "1.0" and parser.should_keep_alive()
        self._latest = exchange = Exchange(scope, self._host, self, keep_alive, self._answered)
        if b"expect" in named:
            exchange.expects_continue = named[b"expect"].lower() == b"100-continue"
        if earlier is None or earlier.response_complete:
            self._serve(exchange)
        else:
            self.pause_reading()
            self._pipeline.append(exchange)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if self._latest and not (self._upgrade or self._latest.response_complete):
            self._latest.add_to_body(body)

    def on_message_complete(self) -> None:
        if self._latest and not self._upgrade:
            self._latest.end_body()

    def _serve(self, exchange: Exchange) -> None:
        self._header_bytes = 0
        self._served = exchange
        self._task = exchange.task = self.loop.create_task(exchange.run_app())
        self._host.tasks.add(exchange.task)

    def _answered(self) -> None:
        if self.transport.is_closing():
            self.close()
            return
        self.resume_reading()
        if self._pipeline:
            self._serve(self._pipeline.popleft())
        else:
            self._await_request()

    def _await_request(self) -> None:
        """Start the idle timeout. Only a whole head stops it, so half a head can't hold us."""
        self.alarm.set(self.loop.time() + self._host.keep_alive, self.close)

    def _refuse(self, reason: bytes) -> None:
        """Close, with a 400 unless the client would read that as part of another response."""
        served = self._served
        if not served or served.response_complete or not served.response_started:
            self.transport.write(error_head(self._host, 400, PLAIN_TEXT, len(reason)) + reason)
        self.close()

    def _new_parser(self) -> httptools.HttpRequestParser:
        parser = httptools.HttpRequestParser(self)
        # Ignore what follows a request with `Connection: close`, so that it is still answered.
        if hasattr(parser, "set_dangerous_leniencies"):  # A project may pin httptools below 0.6.3.
            parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return parser

    def _become_websocket(self, scope: Scope) -> None:
        """Hand the transport over, with the head for the websockets library to read again."""
        # Imported here, so that a project that pins websockets below 11 loses only its WebSockets.
        from par_wire.http.websocket_connection import WebSocketConnection

        if self.write_paused or not self.is_idle():
            # The transport would not tell the successor that it is full, so nothing would limit it.
            self.transport.abort()
            return
        self.resume_reading()
        self.connection_lost(None)
        successor = WebSocketConnection(self._host, scope)
        self.transport.set_protocol(successor)
        successor.connection_made(self.transport)
        successor.data_received(self._head(scope, "1.1", self._headers))

    def _decline_upgrade(self, scope: Scope) -> bytes:
        """Return the request's head without its `Upgrade` header, to be parsed again.

        `curl --http2` and Java's client offer an upgrade, and the parser then skips their body.
        """
        if scope["method"] == "CONNECT":
            self._refuse(b"This server makes no tunnels.")
        self._parser, self._upgrade = self._new_parser(), None
        headers = [header for header in self._headers if header[0] != b"upgrade"]
        return self._head(scope, scope["http_version"], headers)

    def _head(self, scope: Scope, version: str, headers: Headers) -> bytes:
        start = b"%s %s HTTP/%s\r\n" % (scope["method"].encode(), self._url, version.encode())
        return start + b"".join(b"%s: %s\r\n" % header for header in headers) + b"\r\n"

    def _close_longest_idle(self) -> None:
        """Free descriptors for calls and workers. A quarter go at once, so that this is rare."""
        idle = [c for c in self._host.connections if isinstance(c, HttpConnection) and c.is_idle()]
        idle.sort(key=lambda each: each.alarm.due or 0)
        for connection in idle[:-_IDLE_SPARED][: len(idle) // 4]:
            connection.close()

    def is_idle(self) -> bool:
        answered = self._latest is None or self._latest.response_complete
        return answered and not self.transport.is_closing()


def _host_and_port(address: Any) -> tuple[str, int] | None:
    return (address[0], address[1]) if isinstance(address, tuple) else None


def _is_short_of_descriptors(transport: asyncio.Transport) -> bool:
    """A new descriptor takes the lowest free number, so its number tells how many are in use."""
    end = transport.get_extra_info("socket")
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return end is not None and bool(0 < limit * _CROWDED < end.fileno())
