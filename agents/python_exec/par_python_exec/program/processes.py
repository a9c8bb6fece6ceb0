"""Finds, measures and ends the processes that carry a session's mark."""

import contextlib
import os
import resource
import signal
import time
from collections.abc import Collection, Iterator

from par_python_exec.program.kernel import MARK_LIMIT

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PSS_THRESHOLD = 128 * 1024 * 1024
_KILL_TIMEOUT = 5.0


def read_mark(pid: int) -> int | None:
    try:
        return resource.prlimit(pid, MARK_LIMIT)[1]
    except OSError:
        return None


def find_marked(marks: Collection[int]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and (mark := read_mark(int(name))) and mark in marks:
            found.setdefault(mark, []).append(int(name))
    return found


def kill_marked(marks: Collection[int]) -> None:
    for pause in kill_in_rounds(marks):
        time.sleep(pause)


def kill_in_rounds(marks: Collection[int]) -> Iterator[float]:
    """Kills in rounds until none is left, as they may fork meanwhile. Yields each pause."""
    started = time.monotonic()
    seen: set[int] = set()
    while (spent := time.monotonic() - started) < _KILL_TIMEOUT:
        pids = {pid for pids in find_marked(marks).values() for pid in pids}
        for pid in pids:
            with contextlib.suppress(OSError):
                # Killing the group also catches forks under way. No session is in our group.
                os.killpg(os.getpgid(pid), signal.SIGKILL)
        # Go round again after any new pid: even a dead one may have left an unlisted child.
        if pids <= seen and not any(map(_is_running, pids)):
            return
        seen |= pids
        yield 0.001 + spent / 10


def child_exit_pipe() -> int:
    """A descriptor that becomes readable at each SIGCHLD, so a select loop sees children end."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    return readable


def reap_children() -> Iterator[tuple[int, int | None, int, float]]:
    """Collects each dead child or adopted orphan: its pid, mark, exit code and CPU seconds."""
    with contextlib.suppress(ChildProcessError):
        while dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            mark = read_mark(dead.si_pid)
            pid, status, used = os.wait4(dead.si_pid, 0)
            yield pid, mark, os.waitstatus_to_exitcode(status), used.ru_utime + used.ru_stime


class Meter:
    """What one session's processes use: memory and tasks now, and CPU seconds so far."""

    def __init__(self) -> None:
        self.memory = 0
        self.tasks = 0
        self.cpu_seconds = 0.0
        self.cpu_of_dead_orphans = 0.0
        self._last_total = 0.0

    def measure(self, pids: list[int]) -> None:
        ticks = self.tasks = 0
        resident: dict[int, int] = {}
        for pid in pids:
            with contextlib.suppress(OSError):
                stat = _stat(pid)
                ticks += sum(map(int, stat[11:15]))  # its own time, and its reaped children's
                self.tasks += int(stat[17])
                resident[pid] = _memory(pid, stat, "status", b"RssAnon:", b"RssShmem:", b"VmSwap:")
        if len(resident) > 1 and sum(resident.values()) > _PSS_THRESHOLD:
            # Forks share pages. PSS counts those once but is slow, so only large totals use it.
            for pid in resident:
                with contextlib.suppress(OSError):
                    fields = (b"Pss_Anon:", b"Pss_Shmem:", b"SwapPss:")
                    resident[pid] = _memory(pid, _stat(pid), "smaps_rollup", *fields)
        self.memory = sum(resident.values())
        total = ticks / _TICKS_PER_SECOND + self.cpu_of_dead_orphans
        self.cpu_seconds += max(0.0, total - self._last_total)
        self._last_total = total


def _read(path: str) -> bytes:
    with open(path, "rb", 0) as file:
        return file.read(8192)


def _stat(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat from the state on. The name before them may hold anything."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _is_running(pid: int) -> bool:
    try:
        stat = _stat(pid)
    except OSError:
        return False
    return stat[0] != b"Z" or int(stat[17]) > 1


def _memory(pid: int, stat: list[bytes], file: str, *fields: bytes) -> int:
    task = str(pid)
    if stat[0] == b"Z":  # the first thread has ended; only the others can tell what they hold
        task = next((other for other in os.listdir(f"/proc/{pid}/task") if other != task), task)
    lines = _read(f"/proc/{pid}/task/{task}/{file}").split(b"\n")
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(fields))
