"""A client's WebSocket connection, as the `receive` and `send` of an ASGI app.

The websockets library's `ServerProtocol` checks the handshake and reads and writes the frames.
"""

import asyncio
from collections.abc import Iterable
from email.utils import formatdate

from websockets.datastructures import Headers
from websockets.extensions.permessage_deflate import ServerPerMessageDeflateFactory
from websockets.frames import CloseCode, Frame, Opcode
from websockets.http11 import Request, Response
from websockets.protocol import State
from websockets.server import ServerProtocol

from par_wire.http.asgi import Message, Scope
from par_wire.http.config import HostState, log
from par_wire.http.flow import ClientConnection
from par_wire.http.heads import PHRASES, PLAIN_TEXT, check_header

# Pings keep proxies from closing a quiet connection. No pong is demanded, because a handler may
# hold its event loop for the whole of its timeout.
PING_INTERVAL = 20.0
_CLOSE_TIMEOUT = 10.0
# Each ping is answered at once, so a client that never reads could fill our memory with pongs.
_MOST_UNREAD_PONGS = 1024
# Small windows, so that a compressed connection takes tens of kilobytes and not hundreds.
_COMPRESSION = ServerPerMessageDeflateFactory(
    server_max_window_bits=12, client_max_window_bits=12, compress_settings={"memLevel": 5}
)


class WebSocketClosed(OSError):
    """The app sent to a client that has gone. ASGI asks for a subclass of OSError."""


