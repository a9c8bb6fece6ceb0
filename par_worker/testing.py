"""Calls an agent's exports in your own tests, with no supervisor and no sockets."""

import asyncio
import json
import os
import sys
import tempfile
import threading
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, aclosing
from functools import partial
from pathlib import Path
from typing import Any, Self
from unittest import mock

from pydantic_core import to_json

from apkg_tools.layout import import_roots
from apkg_tools.manifest.variables import fill_variables
from apkg_tools.reader import read_manifest
from par_wire.errors import AgentError, CallError
from par_wire.http.host import HttpHost
from par_wire.messages import ExportFacts
from par_wire.tickets import Caller
from par_worker._exports.agent import Agent
from par_worker._exports.loading import AgentCode
from par_worker._exports.local_run import LocalRun
from par_worker._exports.served import ServedExport
from par_worker._runtime.blocking import Blocking
from par_worker._runtime.runtime import Runtime, merge
from par_worker._test_run import TestRun
from par_worker.context import Context, OutgoingCall
from par_worker.model.standalone import sdk_variables

__all__ = ["TestAgent", "TestRun"]


class TestAgent:
    """Use `async with` and `await agent.call(...)`, or `with` and `agent.sync.call(...)`.

    Input and output pass through JSON and validation as in a worker. A failure raises CallError.
    `agents` maps names to other open TestAgents, which then answer `ctx.call`.
    """

    __test__ = False

    def __init__(
        self,
        folder: str | Path = ".",
        *,
        settings: Mapping[str, Any] | None = None,
        environment: Mapping[str, str] | None = None,
        workspace: str | Path | None = None,
        agents: Mapping[str, "TestAgent"] | None = None,
    ) -> None:
        self._folder = Path(folder).resolve()
        self.manifest = read_manifest(self._folder).manifest
        if self.manifest.runs_program:
            fix = "Run it with `par-worker serve`, and call that."
            raise ValueError(f"TestAgent runs Python handlers, and this agent is a program. {fix}")
        self._settings = dict(settings or {})
        self._environment = dict(environment or {})
        self._workspace = workspace
        self._peers = _TestPeers(agents or {})
        self._cleanup = AsyncExitStack()

    @property
    def workspace(self) -> Path:
        return self._runtime.workspace

    @property
    def sync(self) -> Blocking:
        return Blocking(self, self._runtime.loop)

    async def call(self, export: str, input: Any = None, *, principal: str = "test") -> Any:
        try:
            served, ctx = self._prepare(export, Caller(None, principal))
            return json.loads(await served.call(to_json({} if input is None else input), ctx))
        except AgentError as error:
            raise CallError.of(error, self.manifest.name) from error

    async def stream(
        self, export: str, input: Any = None, *, principal: str = "test"
    ) -> AsyncIterator[Any]:
        try:
            served, ctx = self._prepare(export, Caller(None, principal))
            async with aclosing(served.stream(to_json({} if input is None else input), ctx)) as out:
                async for item in out:
                    if item:
                        yield json.loads(item)
        except AgentError as error:
            raise CallError.of(error, self.manifest.name) from error

    async def start(
        self,
        export: str,
        input: Any = None,
        *,
        crash_at: str | None = None,
        principal: str = "test",
    ) -> TestRun:
        """Call it as a run, until that ends or waits.

        The first step named `crash_at` does its work, and the attempt dies before that is stored.
        """
        try:
            served, ctx = self._prepare(export, Caller(None, principal))
        except AgentError as error:
            raise CallError.of(error, self.manifest.name) from error
        run = LocalRun(served, to_json({} if input is None else input), ctx)
        run.crash_at = crash_at
        await run.proceed()
        if run.crash_at is not None and run.output is not None:
            raise ValueError(f"The run took no step named {crash_at!r}, so it never crashed.")
        return TestRun(run, self._runtime)

    def _prepare(
        self, export: str, caller: Caller, timeout: float | None = None, depth: int = 0
    ) -> tuple[ServedExport, Context]:
        served = self._agent.export_of_run(export, caller)
        return served, Context(self._runtime, caller, "test", timeout=timeout, depth=depth)

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            # A cancelled call's thread may still be writing as the folder is removed.
            scratch = partial(tempfile.TemporaryDirectory, ignore_cleanup_errors=True)
            workspace = Path(self._workspace or stack.enter_context(scratch()))
            workspace.mkdir(parents=True, exist_ok=True)
            stack.enter_context(mock.patch.dict(os.environ, self._variables(workspace)))
            stack.callback(setattr, Runtime, "current", Runtime.current)
            self._runtime = Runtime(self.manifest, workspace, self._peers)
            self._runtime.describe_callees = partial(self._peers.describe, self.manifest.calls)
            self._runtime.settings = merge(self._runtime.settings, self._settings)
            stack.push_async_callback(self._runtime.close)
            stack.callback(self._forget_code, set(sys.modules), list(sys.path))
            with mock.patch("asyncio.run", _run_beside_this_loop):
                AgentCode(self._folder).import_all(self.manifest)
            self._agent = Agent(self.manifest, self._folder)
            await self._agent.load_app()
            if self._agent.app is not None:
                host = HttpHost(self._agent.app)
                await host.start([])
                stack.push_async_callback(host.close)
            self._cleanup = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    def __enter__(self) -> Self:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        try:
            return asyncio.run_coroutine_threadsafe(self.__aenter__(), self._loop).result()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            asyncio.run_coroutine_threadsafe(self.__aexit__(), self._loop).result()
        finally:
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _variables(self, workspace: Path) -> dict[str, str]:
        given = self._environment
        declared = {k: v for k, v in self.manifest.environment.items() if k not in given}
        own = {
            "AGENT_NAME": self.manifest.name,
            "AGENT_CODE_PATH": str(self._folder),
            "WORKSPACE_PATH": str(workspace),
            **given,
        }
        how_to_set = "Pass it in TestAgent's `environment`"
        variables = fill_variables(declared, os.environ | own, how_to_set) | own
        if self.manifest.model == "gateway":
            return variables | sdk_variables(os.environ | variables) | given
        return variables

    def _forget_code(self, modules_before: set[str], path_before: list[str]) -> None:
        """Let the next test load this agent, or another with a `main` of its own, afresh."""
        own = {entry.stem for root in import_roots(self._folder) for entry in root.iterdir()}
        for name in set(sys.modules) - modules_before:
            top = name.partition(".")[0]
            file = getattr(sys.modules[name], "__file__", None) or ""
            is_own = top in own or top.rpartition("_")[0] in own
            if is_own and top not in modules_before and Path(file).is_relative_to(self._folder):
                del sys.modules[name]
        sys.path[:] = path_before


