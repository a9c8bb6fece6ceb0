"""Runs the MCP SDK, the A2A SDK or httpx2 in a child, if the project's libraries don't suit it.

The child is PAR's own Python, with PAR's own libraries. It inherits the worker's confinement and
limits, starts at the first request, and ends with the worker. `_process/sdk_host.py` is its code.

Both send JSON lines on a socket. A request is `[id, operation, arguments]`, and `[id]` cancels it.
Its replies are any number of `[id, "item", value]`, then `[id, "end", null]` or `[id, "error", …]`.
"""

import asyncio
import contextlib
import contextvars
import itertools
import os
import socket
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

from par_wire.errors import AgentError
from par_wire.needs import installed
from par_wire.snapshot import python_command
from par_wire.spec import RuntimePython
from par_worker._runtime.encoding import from_json, to_json

LONGEST_LINE = 2**31  # The child bounds what it reads from the network.
_CLOSE_SECONDS = 6.0
_DIED = [
    "unavailable",
    "PAR's SDK process ended, and the server may have acted. "
    "The agent's log says why; if it was memory, raise `resources.memory`.",
    502,
]
_Replies = asyncio.Queue[list[Any]]


class SdkProcess:
    def __init__(self, python: RuntimePython | None) -> None:
        self._python = python
        self._ids = itertools.count()
        self._replies: dict[int, _Replies] = {}
        self._writer: asyncio.StreamWriter | None = None
        self._connected: asyncio.Future[None] | None = None
        self._child: asyncio.Task[None] | None = None

    def needed_for(self, *requirements: str) -> bool:
        """Whether the worker's own libraries fall short of these. It reads files."""
        return self._python is not None and installed(requirements) is None

    async def call(self, operation: str, **arguments: Any) -> Any:
        (result,) = [item async for item in self.stream(operation, **arguments)]
        return result

    async def stream(self, operation: str, **arguments: Any) -> AsyncGenerator[Any, None]:
        number = next(self._ids)
        request = to_json([number, operation, arguments]) + b"\n"
        writer = await self._connect()
        replies = self._replies[number] = _Replies()
        kind = None
        try:
            writer.write(request)
            while True:
                kind, value = await replies.get()
                if kind == "end":
                    return
                if kind == "error":
                    raise AgentError(*value)
                yield value
        finally:
            del self._replies[number]
            if kind not in ("end", "error") and not writer.is_closing():
                writer.write(b"[%d]\n" % number)

    async def close(self) -> None:
        """Give the child a moment to end its sessions, and to cancel what it began elsewhere."""
        if self._writer and self._child:
            self._writer.write_eof()
            await asyncio.wait([self._child], timeout=_CLOSE_SECONDS)

    async def _connect(self) -> asyncio.StreamWriter:
        if self._connected is None:
            self._connected = asyncio.get_running_loop().create_future()
            # In a task and a context of its own, as it outlives the call that happened to be first.
            self._child = asyncio.create_task(
                self._run(self._connected), context=contextvars.Context()
            )
        await asyncio.shield(self._connected)
        if self._writer is None:
            raise AgentError(*_DIED)  # type: ignore[arg-type]
        return self._writer

    async def _run(self, connected: asyncio.Future[None]) -> None:
        try:
            reader, self._writer, process = await self._start()
        except OSError as error:
            self._connected = None
            problem = f"PAR's SDK process can't start: {error}"
            connected.set_exception(AgentError("unavailable", problem, 503))
            return
        connected.set_result(None)
        with contextlib.suppress(ConnectionError):
            while (line := await reader.readline()).endswith(b"\n"):
                number, *reply = from_json(line)
                if number in self._replies:
                    self._replies[number].put_nowait(reply)
        self._writer.close()
        self._writer = self._connected = None  # The next request starts another.
        for replies in self._replies.values():
            replies.put_nowait(["error", _DIED])
        await process.wait()

    async def _start(
        self,
    ) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, asyncio.subprocess.Process]:
        assert self._python is not None
        # The agent's PYTHONPATH would bring its libraries back. Its proxies and CA bundles stay.
        variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
        variables |= self._python.variables
        # The worker may have a copy of PAR's code, and then can't list the original's folder.
        paths = [variables.get("PYTHONPATH"), str(Path(__file__).parents[2])]
        variables["PYTHONPATH"] = ":".join(filter(None, paths))
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(ours)
            process = await asyncio.create_subprocess_exec(
                *python_command("par_worker._process.sdk_host", python=self._python.executable),
                stdin=theirs.fileno(),
                env=variables,
            )
            on_failure.pop_all()
        return *await asyncio.open_unix_connection(sock=ours, limit=LONGEST_LINE), process