class WebSocketConnection(ClientConnection):
    def __init__(self, host: HostState, http_scope: Scope) -> None:
        super().__init__(host.connections, host.client_timeout)
        self._host = host
        self._scope = {key: value for key, value in http_scope.items() if key != "method"}
        self._protocol = ServerProtocol(
            extensions=[_COMPRESSION], max_size=host.max_message, logger=log
        )
        self._incoming: asyncio.Queue[Message] = asyncio.Queue()
        self._fragments = bytearray()  # Of the message that is arriving.
        self._is_text = False
        self._unread_pongs = 0
        self._denial: Response | None = None
        self._accepted = self._closed_by_app = self._lost = False

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._lost = True
        code = CloseCode.NO_STATUS_RCVD if self._accepted else CloseCode.ABNORMAL_CLOSURE
        self._incoming.put_nowait({"type": "websocket.disconnect", "code": int(code)})

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unread_pongs = 0

    def shutdown(self) -> None:
        if self._protocol.state is State.OPEN:
            self._incoming.put_nowait({"type": "websocket.disconnect", "code": 1012})
            self._protocol.send_close(CloseCode.SERVICE_RESTART)
            self._flush()
        self._end()

    def data_received(self, data: bytes) -> None:
        protocol = self._protocol
        protocol.receive_data(data)
        for event in protocol.events_received():
            if isinstance(event, Request):
                self._begin(event)
            elif isinstance(event, Frame) and event.opcode is Opcode.PING and self.write_paused:
                self._unread_pongs += 1
            elif isinstance(event, Frame) and not self._take_frame(event):
                break
        if self._unread_pongs > _MOST_UNREAD_PONGS:
            self.transport.abort()
            return
        # The client's close frame, or ours if the client broke the protocol or a limit.
        if not self._closed_by_app and (close := protocol.close_rcvd or protocol.close_sent):
            self._tell_app_of_close(close.code, close.reason)
        if protocol.handshake_exc is None:
            self._flush()
        else:  # The library has a response ready for only some of the heads that it can't read.
            fallback = protocol.reject(400, "This is not a valid WebSocket handshake.\n")
            self.transport.write(b"".join(protocol.data_to_send()) or fallback.serialize())
            self.close()

    def _begin(self, request: Request) -> None:
        self._handshake = self._protocol.accept(request)
        if self._handshake.status_code != 101:
            self._protocol.send_response(self._handshake)
            return
        offers = request.headers.get_all("Sec-WebSocket-Protocol")
        self._scope |= {
            "type": "websocket",
            "asgi": {"version": "3.0", "spec_version": "2.4"},
            "scheme": "wss" if self._scope["scheme"] == "https" else "ws",
            "subprotocols": [name.strip() for offer in offers for name in offer.split(",")],
            "extensions": {"websocket.http.response": {}},
        }
        self._incoming.put_nowait({"type": "websocket.connect"})
        self._task = self.loop.create_task(self._run_app())
        self._host.tasks.add(self._task)
        self._task.add_done_callback(self._host.tasks.discard)

    def _take_frame(self, frame: Frame) -> bool:
        """Queue the message that this frame completes. False if that fails the connection."""
        if self._closed_by_app or frame.opcode not in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
            return True
        if frame.opcode is not Opcode.CONT:
            self._is_text = frame.opcode is Opcode.TEXT
        if not frame.fin:
            self._fragments += frame.data
            return True
        data = bytes(self._fragments + frame.data if self._fragments else frame.data)
        self._fragments.clear()
        try:
            content: Message = {"text": data.decode()} if self._is_text else {"bytes": data}
        except UnicodeDecodeError:
            self._protocol.fail(CloseCode.INVALID_DATA)
            return False
        self._incoming.put_nowait({"type": "websocket.receive", **content})
        self.pause_reading()  # Until the app has caught up.
        return True

    async def _run_app(self) -> None:
        try:
            await self._host.app(self._scope, self._receive, self._send)
            if self._is_unanswered():
                log.error("The ASGI app returned without accepting or refusing its WebSocket.")
        except WebSocketClosed:
            pass
        except BaseException:
            log.exception("Exception in ASGI application\n")
        if not (self._closed_by_app or self._lost):
            self._end()

    async def _receive(self) -> Message:
        message = await self._incoming.get()
        if self._incoming.empty() and not self.transport.is_closing():
            self.resume_reading()
        return message

    async def _send(self, message: Message) -> None:
        await self.writable.wait()
        kind, protocol = message["type"], self._protocol
        if self._closed_by_app and not self._lost:
            raise RuntimeError(f"An app can't send {kind} once it has closed its WebSocket.")
        if self._lost or self.transport.is_closing():
            if self._lost or kind == "websocket.send":
                raise WebSocketClosed
        elif self._accepted and kind == "websocket.send":
            if (data := message.get("bytes")) is not None:
                protocol.send_binary(data)
            elif (text := message.get("text")) is not None:
                protocol.send_text(text.encode())
        elif self._accepted and kind == "websocket.close":
            self._start_closing(message.get("code", 1000), message.get("reason") or "")
        elif self._is_unanswered() and kind == "websocket.accept":
            self._accept(message)
        elif self._is_unanswered() and kind == "websocket.close":
            protocol.send_response(protocol.reject(403, ""))
        elif self._is_unanswered() and kind == "websocket.http.response.start":
            status, headers = message["status"], _checked(message.get("headers", ()))
            self._denial = Response(status, PHRASES[status], Headers(headers), bytearray())
        elif self._denial is not None and kind == "websocket.http.response.body":
            self._denial.body += message.get("body", b"")
            if not message.get("more_body"):
                self._deny(self._denial)
        else:
            raise RuntimeError(f"An app can't send {kind} at this point of a WebSocket.")
        self._flush()

    def _is_unanswered(self) -> bool:
        return not (self._accepted or self._denial or self.transport.is_closing())

    def _accept(self, message: Message) -> None:
        headers = [(name.lower(), value) for name, value in message.get("headers", ())]
        if subprotocol := message.get("subprotocol"):
            headers.append((b"Sec-WebSocket-Protocol", subprotocol.encode("latin-1")))
        if not self._host.date_header:
            del self._handshake.headers["Date"]
        self._handshake.headers.update(_checked(headers))
        self._protocol.send_response(self._handshake)
        self._accepted = True
        self.alarm.set(self.loop.time() + PING_INTERVAL, self._ping)

    def _deny(self, response: Response) -> None:
        response.headers.setdefault("Date", formatdate(usegmt=True))
        response.headers.setdefault("Connection", "close")
        response.headers.setdefault("Content-Length", str(len(response.body)))
        response.headers.setdefault("Content-Type", PLAIN_TEXT.decode())
        self._protocol.send_response(response)

    def _ping(self) -> None:
        if not self.transport.is_closing():
            self._protocol.send_ping(b"")
            self._flush()
            self.alarm.set(self.loop.time() + PING_INTERVAL, self._ping)

    def _start_closing(self, code: int, reason: str) -> None:
        """Send a close frame, and give the client a while to answer with its own."""
        self._protocol.send_close(code, reason)
        self._closed_by_app = True
        self._tell_app_of_close(code, reason)
        self.resume_reading()
        self.alarm.set(self.loop.time() + _CLOSE_TIMEOUT, self.close)

    def _tell_app_of_close(self, code: int, reason: str) -> None:
        self._incoming.put_nowait({"type": "websocket.disconnect", "code": code, "reason": reason})

    def _end(self) -> None:
        """Close the connection. A client whose handshake has had no answer gets a 500."""
        if self._is_unanswered():
            self.transport.write(self._protocol.reject(500, "Internal Server Error").serialize())
        self.close()

    def _flush(self) -> None:
        for data in self._protocol.data_to_send():
            if data:
                self.transport.write(data)
            else:  # The library's sign that the connection is over.
                self.close()


def _checked(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[str, str]]:
    decoded = []
    for name, value in headers:
        check_header(name, value)
        decoded.append((name.decode(), value.decode("latin-1")))
    return decoded
