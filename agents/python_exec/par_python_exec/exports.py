"""The agent's exports."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing

from pydantic import NonNegativeInt

from par_python_exec.app import engine_for
from par_python_exec.models import (
    Closed,
    CommandRequest,
    CommandResult,
    Event,
    ExecuteRequest,
    ExecuteResult,
    FilePart,
    FilePath,
    Info,
    SessionId,
    SessionList,
    SessionState,
    TierInfo,
    to_base64,
)
from par_python_exec.settings import MIB
from par_worker import AgentError, Context

FILE_PART = 16 * MIB
CAPABILITIES = [
    "sessions",
    "streaming",
    "top_level_await",
    "files",
    "images",
    "tables",
    "analysis",
    "commands",
]


async def execute(request: ExecuteRequest, ctx: Context) -> ExecuteResult:
    """Runs Python as a notebook cell: variables and files last from call to call in a session.

    numpy, pandas, matplotlib and pytest are installed. Figures come back as PNG.
    """
    return await engine_for(ctx).execute(ctx, request)


async def execute_stream(request: ExecuteRequest, ctx: Context) -> AsyncIterator[Event]:
    """Like `execute`, but sends output and figures as they are made, and then the result."""
    async with aclosing(engine_for(ctx).stream(ctx, request)) as events:
        async for event in events:
            yield event


async def run_command(request: CommandRequest, ctx: Context) -> CommandResult:
    """Runs a shell command in a session, with its files, its environment and its limits."""
    return await engine_for(ctx).run_command(ctx, request)


async def get_info(ctx: Context) -> Info:
    """The interpreter's capabilities and limits, and the isolation that is in force."""
    executor = engine_for(ctx).executor
    return Info(
        name=ctx.agent.name,
        version=ctx.agent.version,
        capabilities=CAPABILITIES,
        isolation=executor.isolation,
        tiers={
            name: TierInfo(memory_bytes=tier.memory, cpu_seconds=tier.cpu_seconds)
            for name, tier in executor.tiers.items()
        },
        restricted_imports=list(executor.restricted_imports),
        max_sessions=executor.settings.max_sessions,
        max_timeout=executor.settings.max_timeout,
        idle_seconds=executor.settings.idle_seconds,
    )


async def list_sessions(ctx: Context) -> SessionList:
    """The caller's own sessions."""
    sessions = engine_for(ctx).sessions_of(ctx.caller)
    return SessionList(sessions=[session.summary() for session in sessions])


async def get_session(ctx: Context, session_id: SessionId = "default") -> SessionState:
    """A session's variables and files."""
    return await engine_for(ctx).state(ctx.caller, session_id)


async def read_file(
    ctx: Context, path: FilePath, session_id: SessionId = "default", offset: NonNegativeInt = 0
) -> FilePart:
    """A file from a session's folder, 16 MB at a time."""
    folder = engine_for(ctx).find(ctx.caller, session_id).folder
    try:
        data, size = await asyncio.to_thread(folder.read, path, offset, FILE_PART)
    except OSError as error:
        message = f"Can't read {path!r}: {error.strerror}. `get_session` lists the files."
        raise AgentError("unknown_file", message, 404) from None
    end = offset + len(data)
    return FilePart(
        path=path, size=size, base64=to_base64(data), next_offset=end if end < size else None
    )


async def close_session(ctx: Context, session_id: SessionId = "default") -> Closed:
    """Ends a session's processes, running or not, and deletes its files."""
    return Closed(closed=await engine_for(ctx).close_session(ctx.caller, session_id))
