"""The table of sessions, which the exports and the gRPC service share."""

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import AsyncGenerator, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from par_python_exec.analyzer import analyze
from par_python_exec.executors.base import Executor
from par_python_exec.folder import Folder
from par_python_exec.ledger import Ledger, SessionKey
from par_python_exec.models import (
    CommandRequest,
    CommandResult,
    Event,
    ExecuteRequest,
    ExecuteResult,
    ResultEvent,
    SessionState,
)
from par_python_exec.output import EventQueue, Listener
from par_python_exec.session import Call, Session
from par_python_exec.settings import MIB
from par_python_exec.watchdog import Watchdog
from par_worker import AgentError, Caller, Context

MAX_CONTEXT = 8 * MIB
_LEDGER_SWEEP_SECONDS = 3600

T = TypeVar("T")


class Engine:
    def __init__(self, executor: Executor, sessions_root: str, workspace: Path) -> None:
        self.executor = executor
        self.sessions: dict[SessionKey, Session] = {}
        self._settings = executor.settings
        self._root = sessions_root
        self._ledger = Ledger(workspace)
        self._watchdog = Watchdog(executor, self.sessions.values())
        self._tasks: set[asyncio.Task[Any]] = set()
        self._housekeeping = asyncio.create_task(self._expire_idle_sessions())

    async def execute(
        self, ctx: Context, request: ExecuteRequest, listener: Listener | None = None
    ) -> ExecuteResult:
        self._check_limits(request)
        return await self._submit(Call(ctx, request, analyze(request.code), listener))

    async def run_command(self, ctx: Context, given: CommandRequest) -> CommandResult:
        fields = {name: getattr(given, name) for name in given.model_fields_set - {"command"}}
        request = ExecuteRequest(code=given.command, **fields)
        self._check_limits(request)
        # As the analyzer sees a command, so that `restricted_imports` applies to it.
        call = Call(ctx, request, analyze("import subprocess"), None, is_command=True)
        result = await self._submit(call)
        status = result.result if result.success and isinstance(result.result, int) else None
        changed = {"success": status == 0, "exit_code": status, "result": None}
        return CommandResult(**dict(result) | changed)

    async def _submit(self, call: Call) -> ExecuteResult:
        session = self._open(_key(call.ctx.caller, call.request.session_id))
        session.calls_in_flight += 1
        self._watchdog.wake()
        try:
            return await asyncio.shield(self._spawn(self._run(session, call)))
        except asyncio.CancelledError:
            session.abandon(call)
            raise

    async def stream(self, ctx: Context, request: ExecuteRequest) -> AsyncGenerator[Event, None]:
        events = EventQueue()
        running = asyncio.create_task(self.execute(ctx, request, events.put))
        running.add_done_callback(lambda _: events.close())
        try:
            async for event in events:
                yield event
            yield ResultEvent(**dict(running.result()))
        finally:
            running.cancel()

    def find(self, caller: Caller, session_id: str) -> Session:
        key = _key(caller, session_id)
        if session := self.sessions.get(key):
            return session
        was = "has expired, and its state is lost" if self._ledger.knows(key) else "does not exist"
        message = f"The session {session_id!r} {was}. `execute` starts one."
        raise AgentError("unknown_session", message, 404)

    async def state(self, caller: Caller, session_id: str) -> SessionState:
        return await asyncio.shield(self._spawn(self.find(caller, session_id).state()))

    def sessions_of(self, caller: Caller) -> list[Session]:
        owner = (caller.agent, caller.principal)
        return [session for key, session in self.sessions.items() if key[:2] == owner]

    async def close_session(self, caller: Caller, session_id: str) -> bool:
        key = _key(caller, session_id)
        self._ledger.forget(key)
        if key not in self.sessions:
            return False
        await asyncio.shield(self._spawn(self.sessions.pop(key).close()))
        return True

    async def close(self) -> None:
        self._housekeeping.cancel()
        self._watchdog.close()
        for session in list(self.sessions.values()):
            self._expire(session)
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.executor.close()

    async def _run(self, session: Session, call: Call) -> ExecuteResult:
        try:
            return await session.execute(call)
        except AgentError:
            never_started = session.interpreter is None and not session.state_lost
            alone = session.calls_in_flight == 1 and self.sessions.get(session.key) is session
            if never_started and alone and not session.has_files:
                self._ledger.forget(session.key)
                self._spawn(self.sessions.pop(session.key).close())
            raise
        finally:
            session.calls_in_flight -= 1
            session.last_used = time.monotonic()

    def _check_limits(self, request: ExecuteRequest) -> None:
        settings = self._settings
        if request.timeout > settings.max_timeout and "timeout" in request.model_fields_set:
            message = f"`timeout` may be {settings.max_timeout:g} s at most (settings.max_timeout)."
            raise AgentError("invalid_input", message, 422)
        request.timeout = min(request.timeout, settings.max_timeout)
        if len(request.code) > settings.max_code_size:
            message = f"`code` is over {settings.max_code_size:,} characters. Send data in `files`."
            raise AgentError("too_large", message, 413)
        if request.context and len(json.dumps(request.context)) > MAX_CONTEXT:
            message = f"`context` is over {MAX_CONTEXT // MIB} MB. Send data in `files`."
            raise AgentError("too_large", message, 413)

    def _open(self, key: SessionKey) -> Session:
        if key not in self.sessions:
            if len(self.sessions) >= self._settings.max_sessions:
                self._evict_one_session()
            reset = self._ledger.knows(key)
            self._ledger.record(key)
            self.sessions[key] = Session(key, self.executor, Folder(self._root), reset)
        return self.sessions[key]

    def _evict_one_session(self) -> None:
        """Ends the longest-idle session of the caller who has the most."""
        held = Counter(key[:2] for key in self.sessions)
        idle = [session for session in self.sessions.values() if not session.calls_in_flight]
        if not idle:
            message = (
                f"All {len(self.sessions)} sessions are running code. "
                "Try again shortly, or raise settings.max_sessions."
            )
            raise AgentError("too_many_sessions", message, 429)
        self._expire(min(idle, key=lambda session: (-held[session.key[:2]], session.last_used)))

    def _expire(self, session: Session) -> None:
        self._spawn(self.sessions.pop(session.key).close())
        with contextlib.suppress(OSError):
            self._ledger.record(session.key)

    async def _expire_idle_sessions(self) -> None:
        idle_limit = self._settings.idle_seconds
        next_sweep = 0.0
        while True:
            await asyncio.sleep(min(idle_limit / 4, 30))
            now = time.monotonic()
            for session in list(self.sessions.values()):
                if not session.calls_in_flight and now - session.last_used > idle_limit:
                    self._expire(session)
            if now >= next_sweep:
                next_sweep = now + _LEDGER_SWEEP_SECONDS
                with contextlib.suppress(OSError):
                    await asyncio.to_thread(self._ledger.forget_old)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Runs work in a task that outlives its caller, so a session is never left half-updated."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


def _key(caller: Caller, session_id: str) -> SessionKey:
    return SessionKey(caller.agent, caller.principal, session_id)
