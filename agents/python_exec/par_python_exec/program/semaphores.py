"""Lets multiprocessing work without /dev/shm, through which sessions could reach each other.

Its locks and queues all rest on CPython's `_multiprocessing.SemLock`, and no public API chooses
where that is kept. So this module, alone in PAR, replaces a private class.
"""

import ctypes
import importlib
import mmap
from typing import Any

from par_python_exec.program.kernel import libc


def keep_in_private_memory() -> None:
    """Puts the locks of forked processes in memory that only those processes share."""
    if not hasattr(libc, "gnu_get_libc_version"):  # only glibc's sem_close ignores such a lock
        return
    module: Any = importlib.import_module("_multiprocessing")
    named = module.SemLock

    class SemLock(named):  # type: ignore[misc, valid-type]
        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            if not unlink:  # for a spawned process, which could only find it by name
                return named(kind, value, maxvalue, name, unlink)
            memory = mmap.mmap(-1, mmap.PAGESIZE)
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            libc.sem_init(ctypes.c_void_p(address), 1, value)
            lock = cls._rebuild(address, kind, maxvalue, None)
            lock.memory = memory
            return lock

    module.SemLock = SemLock
