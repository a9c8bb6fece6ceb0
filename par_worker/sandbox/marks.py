"""Tell which worker a process descends from, even after setsid or a double fork.

The mark is the value of RLIMIT_LOCKS, which children inherit, Linux ignores, and `confine`
makes unchangeable.
"""

import contextlib
import ctypes
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator

_PR_SET_PDEATHSIG = 1

RLIMIT_LOCKS = 10
_KILL_TIMEOUT = 5.0  # a process stuck in the kernel dies when it wakes; don't wait for ever


def set_mark(mark: int) -> None:
    if sys.platform == "linux":
        resource.setrlimit(RLIMIT_LOCKS, (mark, mark))


def read_mark(pid: int) -> int | None:
    """The process's mark, or None if it is unmarked, gone, or another user's."""
    if sys.platform != "linux":
        return None
    try:
        soft, hard = resource.prlimit(pid, RLIMIT_LOCKS)
    except OSError:
        return None
    return hard if soft == hard and hard != resource.RLIM_INFINITY else None


def marked_processes() -> Iterator[tuple[int, int]]:
    """Each marked process as (pid, mark), zombies included."""
    if sys.platform != "linux":
        return
    # Newest first, to catch a process that keeps forking and exiting.
    for name in reversed(os.listdir("/proc")):
        if name.isdecimal() and (mark := read_mark(int(name))) is not None:
            yield int(name), mark


def living(predicate: Callable[[int], bool]) -> Iterator[int]:
    """The pids of the live processes whose mark satisfies `predicate`."""
    return (pid for pid, mark in marked_processes() if predicate(mark) and _is_alive(pid))


def kill_marked_once(predicate: Callable[[int], bool]) -> bool:
    """Send one round of SIGKILL, sparing the caller. True if any process was still alive."""
    any_alive = False
    for pid in living(predicate):
        if pid != os.getpid():
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                any_alive = True
    return any_alive


def kill_marked(predicate: Callable[[int], bool]) -> None:
    deadline = time.monotonic() + _KILL_TIMEOUT
    while kill_marked_once(predicate) and time.monotonic() < deadline:
        time.sleep(0.001)


def _is_alive(pid: int) -> bool:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
            fields = file.read().rpartition(b")")[2].split()
    except OSError:
        return False
    # A process whose first thread has exited shows as a zombie while its others run on.
    return bool(fields) and (fields[0] not in b"ZX" or int(fields[17]) > 1)


def die_with_parent(parent: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(1)
