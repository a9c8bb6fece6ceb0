"""JSON-RPC with a child process: one message a line, on its standard input and output."""

import asyncio
import contextlib
import itertools
import json
import re
import sys
from typing import IO, Any

from par_wire.errors import AgentError, result_too_large
from par_wire.mcp import SERVER_ERROR

Json = dict[str, Any]

_METHOD_NOT_FOUND = -32601
_LONGEST_LOGGED = 2000
# How much of each end of an overlong line is searched for its id.
_END = 100
_ID = re.compile(rb'"id"\s*:\s*(\d{1,18})')


class StdioChannel(asyncio.Protocol):
    """Requests may overlap. Once the child has closed its output, they are never answered."""

    def __init__(self, longest_line: int) -> None:
        self.closed = asyncio.Event()
        self.messages_read = 0
        self._longest_line = longest_line
        self._ids = itertools.count(1)
        self._pending: dict[int, asyncio.Future[Json]] = {}
        self._line = bytearray()
        self._overlong = False

    async def open(self, stdin: IO[bytes], stdout: IO[bytes]) -> None:
        loop = asyncio.get_running_loop()
        self._input, _ = await loop.connect_write_pipe(asyncio.Protocol, stdin)
        await loop.connect_read_pipe(lambda: self, stdout)

    async def request(self, method: str, params: Json) -> Json:
        """The result. If this is cancelled, the server is told to stop the work."""
        number = next(self._ids)
        reply = self._pending[number] = asyncio.get_running_loop().create_future()
        try:
            self._send({"id": number, "method": method, "params": params})
            return _result_of(await reply)
        except asyncio.CancelledError:
            if method != "initialize":
                self.notify("notifications/cancelled", {"requestId": number})
            raise
        finally:
            del self._pending[number]

    def notify(self, method: str, params: Json) -> None:
        self._send({"method": method, "params": params})

    def data_received(self, data: bytes) -> None:
        *ends, rest = data.split(b"\n")
        for end in ends:
            self._extend_line(end)
            self._end_line()
        self._extend_line(rest)

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_line()
        self.closed.set()

    def _send(self, message: Json) -> None:
        if not self._input.is_closing():
            self._input.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def _extend_line(self, data: bytes) -> None:
        self._line += data
        if len(self._line) > self._longest_line:
            del self._line[_END:-_END]
            self._overlong = True

    def _end_line(self) -> None:
        line, self._line = self._line, bytearray()
        overlong, self._overlong = self._overlong, False
        if overlong:
            found = _ID.search(line[:_END]) or _ID.search(line[-_END:])
            if reply := self._waiting(int(found[1]) if found else None):
                reply.set_exception(result_too_large(self._longest_line))
            return
        junk, messages = parse_line(line)
        if junk.strip():
            _log(junk[:_LONGEST_LOGGED].decode(errors="replace"))
        for message in messages:
            self._receive(message)

    def _waiting(self, number: object) -> asyncio.Future[Json] | None:
        reply = self._pending.get(number) if isinstance(number, int) else None
        return reply if reply and not reply.done() else None

    def _receive(self, message: Json) -> None:
        self.messages_read += 1
        match message:
            case {"method": "ping", "id": number}:
                self._send({"id": number, "result": {}})
            case {"method": method, "id": number}:
                problem = f"PAR does not offer {method} to the servers that it runs."
                self._send({"id": number, "error": {"code": _METHOD_NOT_FOUND, "message": problem}})
            case {"method": "notifications/message", "params": {"level": level, "data": data}}:
                _log(f"{str(level).upper()} {data}")
            case {"method": _}:
                pass
            case {"id": number} if reply := self._waiting(number):
                reply.set_result(message)


def parse_line(line: bytes | bytearray) -> tuple[bytes | bytearray, list[Json]]:
    """Splits a line into what a server printed by mistake, and its messages.

    A print with no line end comes before a message. Version 2025-03-26 allows a list of messages.
    """
    for start in dict.fromkeys((0, max(0, line.find(b'{"')))):
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(line[start:].decode(errors="replace"), parse_constant=lambda _: None)
            messages = value if isinstance(value, list) else [value]
            if messages and all(isinstance(each, dict) and "jsonrpc" in each for each in messages):
                return line[:start], messages
    return line, []


def _result_of(reply: Json) -> Json:
    match reply:
        case {"result": dict(result)}:
            return result
        case {"error": {"code": int(code), "message": message} as error}:
            details = {"code": code, "data": error.get("data")}
            raise AgentError(SERVER_ERROR, str(message), 502, details)
    raise AgentError("tool_failed", "The MCP server's reply has no result and no error.", 502)


def _log(text: str) -> None:
    print(text[:_LONGEST_LOGGED].rstrip(), file=sys.stderr)
