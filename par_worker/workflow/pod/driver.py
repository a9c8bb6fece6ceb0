"""Starts a scheduled or autonomous pod's runs, as a supervisor otherwise would."""

import asyncio
import contextlib
import logging
import math
import time
from pathlib import Path

from par_worker.context import current_context
from par_worker.errors import AgentError
from par_worker.workflow.cron import next_slot
from par_worker.workflow.engine import Engine
from par_worker.workflow.pod.config import ConfigFile
from par_worker.workflow.pod.journal import Journal, JournalCheckpoints, OpenRun
from par_worker.workflow.turns import Turns

MOST_RESUMES = 3
_CONFIG_POLL = 1.0
_LONGEST_BACKOFF = 300.0
_DAY = 86400
log = logging.getLogger("par")


class Driver:
    def __init__(self, mode: str, config: ConfigFile, folder: Path, engine: Engine) -> None:
        self._mode = mode
        self._config = config
        self._path = folder / "driver.json"
        self._leadership = Turns(folder / "driver.lock")
        self._engine = engine
        self._journal = Journal.read(self._path)
        self._stopping = asyncio.Event()
        self.is_busy = False

    def stop(self) -> None:
        """Start no further run."""
        self._stopping.set()

    async def drive(self) -> None:
        """Of the pods that share a workspace, one drives and the others stand by."""
        async with self._leadership.take():
            self._journal = Journal.read(self._path)
            await self._resume()
            await (self._follow_schedule() if self._mode == "scheduled" else self._cycle())

    async def _resume(self) -> None:
        """Otherwise the next run would repeat all that this one had done."""
        if (run := self._journal.run) is None:
            return
        run.crashes += 1
        if run.crashes <= MOST_RESUMES:
            await self._carry_out(run)
        else:
            log.error(
                "Run %s was cut off %d times at one step; it is given up.", run.id, run.crashes
            )
            self._journal.run = None
            await self._journal.write(self._path)

    async def _follow_schedule(self) -> None:
        journal = self._journal
        while not self._stopping.is_set():
            config = self._config.current()
            assert config.cron is not None
            if journal.schedule != (schedule := f"{config.cron} {config.timezone}"):
                journal.schedule, journal.fired_until = schedule, time.time()
                await journal.write(self._path)
            due = next_slot(config.cron, config.timezone, journal.fired_until) or math.inf
            if (wait := due - time.time()) > 0:
                await self._rest(min(wait, _CONFIG_POLL))
                continue
            journal.fired_until = time.time()  # Missed slots collapse into this one.
            await self._carry_out(OpenRun(input=config.input), skip_overlapped=True)

    async def _cycle(self) -> None:
        pause = 0.0
        while not self._stopping.is_set():
            config = self._config.current()
            error = await self._carry_out(OpenRun(input=config.input))
            backoff = min(max(2 * pause, 1), _LONGEST_BACKOFF) if error else 0
            pause = max(config.cycle_pause, backoff)
            await self._rest(_DAY - time.time() % _DAY if _day_is_spent(error) else pause)

    async def _carry_out(self, run: OpenRun, skip_overlapped: bool = False) -> Exception | None:
        ctx, journal, failure = current_context(), self._journal, None
        self.is_busy = True
        journal.run = run
        await journal.write(self._path)
        try:
            await self._engine.run(run.input, ctx, JournalCheckpoints(journal, run, self._path))
        except Exception as error:
            failure = error
            message = ctx.runtime.redactor.text(str(error))
            log.error("Run %s failed. %s", run.id, message, exc_info=_is_unexpected(error))
        journal.run = None
        if skip_overlapped:
            journal.fired_until = max(journal.fired_until, time.time())
        await journal.write(self._path)
        self.is_busy = False
        return failure

    async def _rest(self, seconds: float) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)


def _is_unexpected(error: Exception) -> bool:
    return not isinstance(error, AgentError)


def _day_is_spent(error: Exception | None) -> bool:
    if not isinstance(error, AgentError) or error.code != "budget_exceeded":
        return False
    return bool(error.details["budget"] == "tokens_per_day")
