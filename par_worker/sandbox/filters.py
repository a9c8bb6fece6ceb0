"""The seccomp rules, which deny what Landlock can't. Constants hold on x86_64 and aarch64."""

import errno
import functools
import stat
from collections.abc import Iterator

from par_worker.sandbox import landlock
from par_worker.sandbox.marks import RLIMIT_LOCKS
from par_worker.sandbox.seccomp import (
    ALLOW,
    ASK_BROKER,
    NEW_LISTENER,
    PRETEND,
    Argument,
    Rule,
    compile_filter,
    fail,
    has_flag,
)
from par_worker.sandbox.socket_filters import Sockets, socket_rules

_REFUSE = fail(errno.EPERM)
_ABSENT = fail(errno.ENOSYS)
_NO_ACCESS = fail(errno.EACCES)

_REACH_INTO_PROCESSES = (
    *("ptrace", "process_vm_readv", "process_vm_writev", "process_madvise", "pidfd_getfd"),
    *("kcmp", "migrate_pages", "move_pages", "perf_event_open"),
)
_SHARED_BY_USER = (
    *("add_key", "request_key", "keyctl", "mq_open", "mq_unlink", "shmget", "shmat", "shmctl"),
    *("semget", "semop", "semtimedop", "semctl", "msgget", "msgsnd", "msgrcv", "msgctl"),
)
_KERNEL_INTERFACES = ("bpf", "userfaultfd", "fanotify_init", "syslog", "setns")
# A filter can't read these calls' arguments. On ENOSYS, programs fall back on older calls.
_OPAQUE = ("io_uring_setup", "io_uring_enter", "io_uring_register", "clone3", "openat2")
MODES_AND_TIMES = ("chmod", "fchmod", "fchmodat", "fchmodat2", "utimensat")
MOVES = ("rename", "renameat", "renameat2", "link", "linkat")
_OBSOLETE_TIMES = ("utime", "utimes", "futimesat")
# These pretend to succeed: as uid 0, tar restores each file's owner and fails if it can't.
_OWNERS = ("chown", "fchown", "lchown", "fchownat")
_SIGNALS = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo")
_EXTENDED_ATTRIBUTES = (
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
)
_SCHEDULING = ("sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler")

_CLONE_NEWUSER = 0x10000000
_PRIO_PROCESS, _IOPRIO_WHO_PROCESS = 0, 1
_O_ACCMODE, _O_TRUNC = 0o3, 0o1000
_O_CREAT, _O_TMPFILE = 0o100, 0o20000000
_F_SETOWN, _F_SETOWN_EX, _F_SETLEASE = 8, 15, 1024
_FIOSETOWN, _SIOCSPGRP = 0x8901, 0x8902
_TIOCSTI, _TIOCLINUX = 0x5412, 0x541C
_IOCTL_FAMILY, _TERMINAL_IOCTLS, _SOCKET_IOCTLS = 0xFF00, 0x5400, 0x8900


@functools.cache
def confinement_filter(
    landlock_abi: int, sockets: Sockets, brokered: bool, moves: bool = False
) -> bytes:
    return compile_filter(
        [
            *(Rule(call, ASK_BROKER) for call in MOVES if moves),
            *_signal_rules(landlock_abi, brokered),
            *_opening_rules(landlock_abi),
            *_metadata_rules(brokered),
            *_process_rules(brokered),
            *socket_rules(sockets),
            *(Rule(call, _REFUSE) for call in (*_SHARED_BY_USER, *_KERNEL_INTERFACES)),
            *(Rule(call, _ABSENT) for call in _OPAQUE),
        ]
    )


def _signal_rules(landlock_abi: int, brokered: bool) -> Iterator[Rule]:
    yield Rule("kill", _REFUSE, (Argument(0, -1),))
    if landlock_abi >= landlock.SCOPES_ABI or not brokered:
        return
    yield from (Rule(call, ASK_BROKER) for call in _SIGNALS)
    yield Rule("pidfd_send_signal", _ABSENT)
    # The owner of a descriptor is sent a signal when it becomes ready.
    for call, commands in (
        ("fcntl", (_F_SETOWN, _F_SETOWN_EX)),
        ("ioctl", (_FIOSETOWN, _SIOCSPGRP)),
    ):
        yield from (Rule(call, _REFUSE, (Argument(1, command),)) for command in commands)


