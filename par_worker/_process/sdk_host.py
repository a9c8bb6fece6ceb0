"""The child that `_runtime/sdk_process.py` starts. It runs the same clients as a worker would."""

import asyncio
import json
import logging
import socket
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import cache
from types import SimpleNamespace
from typing import Any, cast

import setproctitle

from par_wire.errors import AgentError
from par_wire.schemas import misfit
from par_worker._runtime.encoding import from_json
from par_worker._runtime.sdk_process import LONGEST_LINE
from par_worker.context import Context, OutgoingCall

_closers: list[Callable[[], Awaitable[None]]] = []


@cache
def _server(url: str, token: str) -> Any:
    from par_worker.tools.server import Server

    _closers.append((server := Server(url, token)).close)
    return server


@cache
def _remote(url: str, token: str, largest_reply: int) -> Any:
    from par_worker._calls.remote.agent import RemoteAgent

    _closers.append((remote := RemoteAgent(url, token, largest_reply)).close)
    return remote


@cache
def _http_client(use_proxies: bool) -> Any:
    from par_worker.model.http import new_client

    _closers.append((client := new_client(use_proxies)).aclose)
    return client


def _exchange(use_proxies: bool, **request: Any) -> Any:
    from par_worker.model.hosted import exchange

    return exchange(_http_client(use_proxies), **request)


async def _list_tools(server: list[str]) -> AsyncGenerator[Any, None]:
    await _server(*server).refresh()
    yield [tool.model_dump() for tool in _server(*server).tools]


async def _call_tool(server: list[str], **call: Any) -> AsyncGenerator[Any, None]:
    yield await _server(*server).call(**call)


async def _call_remote(remote: list[Any], **call: Any) -> AsyncGenerator[Any, None]:
    yield await _remote(*remote).call(_outgoing(remote[0], **call))


def _stream_remote(remote: list[Any], **call: Any) -> Any:
    return _remote(*remote).stream(_outgoing(remote[0], **call))


def _outgoing(url: str, depth: int, export: str, body: str, timeout: float | None) -> OutgoingCall:
    ctx = cast(Context, SimpleNamespace(depth=depth))  # All that a remote agent is told of it.
    return OutgoingCall(ctx, url, export, body.encode(), timeout)


async def _misfit(schema: dict[str, Any], value: str) -> AsyncGenerator[Any, None]:
    yield misfit(schema, value.encode())


_OPERATIONS: dict[str, Callable[..., AsyncGenerator[Any, None]]] = {
    "exchange": _exchange,
    "list_tools": _list_tools,
    "call_tool": _call_tool,
    "call_remote": _call_remote,
    "stream_remote": _stream_remote,
    "misfit": _misfit,
}


async def _answer(
    writer: asyncio.StreamWriter, number: int, operation: str, arguments: dict[str, Any]
) -> None:
    def send(kind: str, value: Any) -> None:
        writer.write(json.dumps([number, kind, value]).encode() + b"\n")

    try:
        async with aclosing(_OPERATIONS[operation](**arguments)) as items:
            async for item in items:
                send("item", item)
        send("end", None)
    except AgentError as error:
        send("error", [error.code, error.message, error.status, error.details])
    except Exception as error:
        logging.exception("%s failed", operation)
        send("error", ["internal", f"{operation} failed with {type(error).__name__}.", 500])


async def _serve() -> None:
    worker = socket.socket(fileno=0)
    reader, writer = await asyncio.open_unix_connection(sock=worker, limit=LONGEST_LINE)
    tasks: dict[int, asyncio.Task[None]] = {}
    while (line := await reader.readline()).endswith(b"\n"):
        number, *request = from_json(line)
        if request:
            tasks[number] = asyncio.create_task(_answer(writer, number, *request))
            tasks[number].add_done_callback(lambda _, done=number: tasks.pop(done))  # type: ignore[misc]
        elif number in tasks:
            tasks[number].cancel()
    for task in tasks.values():
        task.cancel()
    await asyncio.gather(*tasks.values(), return_exceptions=True)
    await asyncio.gather(*(close() for close in _closers))


if __name__ == "__main__":
    setproctitle.setproctitle("par-sdks")
    asyncio.run(_serve())
