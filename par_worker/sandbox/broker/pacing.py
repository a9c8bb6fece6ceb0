"""Keep the broker, which runs in the supervisor, from taking more than a share of a core."""

import contextlib
import threading
import time
from collections.abc import Iterator

_SHARE = 0.25
_BURST_SECONDS = 0.05


class CpuShare:
    """A token bucket of CPU time, for any number of threads."""

    def __init__(self) -> None:
        self._paid_until = 0.0  # When the share will have made up for all the work so far.
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def spending(self) -> Iterator[None]:
        """Wait until there is time to spend, and charge the block's CPU time."""
        if (wait := self._paid_until - time.monotonic() - _BURST_SECONDS / _SHARE) > 0:
            time.sleep(wait)
        began = time.thread_time()
        try:
            yield
        finally:
            cost = (time.thread_time() - began) / _SHARE
            with self._lock:
                self._paid_until = max(self._paid_until, time.monotonic()) + cost
