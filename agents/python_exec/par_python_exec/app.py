"""Starts and stops the engine with the agent, and serves /health."""

import contextlib
import logging
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from fastapi import FastAPI

from par_python_exec.engine import Engine
from par_python_exec.executors.base import Executor
from par_python_exec.executors.direct import DirectExecutor
from par_python_exec.executors.docker import DockerExecutor, engine_problem
from par_python_exec.executors.forked import ForkExecutor
from par_python_exec.folder import remove_tree
from par_python_exec.settings import Settings, read_settings
from par_worker import AgentInfo, Context, current_context

log = logging.getLogger(__name__)

# Keyed by workspace. A worker has one engine, but tests may open several agents in one process.
_engines: dict[Path, Engine] = {}


def engine_for(ctx: Context) -> Engine:
    return _engines[ctx.workspace]


def create_app() -> FastAPI:
    app = FastAPI(title="python-exec", lifespan=_run_engine)

    @app.get("/health")
    async def health() -> dict[str, str | int]:
        return {"status": "healthy", "sessions": len(engine_for(current_context()).sessions)}

    return app


@contextlib.asynccontextmanager
async def _run_engine(app: FastAPI) -> AsyncIterator[None]:
    ctx = current_context()
    settings = read_settings(ctx.settings)
    root = os.path.realpath(tempfile.mkdtemp(prefix="python-exec-"))
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(remove_tree, root)
        executor = await _choose_executor(settings, ctx.agent, root)
        for gap in executor.isolation.missing:
            log.warning(gap)
        engine = _engines[ctx.workspace] = Engine(executor, root, ctx.workspace)
        stack.callback(_engines.pop, ctx.workspace)
        stack.push_async_callback(engine.close)
        yield


async def _choose_executor(settings: Settings, agent: AgentInfo, root: str) -> Executor:
    if settings.executor == "direct":
        return DirectExecutor(settings, agent)
    if settings.executor == "docker":
        problem = await engine_problem()
        if problem is None or settings.fallback_executor is None:
            return DockerExecutor(settings, agent, problem)
        log.info("No Docker engine answers, so sessions run as confined processes.")
    # pytest searches parent folders for settings and fails on an unreadable one. It stops here.
    stop = Path(root, "pytest.ini")
    stop.write_text("[pytest]\n")
    return ForkExecutor(settings, agent, readable=[str(stop)])
