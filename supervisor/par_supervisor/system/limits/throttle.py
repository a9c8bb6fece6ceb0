"""A CPU limit without cgroups: a token bucket that sends SIGSTOP when empty, then SIGCONT."""

import signal
import time

from par_supervisor.system.limits import process_stats
from par_supervisor.system.limits.usage import TreeUsage

# The most credit and the most debt, in seconds of running at the limit.
_BURST = 0.25
_LONGEST_PAUSE = 2.0


class Throttle:
    def __init__(self, cores: float) -> None:
        self.cores = cores
        self._credit = cores * _BURST
        self._charged = 0.0
        self._charged_at = time.monotonic()
        self._stopped: set[int] = set()

    @property
    def engaged(self) -> bool:
        """Whether the tree has used half its credit, and so needs sampling more often."""
        return self._credit < self.cores * _BURST / 2

    def apply(self, usage: TreeUsage) -> None:
        now = time.monotonic()
        self._credit += (now - self._charged_at) * self.cores - (usage.cpu_seconds - self._charged)
        self._credit = min(max(self._credit, -self.cores * _LONGEST_PAUSE), self.cores * _BURST)
        self._charged, self._charged_at = usage.cpu_seconds, now
        self._stopped &= usage.samples.keys()
        if self._credit >= 0:
            self.release()
            return
        # A process that the agent stopped itself is not ours to continue.
        running = [pid for pid, seen in usage.samples.items() if not seen.stopped]
        self._stopped.update(running)
        process_stats.send_signal(running, signal.SIGSTOP)

    def release(self) -> None:
        process_stats.send_signal(self._stopped, signal.SIGCONT)
        self._stopped.clear()
