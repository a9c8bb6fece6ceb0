"""Apply a policy to this process, using whichever of Landlock and seccomp the kernel has."""

import contextlib
import itertools
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from par_worker.sandbox import filters, landlock, paths, seccomp, syscalls
from par_worker.sandbox.features import support
from par_worker.sandbox.landlock import Right

_USE_WITHOUT_LISTING = landlock.USE_FILE | Right.MAKE_REG | Right.REMOVE_FILE
_PR_CAPBSET_DROP = 24
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522


@dataclass(frozen=True)
class Policy:
    """What a confined process may reach. Paths that don't exist yet are not granted."""

    read: Sequence[str]
    """Files and trees it may read and execute."""
    write: Sequence[str]
    """Files and trees it may do anything with."""
    network: bool = True
    """False denies outgoing connections; `deny_sockets()` then denies new listeners too."""
    sockets: Sequence[str] = ()
    """Folders whose Unix sockets it may connect to."""
    shared_memory: bool = True
    """Whether it may use /dev/shm, which multiprocessing's locks need and others share."""
    broker: str | None = None
    """A `Broker`'s socket. Without one, changing a file's mode or times does nothing."""


def prepare() -> None:
    """Do once, before forking, the work that every `confine` would repeat."""
    paths.library_paths()
    if support().seccomp:
        filters.unix_sockets_only_filter()
        for network, brokered in itertools.product((True, False), repeat=2):
            filters.confinement_filter(support().landlock_abi, network, brokered)


def confine(policy: Policy) -> None:
    """Confine this process and all it starts, for good. Call it while single-threaded."""
    if not syscalls.AVAILABLE:
        return
    kernel = support()
    forbid_new_privileges()
    _drop_capabilities()
    if kernel.seccomp:  # first, since Landlock then puts the broker's socket out of reach
        _load_filter(policy, kernel.landlock_abi)
    if kernel.landlock_abi:
        landlock.restrict(kernel.landlock_abi, _grants(policy), policy.network)


def deny_sockets() -> None:
    """Stop all threads from creating sockets other than Unix ones. Existing ones keep working."""
    if not support().seccomp:
        return
    forbid_new_privileges()
    if thread := seccomp.load(filters.unix_sockets_only_filter(), seccomp.ALL_THREADS):
        raise OSError(f"Can't deny sockets to thread {thread}: it has its own seccomp filter.")


def forbid_new_privileges() -> None:
    """Stop exec from granting anything: not by setuid, file capabilities or being uid 0."""
    syscalls.call("prctl", _PR_SET_NO_NEW_PRIVS, 1)


def _drop_capabilities() -> None:
    """Drop all Linux capabilities permanently, while keeping the user id."""
    # Ends with EINVAL past the last capability, or at once with EPERM for an ordinary user.
    with contextlib.suppress(OSError):
        for capability in itertools.count():
            syscalls.call("prctl", _PR_CAPBSET_DROP, capability)
    effective_permitted_inheritable = bytes(24)  # the ambient set empties with them
    header = struct.pack("=Ii", _CAPABILITY_VERSION_3, 0)
    syscalls.call("capset", header, effective_permitted_inheritable)


def _load_filter(policy: Policy, landlock_abi: int) -> None:
    if policy.broker is not None:
        brokered = filters.confinement_filter(landlock_abi, policy.network, True)
        if (listener := seccomp.load_with_listener(brokered)) is not None:
            try:
                _hand_to_broker(policy.broker, listener, policy.write)
            finally:
                os.close(listener)
            return
    seccomp.load(filters.confinement_filter(landlock_abi, policy.network, False))


def _hand_to_broker(broker: str, listener: int, folders: Sequence[str]) -> None:
    message = b"\0".join(os.fsencode(os.path.realpath(folder)) for folder in folders)
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        try:
            channel.sendmsg([message], [rights], 0, broker)
        except OSError as error:
            raise OSError(error.errno, f"No broker answers at {broker}: {error}") from error


def _grants(policy: Policy) -> Iterator[tuple[str, Right]]:
    for granted, rights in (
        (policy.read, landlock.READ),
        (policy.write, landlock.EVERYTHING),
        (policy.sockets, Right.RESOLVE_UNIX),
        (paths.RESOLVER_SOCKETS if policy.network else (), Right.RESOLVE_UNIX),
        (paths.KERNEL_INFORMATION, Right.READ_FILE | Right.READ_DIR),
        (paths.DEVICES, landlock.USE_FILE),
        ([paths.SHARED_MEMORY] if policy.shared_memory else (), _USE_WITHOUT_LISTING),
        (paths.import_folders(), Right.READ_DIR),
    ):
        for path in granted:
            yield path, rights
