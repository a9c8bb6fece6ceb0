"""Calls a `path` export at the program itself.

The usual reply, a small JSON result, goes straight to the client. Any other is handed to the
worker, which turns it into a result, an error or a stream as if it had made the call. So the
supervisor parses nothing large, and there is one translation.
"""

from collections.abc import AsyncIterator

from pydantic_core import from_json

from par_supervisor.gateway.proxy import AgentRequest
from par_supervisor.workers.client import Client
from par_wire.headers import REPLY
from par_wire.http.relay import as_chunk
from par_wire.http.upstream_connection import Broken, NotSent, UpstreamConnection, UpstreamRequest

# Of an input that is held whole, and of a result that is parsed on the loop.
SMALL = 64 * 1024


def is_small(request: AgentRequest) -> bool:
    return int(request.headers.get(b"content-length", SMALL + 1)) <= SMALL


async def read_result(reply: UpstreamConnection) -> tuple[bytes, bool]:
    """The start of the body, and whether it is the whole of a result that needs no translation."""
    if reply.status != 200 or _content_type(reply).partition(b";")[0] != b"application/json":
        return b"", False
    body = reply.take()
    while not reply.complete and len(body) <= SMALL:
        body += await reply.read()
    if len(body) > SMALL:
        return body, False
    try:
        from_json(body, allow_inf_nan=False, cache_strings=False)
    except ValueError:
        return body, False
    return body, True


async def hand_over(
    client: Client, export: str, lines: bytes, reply: UpstreamConnection, start: bytes
) -> UpstreamConnection:
    """Send the program's reply to the worker as it arrives. Returns the worker's."""
    lines += b"%s: %d %s\r\n" % (REPLY.encode(), reply.status, _content_type(reply))
    try:
        return await client.call_export(export, lines, _Reply(reply, start))
    except NotSent as error:
        raise Broken from error  # The program has had the call, so it must not be sent again.


class _Reply:
    def __init__(self, reply: UpstreamConnection, start: bytes) -> None:
        self._reply = reply
        self._start = start

    def request(self, method: bytes, target: bytes, lines: bytes) -> UpstreamRequest:
        head = b"%s %s HTTP/1.1\r\n%stransfer-encoding: chunked\r\n\r\n" % (method, target, lines)
        return UpstreamRequest(head + as_chunk(self._start), self._rest())

    async def _rest(self) -> AsyncIterator[bytes]:
        while data := await self._reply.read():
            yield as_chunk(data)
        yield b"0\r\n\r\n"


def _content_type(reply: UpstreamConnection) -> bytes:
    for name, value in reply.headers:
        if name == b"content-type":
            return value
    return b""
