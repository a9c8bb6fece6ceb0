"""The limits that the kernel keeps for each process."""

import os
import resource
import sys

_MIB = 1 << 20
_MACOS_OPEN_MAX = 10240


def apply_rlimits(memory: int, open_files: int, file_size: int | None, pid: int = 0) -> None:
    """To this process or, on Linux, to another."""
    _limit(pid, resource.RLIMIT_CORE, 0)
    if file_size is not None:
        _limit(pid, resource.RLIMIT_FSIZE, file_size)
    if sys.platform == "linux":
        _limit(pid, resource.RLIMIT_NOFILE, open_files)
        _limit(pid, resource.RLIMIT_DATA, data_backstop(memory))
    else:
        _limit(pid, resource.RLIMIT_NOFILE, min(open_files, _MACOS_OPEN_MAX))


def data_backstop(memory: int) -> int:
    """A generous RLIMIT_DATA, as it counts reserved memory: 8 MB a thread, 40 for a BLAS one."""
    reserved_by_threads = 128 * _MIB * max(32, os.cpu_count() or 1)
    return 2 * memory + reserved_by_threads


def _limit(pid: int, kind: int, value: int) -> None:
    hard = resource.getrlimit(kind)[1]
    value = min(value, sys.maxsize if hard == resource.RLIM_INFINITY else hard)
    if pid:
        resource.prlimit(pid, kind, (value, value))
    else:
        resource.setrlimit(kind, (value, value))