def _opening_rules(landlock_abi: int) -> Iterator[Rule]:
    # Without Landlock any file can be overwritten, so refusing truncation would gain nothing.
    guard_truncation = 0 < landlock_abi < landlock.TRUNCATE_ABI
    for call, flags in (("open", 1), ("openat", 2)):
        # Access mode 3 is neither reading nor writing, so Landlock would open any file with it.
        yield Rule(call, _NO_ACCESS, has_flag(flags, _O_ACCMODE))
        if guard_truncation:
            yield Rule(call, _NO_ACCESS, (Argument(flags, _O_TRUNC, _O_TRUNC | _O_ACCMODE),))
    if guard_truncation:
        yield Rule("truncate", _NO_ACCESS)
    yield Rule("fcntl", _NO_ACCESS, (Argument(1, _F_SETLEASE),))  # stalls others' open()
    # Refuse to create setuid or setgid files: under a root supervisor they would hand out root.
    for bit in (stat.S_ISUID, stat.S_ISGID):
        for call, mode in (("creat", 1), ("mknod", 1), ("mknodat", 2)):
            yield Rule(call, _REFUSE, has_flag(mode, bit))
        for call, flags in (("open", 1), ("openat", 2)):
            for create in (_O_CREAT, _O_TMPFILE):
                yield Rule(call, _REFUSE, has_flag(flags, create) + has_flag(flags + 1, bit))


def _metadata_rules(brokered: bool) -> Iterator[Rule]:
    yield from (Rule(call, ASK_BROKER if brokered else PRETEND) for call in MODES_AND_TIMES)
    yield from (Rule(call, PRETEND) for call in (*_OWNERS, *_OBSOLETE_TIMES))
    yield from (Rule(call, fail(errno.ENOTSUP)) for call in _EXTENDED_ATTRIBUTES)
    # Allow only terminal and socket ioctls: many others change a file opened only for reading.
    yield from (Rule("ioctl", _REFUSE, (Argument(1, typing),)) for typing in (_TIOCSTI, _TIOCLINUX))
    for family in (_TERMINAL_IOCTLS, _SOCKET_IOCTLS):
        yield Rule("ioctl", ALLOW, (Argument(1, family, _IOCTL_FAMILY),))
    yield Rule("ioctl", fail(errno.ENOTTY))


def _process_rules(brokered: bool) -> Iterator[Rule]:
    yield from (Rule(call, _REFUSE) for call in _REACH_INTO_PROCESSES)
    # Deny user namespaces. Without capabilities, they are the only way to any other namespace.
    yield from (Rule(call, _REFUSE, has_flag(0, _CLONE_NEWUSER)) for call in ("clone", "unshare"))
    yield Rule("seccomp", _REFUSE, has_flag(1, NEW_LISTENER))  # it could answer for the broker

    yield Rule("setrlimit", _REFUSE, (Argument(0, RLIMIT_LOCKS),))
    yield Rule("prlimit64", ALLOW, (Argument(2, 0), Argument(2, 0, high_half=True)))  # only reads
    yield Rule("prlimit64", _REFUSE, (Argument(1, RLIMIT_LOCKS),))
    yield Rule("prlimit64", ALLOW, (Argument(0, 0),))
    yield Rule("prlimit64", ASK_BROKER if brokered else _REFUSE)

    # A filter can't tell a thread of ours from another process. With no broker to ask, do
    # nothing: these are only hints, and pthread_create fails if pinning the new thread does.
    by_id = ASK_BROKER if brokered else PRETEND
    for call in _SCHEDULING:
        yield Rule(call, ALLOW, (Argument(0, 0),))
        yield Rule(call, by_id)
    for call, process in (("setpriority", _PRIO_PROCESS), ("ioprio_set", _IOPRIO_WHO_PROCESS)):
        yield Rule(call, ALLOW, (Argument(0, process), Argument(1, 0)))
        yield Rule(call, by_id, (Argument(0, process),))
        yield Rule(call, _REFUSE)
