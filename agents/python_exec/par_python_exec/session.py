"""One session: its folder, its interpreter, and its calls in their order."""

import asyncio
import time
from dataclasses import dataclass
from typing import Any

from par_python_exec.analyzer import Analysis
from par_python_exec.environment import Environment, Wanted
from par_python_exec.executors.base import Executor
from par_python_exec.executors.interpreter import CLOSED, Failure, Interpreter, Reply
from par_python_exec.folder import Folder
from par_python_exec.ledger import SessionKey
from par_python_exec.models import ExecuteRequest, ExecuteResult, SessionState, SessionSummary
from par_python_exec.output import Listener
from par_python_exec.settings import TierName
from par_python_exec.tiers import ORDER
from par_python_exec.transfers import Transfers
from par_worker import AgentError, Context

_INSPECT_TIMEOUT = 5
_ABANDONED = Failure("Cancelled", "The caller left.")


@dataclass(eq=False)
class Call:
    ctx: Context
    request: ExecuteRequest
    analysis: Analysis
    listener: Listener | None
    is_command: bool = False
    abandoned: bool = False


class Session:
    def __init__(self, key: SessionKey, executor: Executor, folder: Folder, reset: bool) -> None:
        self.key = key
        self.folder = folder
        self.tier = executor.tiers["small"]
        self.interpreter: Interpreter | None = None
        self.cpu_before_call = 0.0
        self.calls_in_flight = 0
        self.last_used = time.monotonic()
        self._executor = executor
        self._transfers = Transfers(folder, executor.settings.max_returned_files)
        self.environment = Environment(folder, self._transfers)
        self.has_files = False
        self._installing: tuple[Call, asyncio.Task[None]] | None = None
        self._call_lock = asyncio.Lock()
        self._running: Call | None = None
        self._executions = 0
        self._reset_unreported = reset
        self._closed = False

    @property
    def state_lost(self) -> bool:
        return self._reset_unreported or bool(self.interpreter and self.interpreter.ended_by)

    async def execute(self, call: Call) -> ExecuteResult:
        async with self._call_lock:
            self._check_not_cancelled(call)
            if call.is_command and not self._executor.runs_commands:
                message = (
                    "The `direct` executor runs no commands. Choose the `subprocess` executor."
                )
                raise AgentError("commands_unavailable", message, 503)
            if refusal := call.analysis.refusal(self._executor.restricted_imports):
                return self._result(call, error=refusal, error_type="RestrictedImportError")
            wanted = self.environment.wanted_by(call.request)
            if any(wanted) and (reason := self._executor.cannot_install):
                fix = (
                    "`dependencies` and `project` need the `subprocess` executor and a supervisor."
                )
                raise AgentError("install_unavailable", f"{reason} {fix}", 503)
            if not (any(wanted) or self.environment.path):
                await self._live_interpreter()  # If none can start, no file is written.
            if call.request.files:
                await asyncio.to_thread(self._transfers.upload, call.request.files)
                self.has_files = True
            if any(wanted) or self.environment.path:
                await self._update_environment(call, wanted)
            interpreter = await self._live_interpreter()
            async with self._executor.turn(interpreter, self.folder):
                self._check_not_cancelled(call)
                started = time.perf_counter()
                reply = await self._run(interpreter, call)
                duration_ms = round((time.perf_counter() - started) * 1000, 3)
            output = interpreter.take_output()
            await interpreter.wait_closed()
            files, omitted_files = await self._transfers.collect()
            result = self._result(
                call,
                **_outcome(reply, interpreter),
                stdout=output.text("stdout"),
                stderr=output.text("stderr"),
                images=output.images,
                files=files,
                omitted_files=omitted_files,
                duration_ms=duration_ms,
            )
            if not call.abandoned:
                self._reset_unreported = False
            return result

    def abandon(self, call: Call) -> None:
        call.abandoned = True
        if self._installing and self._installing[0] is call:
            self._installing[1].cancel()
        if self._running is call and self.interpreter:
            self.interpreter.stop(_ABANDONED)

    def summary(self) -> SessionSummary:
        live = self.interpreter if self.interpreter and not self.interpreter.ended_by else None
        return SessionSummary(
            session_id=self.key.session_id,
            tier=self.tier.name,
            busy=self._call_lock.locked(),
            executions=self._executions,
            idle_seconds=0 if self.calls_in_flight else round(time.monotonic() - self.last_used, 3),
            memory_bytes=live.meter.memory if live else 0,
            session_reset=self.state_lost,
        )

    async def state(self) -> SessionState:
        reply = None
        if self.interpreter and not self._call_lock.locked():
            async with self._call_lock, self._executor.turn(self.interpreter, self.folder):
                reply = await self.interpreter.ask({}, _INSPECT_TIMEOUT)
        listing = await asyncio.to_thread(self.folder.list)
        return SessionState(
            **dict(self.summary()),
            variables=reply.variables if reply else {},
            files={path: version.size for path, version in sorted(listing.files.items())},
        )

    async def close(self) -> None:
        self._closed = True
        if self._installing:
            self._installing[1].cancel()
        if self.interpreter:
            self.interpreter.end(CLOSED)
        async with self._call_lock:
            if self.interpreter:
                self.interpreter.end(CLOSED)  # one may have been starting
                await self.interpreter.wait_closed()
            await self.environment.close()
            await asyncio.to_thread(self.folder.remove)

    def _check_not_cancelled(self, call: Call) -> None:
        if self._closed or call.abandoned:
            message = "The session was closed before this call's turn. Send it again to start anew."
            raise AgentError("session_closed", message, 409)

    async def _update_environment(self, call: Call, wanted: Wanted) -> None:
        def end_interpreter() -> None:  # A process can't change its environment.
            if self.interpreter:
                self.interpreter.end(CLOSED)

        self._check_not_cancelled(call)
        updating = asyncio.create_task(self.environment.update(call.ctx, wanted, end_interpreter))
        self._installing = call, updating
        await asyncio.wait([updating])
        self._installing = None
        if not updating.cancelled():
            updating.result()
        self._check_not_cancelled(call)

    async def _live_interpreter(self) -> Interpreter:
        if self.interpreter and self.interpreter.ended_by:
            await self.interpreter.wait_closed()
            self._reset_unreported, self.interpreter = True, None
        if self.interpreter is None:
            self.interpreter = await self._executor.start(self.folder, self.environment.path)
        return self.interpreter

    async def _run(self, interpreter: Interpreter, call: Call) -> Reply | None:
        request = call.request
        # The tier only falls if the caller asks, because earlier calls' data is still in memory.
        least: TierName = "medium" if call.is_command else "small"
        tier = request.tier or max(self.tier.name, call.analysis.tier, least, key=ORDER.index)
        self.tier = self._executor.tiers[tier]
        self.cpu_before_call = interpreter.meter.cpu_seconds
        self._executions += 1
        if call.listener:
            interpreter.output.listen(call.listener)
        message = {
            "code": request.code,
            "is_command": call.is_command,
            "context": request.context or {},
            "assigned": list(call.analysis.assigned),
            "uploaded_code": any(path.endswith(".py") for path in request.files or ()),
            "data_limit": self.tier.data_limit if self._executor.limits_resources else None,
        }
        self._running = call
        try:
            return await interpreter.ask(message, request.timeout)
        finally:
            self._running = None

    def _result(self, call: Call, **fields: Any) -> ExecuteResult:
        return ExecuteResult(
            success=fields["error_type"] is None,
            session_reset=self.state_lost,
            tier=self.tier.name,
            patterns=sorted(call.analysis.patterns),
            **fields,
        )


def _outcome(reply: Reply | None, interpreter: Interpreter) -> dict[str, Any]:
    if reply is None:
        assert interpreter.ended_by
        error_type, message = interpreter.ended_by
        if interpreter.ended_by is not CLOSED:
            message += " Its variables are lost; its files remain."
        return {"error_type": error_type, "error": message}
    if interpreter.stopped_for:
        error_type, message = interpreter.stopped_for
        where = f"{reply.error}\n\n" if reply.error else ""
        error = f"{where}{message} The session's variables are kept."
        return {"error_type": error_type, "error": error, "results": reply.results}
    return {
        "error_type": reply.error_type,
        "error": reply.error,
        "result": reply.result,
        "results": reply.results,
    }
