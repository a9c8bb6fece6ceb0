"""Which processes belong to which worker, and what each uses."""

import contextlib
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import psutil

from par_worker.sandbox.marks import marked_processes

PAGE = os.sysconf("SC_PAGE_SIZE")
_TICKS = os.sysconf("SC_CLK_TCK")
HAS_MARKS = sys.platform == "linux"


class Sample(NamedTuple):
    cpu: float
    """Seconds, with those of the children it has waited for."""
    resident: int
    faults: int
    threads: int
    stopped: bool
    live_thread: int
    """The thread to read /proc for: the pid, unless the main thread has exited."""


def members(workers: Mapping[int, int | None]) -> Iterator[tuple[int, int]]:
    """(pid, mark) for each process of the workers given as {mark: pid}."""
    if HAS_MARKS:
        return (member for member in marked_processes() if member[1] in workers)
    return _descendants(workers)


def sample(pid: int) -> Sample | None:
    try:
        return _sample_proc(pid) if HAS_MARKS else _sample_psutil(pid)
    except (OSError, psutil.Error):
        return None


def measure_memory(samples: Mapping[int, Sample]) -> dict[int, int]:
    """Each process's memory in bytes, without file cache. Takes about 1 ms per 100 MB mapped."""
    return {pid: _memory_of(pid, seen, alone=len(samples) == 1) for pid, seen in samples.items()}


def send_signal(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _stat_fields(thread: int) -> list[bytes]:
    # psutil would read three files for these, and a sweep does this for every process.
    descriptor = os.open(f"/proc/{thread}/stat", os.O_RDONLY)
    try:
        return os.read(descriptor, 4096).rpartition(b")")[2].split(None, 22)
    finally:
        os.close(descriptor)


def _sample_proc(pid: int) -> Sample:
    thread, fields = pid, _stat_fields(pid)
    if fields[0] == b"Z" and int(fields[17]) > 1:
        others = (int(name) for name in os.listdir(f"/proc/{pid}/task") if int(name) != pid)
        thread = next(others, pid)
        fields = _stat_fields(thread)
    return Sample(
        cpu=sum(map(int, fields[11:15])) / _TICKS,
        resident=int(fields[21]) * PAGE,
        faults=int(fields[7]),
        threads=int(fields[17]),
        stopped=fields[0] == b"T",
        live_thread=thread,
    )


def _sample_psutil(pid: int) -> Sample:
    process = psutil.Process(pid)
    with process.oneshot():
        return Sample(
            cpu=sum(process.cpu_times()[:4]),
            resident=process.memory_info().rss,
            faults=0,
            threads=process.num_threads(),
            stopped=process.status() == psutil.STATUS_STOPPED,
            live_thread=pid,
        )


def _memory_of(pid: int, seen: Sample, alone: bool) -> int:
    try:
        with open(f"/proc/{seen.live_thread}/smaps_rollup") as file:
            rows = [line.split() for line in file.readlines()[1:]]
    except OSError:
        # It has ended, or made its map unreadable. Use its resident size, so the limit still holds.
        return now.resident if (now := sample(pid)) else 0
    size = {row[0].rstrip(":"): int(row[1]) * 1024 for row in rows}
    if "Pss_Anon" not in size:
        return seen.resident
    share = size["Pss_Anon"] + size["Pss_Shmem"]
    # A lone process shares pages only with the template, so only its private pages count.
    return (min(share, size["Private_Dirty"]) if alone else share) + size["SwapPss"]


def _descendants(workers: Mapping[int, int | None]) -> Iterator[tuple[int, int]]:
    """Without marks: each worker's process group, and whatever descends from that."""
    marks = {pid: mark for mark, pid in workers.items() if pid is not None}
    children: dict[int, list[int]] = {}
    found: dict[int, int] = {}
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if process.status() == psutil.STATUS_ZOMBIE:
                continue
            children.setdefault(process.ppid(), []).append(process.pid)
            leader = process.pid if process.pid in marks else os.getpgid(process.pid)
            if leader in marks:
                found[process.pid] = marks[leader]
    waiting = list(found.items())
    while waiting:
        pid, mark = waiting.pop()
        yield pid, mark
        waiting += [(child, mark) for child in children.get(pid, ()) if child not in found]
