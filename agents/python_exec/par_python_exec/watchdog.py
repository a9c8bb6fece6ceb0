"""Holds each session to its tier, and all of them to the agent's limits.

The sessions share the worker's own limits. Stopping the one at fault first spares the others.
"""

import asyncio
import logging
from collections.abc import Collection

from par_python_exec.executors.base import Executor
from par_python_exec.executors.interpreter import Failure, Interpreter
from par_python_exec.session import Session
from par_python_exec.settings import MIB
from par_python_exec.tiers import memory_for_sessions

_BUSY_INTERVAL = 0.05
_IDLE_INTERVAL = 0.25
_WORKER_TASKS = 64
log = logging.getLogger(__name__)


class Watchdog:
    def __init__(self, executor: Executor, sessions: Collection[Session]) -> None:
        self._executor = executor
        self._sessions = sessions
        self._memory = memory_for_sessions(executor.agent.memory)
        self._tasks = max(executor.agent.processes - _WORKER_TASKS, executor.agent.processes // 2)
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._busy = False
        self._cpu_seen = 0.0

    def wake(self) -> None:
        """Switches to frequent checks, because a call is about to start."""
        if not self._busy:
            self._schedule(busy=True)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._busy = False

    def _schedule(self, busy: bool) -> None:
        self.close()
        self._busy = busy
        self._timer = self._loop.call_later(_BUSY_INTERVAL if busy else _IDLE_INTERVAL, self._tick)

    def _tick(self) -> None:
        active = True
        try:
            self._executor.measure()
            for session, interpreter in self._live():
                self._check(session, interpreter)
            self._check_totals()
            cpu = sum(interpreter.meter.cpu_seconds for _, interpreter in self._live())
            active = cpu != self._cpu_seen or any(s.calls_in_flight for s in self._sessions)
            self._cpu_seen = cpu
        finally:
            if self._sessions:
                self._schedule(busy=active)
            else:
                self.close()

    def _live(self) -> list[tuple[Session, Interpreter]]:
        pairs = ((session, session.interpreter) for session in self._sessions)
        return [(session, live) for session, live in pairs if live and not live.ended_by]

    def _check(self, session: Session, interpreter: Interpreter) -> None:
        meter, tier, settings = interpreter.meter, session.tier, self._executor.settings
        advice = "Use less" if tier.name == "large" else "Use less, or name a larger `tier`"
        over_cpu = meter.cpu_seconds - session.cpu_before_call - tier.cpu_seconds
        if meter.memory > tier.memory:
            limit = f"the {tier.name} tier's {tier.memory // MIB} MB of memory"
            _end(interpreter, Failure("MemoryError", f"The session passed {limit}. {advice}."))
        elif meter.tasks > settings.max_processes:
            message = f"The session passed its {settings.max_processes} processes and threads."
            _end(interpreter, Failure("ProcessLimitError", message))
        elif over_cpu > 0:
            limit = f"the {tier.name} tier's {tier.cpu_seconds:g} s of CPU time"
            failure = Failure("CpuLimitError", f"The call passed {limit}. {advice}.")
            if interpreter.running:
                interpreter.stop(failure)
            elif not session.calls_in_flight and over_cpu > 2 * settings.interrupt_grace_seconds:
                _end(interpreter, failure)  # a leftover thread or process is still using CPU

    def _check_totals(self) -> None:
        live = [interpreter for _, interpreter in self._live()]
        for measure, limit, error_type, what in (
            ("memory", self._memory, "MemoryError", "memory"),
            ("tasks", self._tasks, "ProcessLimitError", "processes"),
        ):
            live.sort(key=lambda interpreter: getattr(interpreter.meter, measure))
            while sum(getattr(interpreter.meter, measure) for interpreter in live) > limit:
                message = (
                    f"The agent ran out of {what}, and this session held the most. "
                    f"Close other sessions, or raise the agent's resources.{what}."
                )
                _end(live.pop(), Failure(error_type, message))


def _end(interpreter: Interpreter, failure: Failure) -> None:
    log.warning("Ending a session: %s", failure.message)
    interpreter.end(failure)
