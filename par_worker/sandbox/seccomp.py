"""Compile rules to a seccomp filter (classic BPF), and load it."""

import ctypes
import errno
import struct
from collections.abc import Iterable
from typing import NamedTuple

from par_worker.sandbox import syscalls

ALLOW = 0x7FFF0000
_FAIL = 0x00050000
PRETEND = _FAIL
"""Skip the call and report success."""
ASK_BROKER = 0x7FC00000

ALL_THREADS = 1
NEW_LISTENER = 8
_WAIT_UNINTERRUPTED = 32
_SET_FILTER = 1
_PR_SET_NO_NEW_PRIVS = 38
_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_LOAD, _AND, _JUMP_EQUAL, _JUMP_GREATER, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x06
_NUMBER_AT, _ARCH_AT, _ARGUMENTS_AT = 0, 4, 16
_WHOLE_WORD = 0xFFFFFFFF

_Instruction = tuple[int, int, int, int]  # code, jump if true, jump if false, operand


class Argument(NamedTuple):
    """Holds when 32 bits of an argument, masked, equal a value.

    The low half is all the kernel reads of an `int`; a pointer needs both halves tested.
    """

    position: int
    value: int
    mask: int = _WHOLE_WORD
    high_half: bool = False


class Rule(NamedTuple):
    """An action for a system call. The first rule that matches decides; the default is ALLOW."""

    call: str
    action: int
    conditions: tuple[Argument, ...] = ()


def fail(code: int) -> int:
    return _FAIL | code


def has_flag(position: int, flag: int) -> tuple[Argument]:
    return (Argument(position, flag, mask=flag),)


def compile_filter(rules: Iterable[Rule], machine: str = syscalls.MACHINE) -> bytes:
    # Another ABI (i386, x32) numbers its calls differently, and a call newer than these rules
    # may do what an older, denied one does (setxattrat, file_setattr). Neither exists here.
    newest_reviewed = syscalls.number("mseal", machine) or 0
    program: list[_Instruction] = [
        (_LOAD, 0, 0, _ARCH_AT),
        (_JUMP_EQUAL, 0, 2, _AUDIT_ARCH[machine]),
        (_LOAD, 0, 0, _NUMBER_AT),
        (_JUMP_GREATER, 0, 1, newest_reviewed),
        (_RETURN, 0, 0, fail(errno.ENOSYS)),
    ]
    blocks: dict[int, list[_Instruction]] = {}
    for rule in rules:
        if (number := syscalls.number(rule.call, machine)) is not None:
            blocks.setdefault(number, []).extend(_compile_rule(rule))
    for number, block in blocks.items():
        if any(code == _LOAD for code, *_ in block):
            block.append((_RETURN, 0, 0, ALLOW))
        program += [(_JUMP_EQUAL, 0, len(block), number), *block]
    program.append((_RETURN, 0, 0, ALLOW))
    return b"".join(struct.pack("=HBBI", *instruction) for instruction in program)


def _compile_rule(rule: Rule) -> list[_Instruction]:
    code: list[_Instruction] = [(_RETURN, 0, 0, rule.action)]
    for test in reversed(rule.conditions):
        load = [(_LOAD, 0, 0, _ARGUMENTS_AT + 8 * test.position + 4 * test.high_half)]
        if test.mask != _WHOLE_WORD:
            load.append((_AND, 0, 0, test.mask))
        code = [*load, (_JUMP_EQUAL, 0, len(code), test.value & _WHOLE_WORD), *code]
    return code


def forbid_new_privileges() -> None:
    """Stop exec from granting anything: not by setuid, file capabilities or being uid 0."""
    syscalls.call("prctl", _PR_SET_NO_NEW_PRIVS, 1)


def load(program: bytes, flags: int = 0) -> int:
    instructions = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    return syscalls.call("seccomp", _SET_FILTER, flags, header)


def load_with_listener(program: bytes) -> int | None:
    """Loads it and returns its listener. Loads nothing if a container or WSL has the only one."""
    for flags in (NEW_LISTENER | _WAIT_UNINTERRUPTED, NEW_LISTENER):  # the first needs Linux 5.19
        try:
            return load(program, flags)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EBUSY, errno.EPERM):
                raise
    return None


def is_available() -> bool:
    try:
        syscalls.call("seccomp", _SET_FILTER, ALL_THREADS, 0)
    except OSError as error:
        return error.errno == errno.EFAULT  # seccomp works: it tried to read the null filter
    return False
