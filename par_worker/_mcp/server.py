"""The program of an `mcp_server` agent: starts it, learns its tools, and notices if it hangs."""

import asyncio
import contextlib
import subprocess
from typing import Any

from apkg_tools.manifest import Manifest
from par_wire.errors import AgentError
from par_wire.mcp import RAW, RELAYED, plain_names
from par_wire.messages import ExportFacts
from par_wire.spec import WorkerSpec
from par_worker._exports.loading import LoadError
from par_worker._exports.served import ServedExport
from par_worker._mcp.exports import RawTool, RelayedMethod, ToolExport
from par_worker._mcp.session import Session
from par_worker._mcp.stdio import Json, StdioChannel
from par_worker._program.command import start_command

# For a server to exit by itself once it has closed its output, so that its own status is reported.
_EXIT_GRACE = 2.0
# How long past the agent's timeout a server may ignore a ping.
_HANG_GRACE = 10.0


class McpServer:
    """Make it while the worker has one thread. When its program ends, so does the worker."""

    def __init__(self, spec: WorkerSpec, manifest: Manifest) -> None:
        self._manifest = manifest
        self._start_timeout = spec.start_timeout
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.program, self._child = start_command(manifest.mcp_server, spec, {}, **pipes)
        self._channel = StdioChannel(spec.limits.body)
        self._session = Session(self._channel)
        self._watch: asyncio.Task[None] | None = None
        self._check: asyncio.Task[None] | None = None

    async def open(self) -> dict[str, ServedExport]:
        """Its exports, the hidden ones included. Raises LoadError."""
        assert self._child.stdin and self._child.stdout
        await self._channel.open(self._child.stdin, self._child.stdout)
        self._watch = asyncio.create_task(self._end_with_output())
        tools = await self._introduce()
        names = plain_names(tool["name"] for tool in tools)
        self._check_triggers(sorted(names.values()))
        exports: list[ServedExport] = [RelayedMethod(method, self._request) for method in RELAYED]
        for tool in tools:
            name = names[tool["name"]]
            exports += (
                ToolExport(name, tool, self._request),
                RawTool(RAW + name, tool, self._request),
            )
        return {export.declared.name: export for export in exports}

    def describe(self) -> dict[str, Any]:
        """The server itself, to be reported beside the exports."""
        session = self._session
        about = {"capabilities": list(session.capabilities), "instructions": session.instructions}
        return vars(ExportFacts(RAW, "", True, False, {}, {}, about))

    async def _introduce(self) -> list[Json]:
        step = "initialize"
        try:
            async with asyncio.timeout(self._start_timeout):
                await self._session.open()
                step = "tools/list"
                return await self._session.list_tools()
        except AgentError as error:
            raise LoadError(f"The MCP server refused `{step}`: {error.message}") from None
        except TimeoutError:
            raise LoadError(
                f"The MCP server did not answer `{step}` within --start-timeout, "
                f"{self._start_timeout:g} s. It must speak MCP on its standard input and output. "
                "For a server that listens on a port, use `command`."
            ) from None

    def _check_triggers(self, names: list[str]) -> None:
        manifest = self._manifest
        wanted = [each.export for each in manifest.schedules]
        wanted += [each.export for each in manifest.subscriptions]
        for name in wanted + (["run"] if manifest.mode == "autonomous" else []):
            if name not in names:
                known = ", ".join(names) or "none"
                raise LoadError(f"agent.yaml needs the export {name!r}. The server has: {known}.")

    async def _request(self, method: str, params: Json) -> Json:
        try:
            return await self._session.request(method, params)
        except asyncio.CancelledError:
            if self._check is None or self._check.done():
                self._check = asyncio.create_task(self._end_if_hung())
            raise

    async def _end_if_hung(self) -> None:
        """A call was given up. The server is replaced if it now says nothing at all."""
        patience, read = self._manifest.timeout + _HANG_GRACE, self._channel.messages_read
        with contextlib.suppress(AgentError, TimeoutError):  # A refusal is a sign of life too.
            await asyncio.wait_for(self._session.request("ping", {}), patience)
        if self._channel.messages_read == read:
            self.program.kill(f"hung: it did not answer for {patience:g} s")

    async def _end_with_output(self) -> None:
        await self._channel.closed.wait()
        await asyncio.sleep(_EXIT_GRACE)
        self.program.kill("closed its standard output")
