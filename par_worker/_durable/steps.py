"""Takes the steps of one attempt: replays those that are stored, and runs and stores the rest."""

from __future__ import annotations

import asyncio
import contextlib
import json
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from par_wire.errors import AgentError
from par_wire.messages import RunRetake, RunStep, StepForm, StoredStep, Wait
from par_worker._durable import values
from par_worker._durable.branches import BRANCH, Branches, digest
from par_worker._durable.history import UNORDERED, History, unreadable
from par_worker._durable.standstill import Standstill
from par_worker._durable.step import LONGEST_NAME, Step, fingerprint_of, to_take_again
from par_worker._durable.streams import stream_step
from par_worker._durable.turns import Turns

if TYPE_CHECKING:
    from par_worker._runtime.runtime import Runtime

# The step whose work is being done.
STEP: ContextVar[Step] = ContextVar("par_step")
# Seconds for which a handler's failure waits for the steps still under way, so they aren't lost.
_LAST_STEPS = 10.0


class Steps:
    """Make it in the handler's task. `on_progress` is called after each step that ends."""

    def __init__(
        self,
        runtime: Runtime,
        run_id: str,
        key: str,
        history: History,
        on_progress: Callable[[], None],
    ) -> None:
        # Why PAR has failed the attempt. The handler is only cancelled, so it can't catch this.
        self.failure: AgentError | None = None
        self.branches = Branches()
        self.history = history
        self._runtime = runtime
        self._run_id = run_id
        self._key = key
        self._on_progress = on_progress
        self._turns = Turns(self.branches, history.order)
        self._standstill = Standstill(self, runtime, key, self._turns, history)
        self._handler = asyncio.current_task()
        self._tasks: dict[Step, asyncio.Task[Any] | None] = {}  # Those that are in a step.
        self._taken: list[Step] = []
        self._unordered: Counter[str] = Counter()
        self._closed = False

    @property
    def storing(self) -> bool:
        """False inside a step, whose own outcome is all that is stored."""
        return BRANCH.get(self) is not None

    def key_of(self, step: Step) -> str:
        """The step's idempotency key."""
        return f"{self._run_id}-{digest(f'{step.position}/{step.fingerprint}'.encode())}"

    def stream(
        self, step: Step, source: Callable[[], AsyncGenerator[Any, None]]
    ) -> AsyncGenerator[Any, None]:
        return stream_step(self, step, source)

    def begin(self, name: str, input: Any, shown: Any = None) -> Step:
        """Give a step its position. `shown` is listed in place of an input that is private."""
        if self._closed:
            raise asyncio.CancelledError
        input = values.described(input)
        fingerprint, branch = fingerprint_of(name, input), BRANCH.get(None)
        if branch is not None and branch.tree is self.branches:
            position = branch.next_position()
        else:
            self._unordered[fingerprint] += 1
            branch, position = None, f"{UNORDERED}{fingerprint}.{self._unordered[fingerprint]}"
        text = self._shown(input if shown is None else values.described(shown))
        step = Step(
            name[:LONGEST_NAME], position, fingerprint, text, branch, next(self.branches.clock)
        )
        self._taken.append(step)
        return step

    async def take(self, step: Step, work: Callable[[], Awaitable[Any]]) -> Any:
        """The step's stored outcome, or else that of `work`, once it is on disk."""
        with self._entered(step):
            stored = await self._stored(step)
            if stored and stored.form != "retake":
                return await self._replay(step, stored)
            # One that is taken again keeps its turn, since later stored steps may wait for it.
            step.has_turn = stored is not None
            if step.branch and not step.has_turn and not self._turns.replayed.is_set():
                await self._standstill.block(step, self._turns.replayed.wait())
            if self._standstill.winding_down:
                await self._standstill.hold(step)
            with self._standstill.running(), self._noting_cancel(step):
                return await self._run(step, work)

    async def wait(self, step: Step, wait: Wait) -> Any:
        """The stored answer. With none yet, this never returns: the attempt ends instead."""
        with self._entered(step):
            if (stored := await self._stored(step)) and stored.form != "retake":
                return await self._replay(step, stored)
            with self._noting_cancel(step):
                return await self._standstill.hold(step, wait)

    def abort(self, error: AgentError) -> None:
        if not self._closed:
            self.failure = error
            self.close()
            if self._handler is not None:
                self._handler.cancel()

    def close(self) -> None:
        """Nothing more runs or is stored, not even in the handler's `finally` blocks."""
        self._closed = True
        self._standstill.close()
        for task in filter(None, self._tasks.values()):
            task.cancel()

    @property
    def replaying(self) -> bool:
        return self._turns.replaying

    @property
    def is_waiting(self) -> bool:
        """Whether the attempt has ended, or is ending, in order to wait."""
        return self._standstill.is_waiting

    def succeeded(self) -> None:
        if position := self._turns.awaited:
            raise self.history.not_reached(position, None)

    async def failed(self, error: AgentError, out_of_time: bool) -> None:
        """Note what a resume is to take again. A replay that never got through changes nothing."""
        if position := self._turns.awaited:
            if out_of_time and (instead := next((s for s in self._taken[::-1] if s.error), None)):
                raise self.history.not_reached(position, instead)
            return
        await self._standstill.finish_running(0 if out_of_time else _LAST_STEPS)
        self.close()
        if again := to_take_again(self._taken, error):
            positions = json.dumps(sorted(again)).encode()
            await self._runtime.ask_supervisor(RunRetake(self._key, positions), len(positions))

    @contextlib.contextmanager
    def _entered(self, step: Step) -> Iterator[None]:
        self._tasks[step] = asyncio.current_task()
        try:
            yield
        except BaseException as error:
            step.error = error
            raise
        finally:
            del self._tasks[step]
            step.ended, step.input = next(self.branches.clock), ""
            self._on_progress()

    @contextlib.contextmanager
    def _noting_cancel(self, step: Step) -> Iterator[None]:
        """Store that the handler cancelled the step, as at a timeout, so that no replay runs it."""
        started = time.time()
        try:
            yield
        except asyncio.CancelledError:
            if not self._closed and step.branch is not None:
                note = self._record(step, started, "cancelled", b"null")
                self._runtime.start_task(self._store(note))
            raise

    async def _stored(self, step: Step) -> StoredStep | None:
        streams = step.branch.streams if step.branch else set()
        if others := {task for task in streams if not task.done()} - {asyncio.current_task()}:
            await asyncio.wait(others)
        try:
            return self.history.claim(step)
        except AgentError as divergence:
            self._abort_here(divergence)

    async def _replay(self, step: Step, stored: StoredStep) -> Any:
        if stored.form == "cancelled":
            await self._standstill.until_cancelled(step)
        if step.branch is not None and not (turn := self._turns.wait(step.position)).done():
            await self._standstill.block(step, turn)
        if stored.form == "timeout":
            raise TimeoutError(f"Nobody answered {step.name!r} in time.")
        try:
            if stored.form != "error":
                return values.decode_result(stored.form, stored.value)
            error, step.items = values.decode_error(stored.value)
        except Exception as problem:
            self._abort_here(unreadable(step, problem))
        raise error

    async def _run(self, step: Step, work: Callable[[], Awaitable[Any]]) -> Any:
        started, inside = time.time(), (BRANCH.set(None), STEP.set(step))
        try:
            result = await work()
            form, value = values.encode_result(step.name, result)
        except Exception as error:
            told = self._shown({"type": type(error).__name__, "message": str(error)[:1000]})
            value = values.encode_error(error, step.items)
            await self._commit(step, self._record(step, started, "error", value, told))
            raise
        finally:
            BRANCH.reset(inside[0])
            STEP.reset(inside[1])
        redactor = self._runtime.redactor
        as_it_is = form == "json" and not (redactor.longest and redactor.value(result) != result)
        told = "" if as_it_is else self._shown(values.described(result))
        await self._commit(step, self._record(step, started, form, value, told))
        return result

    def _record(
        self, step: Step, started: float, form: StepForm, value: bytes, told: str = ""
    ) -> RunStep:
        where = step.position, step.name, step.fingerprint
        return RunStep(self._key, *where, started, step.input, form, told, value)

    def _shown(self, data: Any) -> str:
        return values.shown(json.dumps(self._runtime.redactor.value(data)))

    async def _commit(self, step: Step, record: RunStep) -> None:
        await self._store(record)
        if self._closed:
            raise asyncio.CancelledError
        if step.branch is not None:
            await self._turns.wait(step.position, new=not step.has_turn)

    async def _store(self, record: RunStep) -> None:
        if self._closed:
            return
        try:
            if await self._runtime.ask_supervisor(record, len(record.value)):
                self._standstill.winding_down = True
        except AgentError as refusal:
            self.abort(refusal)

    def _abort_here(self, error: AgentError) -> NoReturn:
        self.abort(error)
        raise asyncio.CancelledError
