"""Starts a scheduled or autonomous pod's runs, by the same rules as a supervisor."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import AsyncIterator
from pathlib import Path

from par_wire.errors import AgentError
from par_wire.scheduling import LastCycle, due_firing, next_cycle, next_slot
from par_worker._pod.config import ConfigFile
from par_worker._pod.journal import Journal, JournalSteps, OpenRun
from par_worker._process.main import exit_now
from par_worker._workflow.engine import Engine
from par_worker._workflow.file_lock import FileLock
from par_worker.context import current_context

MOST_RESUMES = 3
MOST_OPEN_RUNS = 100
_FULL = "overloaded", f"{MOST_OPEN_RUNS} runs have not ended. Make the schedule less frequent."
_CONFIG_POLL = 1.0
# Within the 30 s that Kubernetes waits by default. A run that is cut off resumes at the next start.
_STOP_GRACE = 20.0
log = logging.getLogger("par")


class Driver:
    def __init__(self, mode: str, config: ConfigFile, folder: Path, engine: Engine) -> None:
        self._mode = mode
        self._config = config
        self._leadership = FileLock(folder / "driver.lock")
        self._engine = engine
        self._path = folder / "driver.json"
        self._journal = Journal.read(self._path)
        self._stopping = asyncio.Event()
        self._is_leader = False

    @contextlib.asynccontextmanager
    async def lifespan(self, _app: object) -> AsyncIterator[None]:
        """Start runs while the server is up. At its stop, give the open ones time to end."""
        task = asyncio.create_task(self._drive())
        yield
        self._stopping.set()
        if self._is_leader:
            await asyncio.wait([task], timeout=_STOP_GRACE)
        task.cancel()
        await asyncio.wait([task])

    async def _drive(self) -> None:
        """Of the pods that share a workspace, one starts runs and the others wait for the lock."""
        try:
            async with self._leadership.hold():
                self._is_leader = True
                self._journal = Journal.read(self._path)
                await self._count_crashes()
                await (self._follow_schedule() if self._mode == "scheduled" else self._cycle())
        except Exception:  # Exit, or the pod would look healthy while it starts no runs.
            log.exception("No further run can be started.")
            exit_now(1)

    async def _count_crashes(self) -> None:
        """Runs that are still open were cut off. They resume, unless that keeps happening."""
        for run in self._journal.runs:
            run.crashes += 1
            if run.crashes > MOST_RESUMES:
                message = "Run %s was cut off %d times at one step; it is given up."
                log.error(message, run.id, run.crashes)
                await self._journal.close_run(run)

    async def _follow_schedule(self) -> None:
        journal = self._journal
        # Finish the runs that were cut off first, or a missed slot would be skipped as an overlap.
        await asyncio.gather(*map(self._execute, journal.runs))
        async with asyncio.TaskGroup() as tasks:
            while not self._stopping.is_set():
                config, now = self._config.current(), time.time()
                assert config.schedule is not None
                when = config.schedule.cron, config.schedule.timezone
                if journal.schedule != " ".join(when):  # A new schedule starts from now.
                    journal.schedule, journal.fired_until = " ".join(when), now
                    await journal.write()
                unfinished = journal.runs[0].id if journal.runs else None
                if firing := due_firing(config.schedule, journal.fired_until, now, unfinished):
                    journal.fired_until = now
                    if firing.skipped or len(journal.runs) >= MOST_OPEN_RUNS:
                        log.warning("A firing was skipped (%s). %s", *(firing.skipped or _FULL))
                        await journal.write()
                    else:
                        tasks.create_task(self._execute(journal.open_run(config.input)))
                await self._sleep_until(next_slot(*when, journal.fired_until) or math.inf)

    async def _cycle(self) -> None:
        journal, last = self._journal, None
        budget = current_context().runtime.manifest.budget
        tokens, cost = budget.tokens_per_day, budget.cost_per_day
        while not self._stopping.is_set():
            config, now = self._config.current(), time.time()
            # The pod learns that the day's tokens are spent from the cycle that fails for it.
            due = next_cycle(last, config.cycle_pause, tokens, 0, now, cost).at
            if due > now:
                await self._sleep_until(due)
                continue
            run = journal.runs[0] if journal.runs else journal.open_run(config.input)
            error = await self._execute(run)
            failures = (last.failures_in_a_row if last else 0) + 1 if error else 0
            details = error.details if isinstance(error, AgentError) else None
            last = LastCycle(time.time(), failures, details)

    async def _execute(self, run: OpenRun) -> Exception | None:
        """Take an open run to its end, and return its error if it failed."""
        ctx, failure = current_context(), None
        await self._journal.write()
        try:
            await self._engine.run(run.input, ctx, JournalSteps(self._journal, run))
        except Exception as error:
            failure = error
            message = ctx.runtime.redactor.text(str(error))
            is_unexpected = not isinstance(error, AgentError)
            log.error("Run %s failed. %s", run.id, message, exc_info=is_unexpected)
        await self._journal.close_run(run)
        return failure

    async def _sleep_until(self, moment: float) -> None:
        """Returns early on a stop, and often enough to notice an edit of the config file."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), min(moment - time.time(), _CONFIG_POLL))
