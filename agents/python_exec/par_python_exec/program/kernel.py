"""What a session asks of the kernel beyond PAR's sandbox: its mark, and tighter seccomp rules.

The mark keeps each of its processes recognisable, whatever it does to its group or its parent. It
is the value of RLIMIT_RSS, which children inherit and Linux ignores. (PAR marks a whole worker the
same way, in another limit.)
"""

import ctypes
import errno
import os
import resource
import struct

MARK_LIMIT = resource.RLIMIT_RSS

_PR_SET_DUMPABLE, _PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 22, 36, 38
_SECCOMP_MODE_FILTER = 2
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER, _ARCHITECTURE, _ARGUMENTS = 0, 4, 16  # offsets in struct seccomp_data
_X32_CALLS = 0x40000000
_SOCKET_TYPE, _SOCK_STREAM = 0xF, 1
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902

# Classic BPF: the operation, how many to skip if true, how many if false, the operand.
_Instruction = tuple[int, int, int, int]
_ALLOW = (_RETURN, 0, 0, 0x7FFF0000)
_DENY = (_RETURN, 0, 0, 0x50000 | errno.EPERM)
_ABSENT = (_RETURN, 0, 0, 0x50000 | errno.ENOSYS)

_MACHINES = ("x86_64", "aarch64")
_NUMBERS = {
    "architecture": (0xC000003E, 0xC00000B7),
    "fcntl": (72, 25),
    "ioctl": (16, 29),
    "kill": (62, 129),
    "memfd_create": (319, 279),
    "pidfd_send_signal": (424, 424),
    "prlimit64": (302, 261),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "setrlimit": (160, 164),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "tgkill": (234, 131),
    "tkill": (200, 130),
}

libc = ctypes.CDLL(None, use_errno=True)


def set_mark(mark: int) -> None:
    resource.setrlimit(MARK_LIMIT, (mark, mark))


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def refuse_tracing() -> None:
    _prctl(_PR_SET_DUMPABLE, 0)


def keep_accountable() -> None:
    """Locks the mark, and denies memory files, which would count against no process."""
    _add_filter(
        memfd_create=[_ABSENT],  # libraries then fall back on ordinary files
        setrlimit=_match(0, [MARK_LIMIT], _DENY, _ALLOW),
        prlimit64=[
            *[(_LOAD, 0, 0, _ARGUMENTS + 8), (_IF_EQUAL, 1, 0, MARK_LIMIT), _ALLOW],
            # It only reads when both halves of its third argument, the new limit, are zero.
            *[(_LOAD, 0, 0, _ARGUMENTS + 16), (_IF_EQUAL, 1, 0, 0), _DENY],
            *[(_LOAD, 0, 0, _ARGUMENTS + 20), (_IF_EQUAL, 1, 0, 0), _DENY],
            _ALLOW,
        ],
    )


def deny_unix_connections() -> None:
    """Leaves only stream socket pairs, which can't be pointed at anything else."""
    load_type = [(_LOAD, 0, 0, _ARGUMENTS + 8), (_AND, 0, 0, _SOCKET_TYPE)]
    _add_filter(
        socket=[_DENY], socketpair=[*load_type, (_IF_EQUAL, 1, 0, _SOCK_STREAM), _DENY, _ALLOW]
    )


def deny_signals_to_others() -> None:
    """Leaves signals to this process and to the sender's own group."""
    pid = os.getpid()
    to_this_process = _match(0, [pid], _ALLOW, _DENY)
    _add_filter(
        kill=_match(0, [pid, -pid, 0], _ALLOW, _DENY),
        tkill=to_this_process,
        tgkill=to_this_process,
        rt_sigqueueinfo=to_this_process,
        rt_tgsigqueueinfo=to_this_process,
        pidfd_send_signal=[_ABSENT],
        # The owner of a descriptor is sent a signal when it becomes ready.
        fcntl=_match(1, [_F_SETOWN, _F_SETOWN_EX], _DENY, _ALLOW),
        ioctl=_match(1, [_FIOSETOWN, _SIOCSPGRP], _DENY, _ALLOW),
    )


def _match(
    argument: int, values: list[int], then: _Instruction, otherwise: _Instruction
) -> list[_Instruction]:
    rule = [(_LOAD, 0, 0, _ARGUMENTS + 8 * argument)]
    for value in values:
        rule += [(_IF_EQUAL, 0, 1, value & 0xFFFFFFFF), then]
    return [*rule, otherwise]


def _add_filter(**rules: list[_Instruction]) -> None:
    machine = _MACHINES.index(os.uname().machine)
    instructions = [
        *[(_LOAD, 0, 0, _ARCHITECTURE), (_IF_EQUAL, 1, 0, _NUMBERS["architecture"][machine])],
        _ABSENT,
        *[(_LOAD, 0, 0, _NUMBER), (_IF_AT_LEAST, 0, 1, _X32_CALLS), _ABSENT],
    ]
    for call, rule in rules.items():
        instructions += [(_IF_EQUAL, 0, len(rule), _NUMBERS[call][machine]), *rule]
    instructions.append(_ALLOW)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *i) for i in instructions))
    header = struct.pack("HP", len(instructions), ctypes.addressof(code))
    program = ctypes.create_string_buffer(header)
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)
    _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))


def _prctl(option: int, first: int, second: int = 0) -> None:
    arguments = (ctypes.c_ulong(value) for value in (first, second, 0, 0))
    if libc.prctl(option, *arguments) != 0:
        code = ctypes.get_errno()
        raise OSError(code, f"prctl({option}): {os.strerror(code)}")
