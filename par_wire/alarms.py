"""Cheap timeouts for the call path. Nearly all are cancelled, so they share loop timers."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context
from typing import Any

# uvloop's timers count whole milliseconds, and may fire that much early.
_RESOLUTION = 0.001
_SPARE_ALARMS = 64


class Alarm:
    """A timeout that can be set and cleared many times on one loop timer.

    Neither moves the timer later. When it fires, it checks what is due by then, and restarts if
    that is still ahead.
    """

    __slots__ = ("_loop", "_ring", "_timer", "_timer_due", "due")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.due: float | None = None
        self._loop = loop
        self._ring: Callable[[], object] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = math.inf

    def set(self, due: float, ring: Callable[[], object]) -> None:
        """Call `ring` at `due`, on the loop's clock, in place of whatever was set before."""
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
        # An empty context, so that the timer keeps no call's context variables alive.
        self._timer = self._loop.call_at(due, self._on_timer, context=Context())

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = None, math.inf

    def _on_timer(self) -> None:
        self._timer, self._timer_due = None, math.inf
        if self.due is None or (ring := self._ring) is None:
            return
        if self.due > self._loop.time() + _RESOLUTION:
            self._start_timer(self.due)
        else:
            self.clear()
            ring()


class TimeLimit:
    """Cancels the current task after `seconds`, like `asyncio.Timeout` but more cheaply.

    It borrows an alarm from the pool `spare`. Its owner must call `end`, which returns the alarm.
    """

    __slots__ = ("_alarm", "_expired", "_loop", "_paused", "_spare", "_task")

    def __init__(self, loop: asyncio.AbstractEventLoop, spare: list[Alarm], seconds: float) -> None:
        task = asyncio.current_task(loop)
        assert task is not None
        self._task: asyncio.Task[Any] = task
        self._loop = loop
        self._spare = spare
        self._expired = self._paused = False
        alarm = spare.pop() if spare else Alarm(loop)
        alarm.set(loop.time() + seconds, self._expire)
        self._alarm: Alarm | None = alarm

    def when(self) -> float | None:
        return self._alarm.due if self._alarm else None

    def expired(self) -> bool:
        return self._expired

    def reschedule(self, when: float | None) -> None:
        """Move the deadline, or lift it with None. Does nothing if paused, expired or ended."""
        if self._alarm is None or self._expired or self._paused:
            return
        if when is None:
            self._alarm.clear()
        else:
            self._alarm.set(when, self._expire)

    def pause(self) -> None:
        """Stop timing until `restart`. A limit that has expired ends instead."""
        if self._expired:
            self.end()
        elif self._alarm is not None:
            self._paused, self._alarm.due = True, None

    def restart(self, seconds: float) -> bool:
        """Time the same task again. False if this is another task, or the limit has ended."""
        if self._alarm is None or asyncio.current_task(self._loop) is not self._task:
            return False
        self._paused = False
        self._alarm.set(self._loop.time() + seconds, self._expire)
        return True

    def end(self) -> None:
        """Stop timing, and withdraw our own cancellation of the task. Any other's remains."""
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
