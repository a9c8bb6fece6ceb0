"""Drop all Linux capabilities permanently, while keeping the user id."""

import contextlib
import itertools
import struct

from par_worker.sandbox import syscalls

_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


def drop_capabilities() -> None:
    # Ends with EINVAL past the last capability, or at once with EPERM for an ordinary user.
    with contextlib.suppress(OSError):
        for capability in itertools.count():
            syscalls.call("prctl", _PR_CAPBSET_DROP, capability)
    effective_permitted_inheritable = bytes(24)  # the ambient set empties with them
    header = struct.pack("=Ii", _CAPABILITY_VERSION_3, 0)
    syscalls.call("capset", header, effective_permitted_inheritable)


def forbid_new_privileges() -> None:
    """Stop exec from granting anything: not by setuid, file capabilities or being uid 0."""
    syscalls.call("prctl", _PR_SET_NO_NEW_PRIVS, 1)
