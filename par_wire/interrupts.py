"""Ends another task's work with an error that says why, where a bare cancellation would not."""

import asyncio
from typing import Any, Self

from par_wire.errors import AgentError


class Interrupted(AgentError):
    """PAR ended the work. A handler's own error is never one, whatever its code."""


class Interruptible:
    """A `with` block that is in `group` while it runs. After `interrupt`, it raises that error."""

    __slots__ = ("_group", "cause", "task")

    def __init__(self, group: set[Any]) -> None:
        self.cause: AgentError | None = None
        self._group = group

    def interrupt(self, cause: AgentError) -> None:
        if self.cause is None:
            # A copy, as many calls may share one cause and each adds its traceback.
            self.cause = Interrupted(cause.code, cause.message, cause.status, cause.details)
            self.task.cancel()

    def __enter__(self) -> Self:
        task = asyncio.current_task()
        assert task is not None
        self.task: asyncio.Task[Any] = task
        self._group.add(self)
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        self._group.discard(self)
        if self.cause is not None:
            self.task.uncancel()
            if isinstance(error, asyncio.CancelledError):
                raise self.cause from None
