"""One worker's cgroups: the control files of versions 1 and 2, controller by controller."""

import contextlib
import errno
from collections.abc import Sequence

from par_supervisor.system.limits.parent_cgroup import (
    Branch,
    kill_cgroup,
    remove_cgroup,
    write_control,
)

_PERIOD = 100_000  # microseconds; the kernel's default
_SMALLEST_QUOTA = 1_000
_MOST_PIDS = 4 * 1024 * 1024


class WorkerCgroup:
    """One worker's cgroup in each hierarchy. A limit whose controller is missing is not set."""

    def __init__(self, branches: Sequence[Branch], mark: int) -> None:
        self._versions = {b.path / f"worker-{mark}": b.hierarchy.version for b in branches}
        self._folders = {
            controller: branch.path / f"worker-{mark}"
            for branch in branches
            for controller in branch.hierarchy.controllers
        }
        # Moving one thread through v1's `tasks` skips a machine-wide lock that costs milliseconds.
        self.join_files = [
            str(folder / ("tasks" if version == 1 else "cgroup.procs"))
            for folder, version in self._versions.items()
        ]

    def has(self, controller: str) -> bool:
        return controller in self._folders

    def create(self, memory: int, cores: float, processes: int) -> None:
        try:
            for folder in self._versions:
                folder.mkdir()
            if self.has("memory"):
                self._limit_memory(memory)
            self.limit_cpu(cores)
            if self.has("pids"):
                write_control(self._folders["pids"] / "pids.max", min(processes, _MOST_PIDS))
        except OSError:
            self.remove()
            raise

    def limit_cpu(self, cores: float) -> None:
        if not self.has("cpu"):
            return
        quota = max(_SMALLEST_QUOTA, round(cores * _PERIOD))
        if self._is_v2("cpu"):
            write_control(self._folders["cpu"] / "cpu.max", f"{quota} {_PERIOD}")
            return
        file = self._folders["cpu"] / "cpu.cfs_quota_us"
        try:
            write_control(file, quota)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            write_control(file, -1)  # It exceeds the supervisor's quota, so let that one apply.

    def memory_bytes(self) -> int:
        names = ("anon", "shmem") if self._is_v2("memory") else ("rss", "shmem")
        counters = self._counters("memory", "memory.stat")
        return sum(counters.get(name, 0) for name in names)

    def cpu_seconds(self) -> float:
        if self._is_v2("cpu"):
            return self._counters("cpu", "cpu.stat").get("usage_usec", 0) / 1e6
        return int(self._read("cpuacct", "cpuacct.usage") or 0) / 1e9

    def memory_kills(self) -> int:
        """OOM kills caused by this limit. The kernel also counts those when the machine ran out."""
        if not self.has("memory"):
            return 0
        if self._is_v2("memory"):
            events = self._counters("memory", "memory.events")
            return events.get("oom_kill", 0) if events.get("oom") else 0
        kills = self._counters("memory", "memory.oom_control").get("oom_kill", 0)
        if not kills:
            return 0
        peak = int(self._read("memory", "memory.max_usage_in_bytes") or 0)
        return kills if peak >= 0.9 * int(self._read("memory", "memory.limit_in_bytes") or 0) else 0

    def refused_forks(self) -> int:
        return self._counters("pids", "pids.events").get("max", 0) if self.has("pids") else 0

    def kill(self) -> None:
        for folder in self._versions:
            kill_cgroup(folder)

    def remove(self) -> bool:
        """Returns whether all are gone. A cgroup can't be removed while it holds a process."""
        removed = [remove_cgroup(folder) for folder in self._versions]
        return all(removed)

    def _limit_memory(self, limit: int) -> None:
        folder = self._folders["memory"]
        if self._is_v2("memory"):
            write_control(folder / "memory.max", limit)
            no_swap = {"memory.swap.max": 0}
        else:
            write_control(folder / "memory.limit_in_bytes", limit)
            no_swap = {"memory.swappiness": 0, "memory.memsw.limit_in_bytes": limit}
        for name, value in no_swap.items():
            with contextlib.suppress(FileNotFoundError):  # a kernel without swap accounting
                write_control(folder / name, value)

    def _is_v2(self, controller: str) -> bool:
        return self._versions[self._folders[controller]] == 2

    def _counters(self, controller: str, name: str) -> dict[str, int]:
        words = self._read(controller, name).split()
        return dict(zip(words[::2], map(int, words[1::2]), strict=True))

    def _read(self, controller: str, name: str) -> str:
        try:
            with open(f"{self._folders[controller]}/{name}", "rb", buffering=0) as file:
                return file.read().decode()
        except FileNotFoundError:
            return ""
