"""What one worker's tree uses, added up from samples of its processes."""

import os
import time
from collections.abc import Iterable, Mapping

from par_supervisor.system.limits import process_stats
from par_supervisor.system.limits.process_stats import Sample

_CORES = os.cpu_count() or 1
_CLOCK_TICK_SLACK = 0.05


class TreeUsage:
    def __init__(self) -> None:
        self.samples: dict[int, Sample] = {}
        self.cpu_seconds = 0.0
        self.measured_memory = 0
        self._samples_when_measured: Mapping[int, Sample] = {}
        self._cpu_of_members = 0.0
        self._sampled_at = time.monotonic()

    def update(self, pids: Iterable[int]) -> None:
        self.samples = {pid: seen for pid in pids if (seen := process_stats.sample(pid))}
        now = time.monotonic()
        total = sum(seen.cpu for seen in self.samples.values())
        # The total drops when an orphan ends, and a child reaped mid-sweep can be seen twice.
        possible = (now - self._sampled_at) * _CORES + _CLOCK_TICK_SLACK * len(self.samples)
        self.cpu_seconds += min(max(0.0, total - self._cpu_of_members), possible)
        self._cpu_of_members, self._sampled_at = total, now

    @property
    def threads(self) -> int:
        return sum(seen.threads for seen in self.samples.values())

    def memory_drift(self) -> int:
        """An upper bound on the change in memory since it was measured. Measuring is costly."""
        before = self._samples_when_measured
        drift = sum(seen.resident for pid, seen in before.items() if pid not in self.samples)
        for pid, seen in self.samples.items():
            if (earlier := before.get(pid)) is None:
                drift += seen.resident
            else:
                # Writing to a page shared with the template is a fault, with no change in size.
                copied = (seen.faults - earlier.faults) * process_stats.PAGE
                drift += abs(seen.resident - earlier.resident) + copied
        return drift

    def may_exceed(self, limit: int) -> bool:
        resident = sum(seen.resident for seen in self.samples.values())
        return resident > limit and self.measured_memory + self.memory_drift() > limit

    def record_memory(self, samples: Mapping[int, Sample], sizes: Mapping[int, int]) -> None:
        self._samples_when_measured = samples
        self.measured_memory = sum(sizes.values())
