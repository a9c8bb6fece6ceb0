"""A run of an export in a `TestAgent`."""

import json
from typing import Any

from par_wire.errors import CallError
from par_wire.messages import Wait
from par_wire.schemas import misfit
from par_worker._exports.local_run import LocalRun
from par_worker._runtime.blocking import Blocking
from par_worker._runtime.encoding import to_json
from par_worker._runtime.runtime import Runtime


class TestRun:
    """Each of its methods returns once the run has ended, or waits again."""

    __test__ = False

    def __init__(self, run: LocalRun, runtime: Runtime) -> None:
        self._run = run
        self._runtime = runtime

    @property
    def sync(self) -> Blocking:
        return Blocking(self, self._runtime.loop)

    @property
    def state(self) -> str:
        return "failed" if self._run.error else "waiting" if self._run.waits else "succeeded"

    @property
    def output(self) -> Any:
        """Raises the run's CallError if it has failed."""
        if self.error:
            raise self.error
        if self._run.output is None:
            raise RuntimeError(f"The run has no output yet. It waits for {self.waiting_for}.")
        return json.loads(self._run.output)

    @property
    def error(self) -> CallError | None:
        return CallError.of(self._run.error, self._runtime.info.name) if self._run.error else None

    @property
    def attempt(self) -> int:
        return self._run.attempts

    @property
    def steps(self) -> list[str]:
        """The names of the stored steps, in the order in which they ended."""
        return [step.name for step in self._run.steps.values()]

    @property
    def events(self) -> list[Any]:
        return [json.loads(event) for event in self._run.events]

    @property
    def waiting_for(self) -> dict[str, Any] | None:
        waits = self._questions() or [wait for wait, _ in self._run.waits.values()]
        if not waits:
            return None
        wait = waits[0]
        asked = {"question": wait.question, "schema": wait.schema, "by": wait.by}
        return {
            "kind": "ask" if wait.by else "sleep",
            "name": wait.name,
            **(asked if wait.by else {}),
        }

    async def answer(self, value: Any, name: str | None = None) -> None:
        """Raises ValueError if no such question is open, or the value doesn't fit it."""
        fitting = [wait for wait in self._questions() if name in (None, wait.name)]
        if not fitting or (name is None and len(fitting) > 1):
            names = [wait.name for wait in self._questions()]
            raise ValueError(f"Name one of the run's open questions: {names}.")
        if problem := misfit(fitting[0].schema, answer := to_json(value)):
            raise ValueError(f"The answer does not fit {fitting[0].name!r}: {problem}.")
        self._run.end_wait(fitting[0], answer)
        await self._run.proceed()

    async def skip(self, seconds: float) -> None:
        """Let this much time pass, which ends sleeps and times questions out."""
        await self._run.skip(seconds)

    async def resume(self) -> None:
        """Go on with a failed run, from its failed step."""
        if self._run.error is None:
            raise RuntimeError(f"Only a failed run can be resumed, and this one is {self.state}.")
        self._run.forget_failure()
        await self._run.proceed()

    def _questions(self) -> list[Wait]:
        return [wait for wait, _ in self._run.waits.values() if wait.by]
