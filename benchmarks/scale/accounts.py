"""Readings from the kernel that the harness lacks, and the limits that a run starts under."""

import os
import re
import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.processes import tree

USUAL_FILE_LIMIT = 1024
_CGROUPS = Path("/sys/fs/cgroup")


def cpu_clock(pid: int) -> float:
    """Seconds, as clock_getcpuclockid gives them. /proc's 10 ms ticks are too coarse at rest."""
    return time.clock_gettime(~pid << 3 | 2)


def cores_at_rest(pid: int, seconds: float) -> float:
    """Of a process and all its descendants, none of which may end meanwhile."""
    pids = [process.pid for process in tree(pid)]
    before, began = sum(map(cpu_clock, pids)), time.monotonic()
    time.sleep(seconds)
    return (sum(map(cpu_clock, pids)) - before) / (time.monotonic() - began)


def peak_mib(pid: int) -> float:
    """The most that was ever resident. 0 for a process that has ended and is not yet collected."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) / 1024 if found else 0.0


def anonymous_pss_mib(pid: int) -> float:
    """A tree's PSS without files, whose share moves as other programs load the same libraries."""
    rollups = []
    for process in tree(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            rollups.append(Path(f"/proc/{process.pid}/smaps_rollup").read_text())
    sizes = re.findall(r"Pss_(?:Anon|Shmem):\s*(\d+)", "".join(rollups))
    if not sizes:
        raise BenchmarkError("This kernel does not split PSS by kind. Use Linux 5.3 or later.")
    return sum(map(int, sizes)) / 1024


def folder_mib(folder: Path) -> float:
    size = 0
    for parent, folders, files in os.walk(folder):
        for name in (*folders, *files):
            with suppress(FileNotFoundError):
                size += os.lstat(os.path.join(parent, name)).st_blocks * 512
    return size / 2**20


def cgroups_beside(worker: int) -> int:
    """How many its supervisor has for workers, over all hierarchies."""
    lines = Path(f"/proc/{worker}/cgroup").read_text().splitlines()
    branches = {Path(line.partition(":/")[2]).parent for line in lines if "/par-" in line}
    mounts = {mount.resolve() for mount in (_CGROUPS, *_CGROUPS.glob("*/"))}
    return sum(len(list((m / branch).glob("worker-*"))) for m in mounts for branch in branches)


@contextmanager
def file_limit(soft: int) -> Iterator[None]:
    """For this process and those that it starts meanwhile."""
    before, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(soft, hard), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (before, hard))


@contextmanager
def suspended(pid: int) -> Iterator[None]:
    """Keeps a whole tree from taking CPU time from what it is compared with."""
    processes = tree(pid)
    try:
        for process in processes:
            process.suspend()
        yield
    finally:
        for process in processes:
            process.resume()
