"""Tracks calls that wait for their caller to read, so that an agent at its limit can end them."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from par_wire.errors import not_read
from par_wire.interrupts import Interruptible

# For each task whose write is held up: when its caller last read anything, on the monotonic clock.
WAITING_SINCE: dict[asyncio.Task[Any] | None, float] = {}


def end_unread(calls: Iterable[Interruptible], seconds: float) -> int:
    """Interrupt the calls whose callers have read nothing for this long, and count them."""
    if not WAITING_SINCE:
        return 0
    now = time.monotonic()
    unread = [call for call in calls if now - WAITING_SINCE.get(call.task, now) > seconds]
    for call in unread:
        call.interrupt(not_read(seconds))
    return len(unread)
