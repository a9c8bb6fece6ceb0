"""Timeouts for the call path, where nearly all are called off and a loop timer costs too much."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context
from typing import Any

# uvloop's timers count whole milliseconds, and may fire that much early.
_RESOLUTION = 0.001
_SPARE_ALARMS = 64


class Alarm:
    """Can be set and cleared many times for the price of one timer, which looks again when due."""

    __slots__ = ("_loop", "_ring", "_timer", "_timer_due", "due")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.due: float | None = None
        self._loop = loop
        self._ring: Callable[[], object] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    def set(self, due: float, ring: Callable[[], object]) -> None:
        """`due` is on the loop's clock."""
        self.due, self._ring = due, ring
        if due < self._timer_due:
            self._start_timer(due)

    def clear(self) -> None:
        self.due = self._ring = None

    def close(self) -> None:
        self.clear()
        self._stop_timer()

    def _start_timer(self, due: float) -> None:
        self._stop_timer()
        self._timer_due = due
        # In a context of its own, or it would keep one call's variables alive.
        self._timer = self._loop.call_at(due, self._look, context=Context())

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = None, math.inf

    def _look(self) -> None:
        self._timer, self._timer_due = None, math.inf
        if self.due is None or (ring := self._ring) is None:
            return
        if self.due > self._loop.time() + _RESOLUTION:
            self._start_timer(self.due)
        else:
            self.clear()
            ring()


class TimeLimit:
    """As `asyncio.Timeout`, on an alarm borrowed from `spare`. Its owner must `end` it."""

    __slots__ = ("_alarm", "_expired", "_spare", "_task")

    def __init__(self, loop: asyncio.AbstractEventLoop, spare: list[Alarm], seconds: float) -> None:
        task = asyncio.current_task(loop)
        assert task is not None
        self._task: asyncio.Task[Any] = task
        self._spare = spare
        self._expired = False
        alarm = spare.pop() if spare else Alarm(loop)
        alarm.set(loop.time() + seconds, self._expire)
        self._alarm: Alarm | None = alarm

    def when(self) -> float | None:
        return self._alarm.due if self._alarm else None

    def expired(self) -> bool:
        return self._expired

    def reschedule(self, when: float | None) -> None:
        """Does nothing once the time is over."""
        if self._alarm is None or self._expired:
            return
        if when is None:
            self._alarm.clear()
        else:
            self._alarm.set(when, self._expire)

    def end(self) -> None:
        """Afterwards the task is `cancelling` only if someone else has cancelled it."""
        alarm, self._alarm = self._alarm, None
        if alarm is None:
            return
        if self._expired:
            self._task.uncancel()
        if len(self._spare) < _SPARE_ALARMS:
            alarm.clear()
            self._spare.append(alarm)
        else:
            alarm.close()

    def _expire(self) -> None:
        self._expired = True
        self._task.cancel()
