"""Applies the limits to one worker's process tree, and reports what the tree uses."""

import asyncio
import contextlib
import errno
import signal
import time
from collections.abc import Callable, Collection

import psutil

from apkg_tools.manifest import Resources
from apkg_tools.parsing.units import format_size
from par_supervisor.system.limits import process_stats
from par_supervisor.system.limits.cgroup import WorkerCgroup
from par_supervisor.system.limits.throttle import Throttle
from par_supervisor.system.limits.usage import TreeUsage
from par_worker.sandbox.marks import kill_marked_once

STARTUP_SECONDS = 10.0
_STARTUP_CORES = 1.0
_SURVIVED_AFTER = 0.5
_KILL_TIMEOUT = 5.0
_BUSY_CORES = 0.2
_MEMORY_PRECISION = 1 << 20
# Running out of descriptors is temporary, and must not stop a dead worker from being cleaned up.
_OUT_OF_FILES = (errno.EMFILE, errno.ENFILE)


class Group:
    """Made by `Limiter.add`. The methods from `check_cgroup` on are for the Limiter's loops."""

    def __init__(
        self,
        mark: int,
        resources: Resources,
        cgroup: WorkerCgroup,
        forget: Callable[[], object],
        exists: bool = False,
    ) -> None:
        self.mark = mark
        self.pid: int | None = None
        self.join_files = cgroup.join_files
        self.busy = False
        """Whether it needs inspecting more often than each sweep."""
        self._resources = resources
        self._cgroup = cgroup
        self._forget = forget
        self._usage = TreeUsage()
        self._inspected = (time.monotonic(), 0.0)  # when, and the CPU seconds by then
        self._startup_cores = max(resources.cpu, _STARTUP_CORES)
        self._throttle = None if cgroup.has("cpu") else Throttle(self._startup_cores)
        self._killed: set[int] = set()
        self._kill_reason: str | None = None
        self._memory_kills = self._refused_forks = 0
        self._limit_hit: tuple[str, float] | None = None  # the last limit hit, and when
        self._destroyed = False
        self._final_cpu_seconds = 0.0
        if not exists:
            cgroup.create(resources.memory, self._startup_cores, resources.processes)
        self._startup = asyncio.get_running_loop().call_later(STARTUP_SECONDS, self.end_startup)

    def watch(self, pid: int) -> None:
        self.pid = pid

    def end_startup(self) -> None:
        """The worker is ready: its own CPU share now applies, in place of a whole core."""
        if self._startup.cancelled():
            return
        self._startup.cancel()
        if self._throttle:
            self._throttle.cores = self._resources.cpu
        elif self._resources.cpu != self._startup_cores:
            self._cgroup.limit_cpu(self._resources.cpu)

    def memory_bytes(self) -> int:
        if self._destroyed:
            return 0
        if self._cgroup.has("memory"):
            return self._cgroup.memory_bytes()
        usage = self._fresh_usage()
        if usage.memory_drift() > _MEMORY_PRECISION:
            usage.record_memory(usage.samples, process_stats.measure_memory(usage.samples))
        return usage.measured_memory

    def cpu_seconds(self) -> float:
        if self._destroyed:
            return self._final_cpu_seconds
        if self._cgroup.has("cpu"):
            return self._cgroup.cpu_seconds()
        return self._fresh_usage().cpu_seconds

    def stopped_for(self) -> str | None:
        """Why a limit ended the worker. None if none did, or if it only ended a child."""
        if not self._destroyed:
            self._note_events()
        return self._kill_reason or (self._limit_hit[0] if self._limit_hit else None)

    async def destroy(self) -> None:
        """SIGKILL the whole tree and remove its cgroups. Safe to repeat."""
        if not self._destroyed:
            self._note_events()
            with contextlib.suppress(OSError):
                self._final_cpu_seconds = self.cpu_seconds()
            self._destroyed = True
            self._startup.cancel()
            with contextlib.suppress(OSError):
                self._cgroup.kill()
                self._cgroup.limit_cpu(self._startup_cores)  # dying takes CPU time too
        deadline = time.monotonic() + _KILL_TIMEOUT
        pause = 0.001
        while not self._try_to_remove():
            if time.monotonic() > deadline:
                return  # stuck in the kernel; Limiter.close tries again
            await asyncio.sleep(pause)
            pause = min(2 * pause, 0.05)
        self._forget()

    def check_cgroup(self) -> None:
        """Forget a limit that the worker hit and survived, so a later exit isn't blamed on it."""
        if self._destroyed:
            return
        now = time.monotonic()
        self._note_events()
        if self._limit_hit and now - self._limit_hit[1] > _SURVIVED_AFTER and self._worker_lives():
            self._limit_hit = None

    def inspect(self, pids: Collection[int] | None) -> bool:
        """Sample these processes, or else those last seen. True if `enforce_memory` is due."""
        if self._destroyed:
            self.busy = False
            return False
        usage = self._usage
        usage.update(usage.samples if pids is None else pids)
        if self._throttle:
            self._throttle.apply(usage)
        (then, cpu_then), now = self._inspected, time.monotonic()
        self._inspected = (now, usage.cpu_seconds)
        working = usage.cpu_seconds - cpu_then > _BUSY_CORES * (now - then)
        self.busy = working or bool(self._throttle and self._throttle.engaged)
        if not self._cgroup.has("pids") and usage.threads > self._resources.processes:
            self._kill_reason = self._kill_reason or f"killed for passing {self._process_limit()}"
            process_stats.send_signal(usage.samples, signal.SIGKILL)
            self._kill_tree()
            return False
        return not self._cgroup.has("memory") and usage.may_exceed(self._resources.memory)

    def release(self) -> None:
        """Continue whatever the throttle has stopped."""
        if self._throttle:
            self._throttle.release()

    async def enforce_memory(self) -> None:
        """Measure, then kill the largest processes until the rest fit."""
        self._killed &= self._usage.samples.keys()
        samples = {p: seen for p, seen in self._usage.samples.items() if p not in self._killed}
        sizes = await asyncio.to_thread(process_stats.measure_memory, samples)
        # Leave out what the Limiter's other loop killed meanwhile, or a second process would die.
        sizes = {pid: size for pid, size in sizes.items() if pid not in self._killed}
        self._usage.record_memory(samples, sizes)
        while not self._destroyed and sum(sizes.values()) > self._resources.memory:
            largest = max(sizes, key=sizes.__getitem__)
            del sizes[largest]
            self._killed.add(largest)
            if largest == self.pid:
                self._kill_reason = self._memory_reason()
            process_stats.send_signal([largest], signal.SIGKILL)

    def _try_to_remove(self) -> bool:
        try:
            if not self._kill_tree() and self._cgroup.remove():
                return True
            self._cgroup.kill()
        except OSError as error:
            if error.errno not in _OUT_OF_FILES:
                raise
        return False

    def _note_events(self) -> None:
        try:
            kills, refusals = self._cgroup.memory_kills(), self._cgroup.refused_forks()
        except OSError as error:
            if error.errno in _OUT_OF_FILES:
                return
            raise
        if kills > self._memory_kills:
            self._limit_hit = (self._memory_reason(), time.monotonic())
        elif refusals > self._refused_forks:
            self._limit_hit = (f"ended after reaching {self._process_limit()}", time.monotonic())
        self._memory_kills, self._refused_forks = kills, refusals

    def _kill_tree(self) -> bool:
        """One round of SIGKILL. True if anything was still alive."""
        if process_stats.HAS_MARKS:
            return kill_marked_once(lambda mark: mark == self.mark)
        pids = [pid for pid, _ in process_stats.members({self.mark: self.pid})]
        process_stats.send_signal(pids, signal.SIGKILL)
        return bool(pids)

    def _fresh_usage(self) -> TreeUsage:
        self._usage.update(self._usage.samples or ([self.pid] if self.pid else []))
        return self._usage

    def _worker_lives(self) -> bool:
        try:
            return bool(self.pid) and psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.Error:
            return False

    def _memory_reason(self) -> str:
        limit = format_size(self._resources.memory)
        return f"killed for using more than its memory limit of {limit}"

    def _process_limit(self) -> str:
        return f"its limit of {self._resources.processes} processes and threads"
