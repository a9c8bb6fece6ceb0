"""The seccomp rules that a session gets on top of PAR's sandbox, or of its container's.

The Docker relay can't import this module, as it needs PAR. The worker sends it the compiled filter.
"""

import errno
from collections.abc import Iterator

from par_python_exec.program.kernel import MARK_LIMIT
from par_worker.sandbox.seccomp import ALLOW, Argument, Rule, fail

_REFUSE, _ABSENT = fail(errno.EPERM), fail(errno.ENOSYS)
_SOCKET_TYPE, _SOCK_STREAM, _AF_UNIX = 0xF, 1, 1
_F_SETOWN, _F_SETOWN_EX, _FIOSETOWN, _SIOCSPGRP = 8, 15, 0x8901, 0x8902

# Keeps a session measurable: it can't change its mark, or make memory files, which would count
# against no process.
ACCOUNTING = (
    Rule("memfd_create", _ABSENT),  # libraries then fall back on ordinary files
    Rule("setrlimit", _REFUSE, (Argument(0, MARK_LIMIT),)),
    Rule("prlimit64", ALLOW, (Argument(2, 0), Argument(2, 0, high_half=True))),  # only reads
    Rule("prlimit64", _REFUSE, (Argument(1, MARK_LIMIT),)),
)
# Allows only stream socket pairs, which can't be connected to anything else.
NO_UNIX_CONNECTIONS = (
    Rule("socket", _REFUSE),
    Rule("socketpair", ALLOW, (Argument(1, _SOCK_STREAM, _SOCKET_TYPE),)),
    Rule("socketpair", _REFUSE),
)
IP_CONNECTIONS_ONLY = (
    Rule("socket", _REFUSE, (Argument(0, _AF_UNIX),)),
    *(rule for rule in NO_UNIX_CONNECTIONS if rule.call != "socket"),
)


def signals_only_to(pid: int) -> Iterator[Rule]:
    """Allows signals only to this process, to its group, and to the sender's own group."""
    yield from (Rule("kill", ALLOW, (Argument(0, group),)) for group in (-pid, 0))
    for call in ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"):
        yield Rule(call, ALLOW, (Argument(0, pid),))
        yield Rule(call, _REFUSE)
    yield Rule("pidfd_send_signal", _ABSENT)
    # These name a descriptor's owner, which is sent a signal when the descriptor becomes ready.
    yield from (Rule("fcntl", _REFUSE, (Argument(1, c),)) for c in (_F_SETOWN, _F_SETOWN_EX))
    yield from (Rule("ioctl", _REFUSE, (Argument(1, c),)) for c in (_FIOSETOWN, _SIOCSPGRP))
