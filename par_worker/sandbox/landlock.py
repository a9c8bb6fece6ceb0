"""Landlock rulesets, using every right of the kernel's ABI that PAR needs."""

import errno
import os
import stat
import struct
from collections.abc import Iterable
from enum import IntFlag

from par_worker.sandbox import syscalls

REFER_ABI = 2
TRUNCATE_ABI = 3
TCP_ABI = 4
DEVICE_IOCTL_ABI = 5
SCOPES_ABI = 6
UNIX_ABI = 9
UDP_ABI = 10


class Right(IntFlag):
    EXECUTE = 1 << 0
    WRITE_FILE = 1 << 1
    READ_FILE = 1 << 2
    READ_DIR = 1 << 3
    REMOVE_DIR = 1 << 4
    REMOVE_FILE = 1 << 5
    MAKE_CHAR = 1 << 6
    MAKE_DIR = 1 << 7
    MAKE_REG = 1 << 8
    MAKE_SOCK = 1 << 9
    MAKE_FIFO = 1 << 10
    MAKE_BLOCK = 1 << 11
    MAKE_SYM = 1 << 12
    REFER = 1 << 13
    TRUNCATE = 1 << 14
    IOCTL_DEV = 1 << 15
    RESOLVE_UNIX = 1 << 16


READ = Right.EXECUTE | Right.READ_FILE | Right.READ_DIR
USE_FILE = Right.READ_FILE | Right.WRITE_FILE | Right.TRUNCATE
EVERYTHING = ~Right(0)

_APPLY_TO_FILES = int(USE_FILE | Right.EXECUTE | Right.IOCTL_DEV | Right.RESOLVE_UNIX)
_FIRST_ABI = {
    Right.REFER: REFER_ABI,
    Right.TRUNCATE: TRUNCATE_ABI,
    Right.IOCTL_DEV: DEVICE_IOCTL_ABI,
    Right.RESOLVE_UNIX: UNIX_ABI,
}
_CONNECT_TCP, _BIND_UDP, _SEND_UDP = 1 << 1, 1 << 2, 1 << 3
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1 << 0, 1 << 1
_ASK_VERSION = 1
_RULE_PATH_BENEATH = 1
_UNREACHABLE = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP)


def kernel_abi() -> int:
    try:
        return syscalls.call("landlock_create_ruleset", 0, 0, _ASK_VERSION)
    except OSError:
        return 0


def restrict(abi: int, grants: Iterable[tuple[str, Right]], network: bool) -> None:
    """Deny this thread and its descendants everything that is not granted."""
    handled = int(EVERYTHING) - sum(int(r) for r, first in _FIRST_ABI.items() if abi < first)
    denied_network = 0
    if not network and abi >= TCP_ABI:
        denied_network |= _CONNECT_TCP
    if not network and abi >= UDP_ABI:
        denied_network |= _BIND_UDP | _SEND_UDP
    scopes = _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS if abi >= SCOPES_ABI else 0
    attributes = struct.pack("=QQQ", handled, denied_network, scopes)
    ruleset = syscalls.call("landlock_create_ruleset", attributes, len(attributes))
    try:
        for path, rights in grants:
            _grant(ruleset, path, int(rights) & handled)
        syscalls.call("landlock_restrict_self", ruleset)
    finally:
        os.close(ruleset)


def _grant(ruleset: int, path: str, rights: int) -> None:
    try:
        target = os.open(path, os.O_PATH)
    except OSError as error:
        if error.errno in _UNREACHABLE:
            return
        raise
    try:
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            rights &= _APPLY_TO_FILES
        if rights:
            rule = struct.pack("=Qi", rights, target)
            syscalls.call("landlock_add_rule", ruleset, _RULE_PATH_BENEATH, rule)
    finally:
        os.close(target)