def _run_beside_this_loop(*arguments: Any, _run: Any = asyncio.run, **options: Any) -> Any:
    """`asyncio.run` for the top of a module. A test imports it while an event loop is running."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_run, *arguments, **options).result()


class _TestPeers:
    def __init__(self, agents: Mapping[str, TestAgent]) -> None:
        self._agents = agents

    def _prepare(self, call: OutgoingCall) -> tuple[ServedExport, Context]:
        ctx, agent = call.ctx, call.agent
        if not {agent, "*"} & set(ctx.runtime.manifest.calls):
            raise AgentError("call_not_allowed", f"Add {agent} to `calls` in agent.yaml.", 403)
        if agent not in self._agents:
            message = f"No agent {agent!r} in this test. Pass it as TestAgent(..., agents=...)."
            raise AgentError("unknown_agent", message, 404)
        caller = Caller(ctx.agent.name, ctx.caller.principal)
        return self._agents[agent]._prepare(call.export, caller, call.timeout, ctx.depth + 1)  # noqa: SLF001

    async def describe(self, calls: list[str]) -> dict[str, list[ExportFacts]]:
        return {
            name: [ExportFacts(**export) for export in agent._agent.describe()]  # noqa: SLF001
            for name, agent in self._agents.items()
            if {name, "*"} & set(calls)
        }

    async def call(self, call: OutgoingCall) -> bytes:
        served, callee = self._prepare(call)
        return await _on_loop(served.call(call.body, callee), callee.runtime.loop)  # type: ignore[no-any-return]

    async def stream(self, call: OutgoingCall) -> AsyncGenerator[bytes, None]:
        served, callee = self._prepare(call)
        items, loop = served.stream(call.body, callee), callee.runtime.loop
        try:
            while (item := await _on_loop(anext(items, None), loop)) is not None:
                if item:
                    yield item
        finally:
            await _on_loop(items.aclose(), loop)


async def _on_loop(awaitable: Any, loop: asyncio.AbstractEventLoop) -> Any:
    """Await it on that loop. Each TestAgent that was opened with a plain `with` has its own."""

    async def result() -> Any:
        return await awaitable

    if loop is asyncio.get_running_loop():
        return await awaitable
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(result(), loop))
