"""The kernel calls that a session makes itself, because a container has no PAR to make them.

A session's mark identifies all its processes, even those that change their group or parent. It is
the value of RLIMIT_RSS, which children inherit and Linux ignores. (PAR marks a whole worker the
same way, in another limit.)
"""

import ctypes
import os
import resource
import struct

MARK_LIMIT = resource.RLIMIT_RSS

_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 22, 36, 38
_SECCOMP_MODE_FILTER = 2
_INSTRUCTION_SIZE = 8

libc = ctypes.CDLL(None, use_errno=True)


def set_limit(kind: int, value: int, *, soft_only: bool = False) -> None:
    """Sets a resource limit, but no higher than its current hard limit."""
    _, hard = current = resource.getrlimit(kind)
    if hard != resource.RLIM_INFINITY:
        value = min(value, hard)
    if (wanted := (value, hard if soft_only else value)) != current:
        resource.setrlimit(kind, wanted)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def refuse_tracing() -> None:
    _prctl(_PR_SET_DUMPABLE, 0)


def load_filter(instructions: bytes) -> None:
    """Applies a compiled seccomp filter to this process and all that it starts."""
    code = ctypes.create_string_buffer(instructions)
    header = struct.pack("HP", len(instructions) // _INSTRUCTION_SIZE, ctypes.addressof(code))
    program = ctypes.create_string_buffer(header)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))


def _prctl(option: int, first: int, second: int = 0) -> None:
    arguments = (ctypes.c_ulong(value) for value in (first, second, 0, 0))
    if libc.prctl(option, *arguments) != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"prctl({option}): {os.strerror(code)}")
