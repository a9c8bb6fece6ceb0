"""Apply a policy to this process, using whichever of Landlock and seccomp the kernel has."""

import contextlib
import itertools
import json
import os
import socket
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from par_worker.sandbox import filters, landlock, paths, seccomp, syscalls
from par_worker.sandbox.features import disabled_features, may_read_descendants, support
from par_worker.sandbox.landlock import Right
from par_worker.sandbox.marks import read_mark
from par_worker.sandbox.seccomp import forbid_new_privileges
from par_worker.sandbox.socket_filters import Sockets, unix_sockets_only_filter

_USE_WITHOUT_LISTING = landlock.USE_FILE | Right.MAKE_REG | Right.REMOVE_FILE
_PR_CAPBSET_DROP = 24
_CAPABILITY_VERSION_3 = 0x20080522
_NOT_ROUTED = "This process needs a broker for its sockets, and can't have one here."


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
    routed: bool = False
    """Whether the broker decides where it may connect and listen, by the `Network` that it holds
    for this process's mark. With `network=False`, the broker is then the only way out."""
    moves: bool = False
    """Whether the broker renames and links between its folders, where Landlock allows none. Not
    for a process that confines others further: the broker would do the same for them."""
    for_forks: Sequence[str] = ()
    """Trees that its forks may keep for writing when they `narrow`. The broker ignores them."""


def prepare() -> None:
    """Do once, before forking, the work that every `confine` would repeat."""
    paths.library_paths()
    if support().seccomp:
        unix_sockets_only_filter()
        for network, routed in itertools.product((True, False), repeat=2):
            _brokered_filter(network, routed)
            filters.confinement_filter(support().landlock_abi, Sockets(network), False)


def confine(policy: Policy) -> None:
    """Confine this process and all it starts, for good. Call it while single-threaded."""
    kernel = support()
    if policy.routed and not (policy.broker and kernel.seccomp):
        raise OSError(_NOT_ROUTED)
    if not syscalls.AVAILABLE:
        return
    forbid_new_privileges()
    _drop_capabilities()
    if kernel.seccomp:  # first, since Landlock then puts the broker's socket out of reach
        _load_filter(policy, kernel.landlock_abi)
    if kernel.landlock_abi:
        landlock.restrict(kernel.landlock_abi, _grants(policy), policy.network)


def narrow(policy: Policy) -> None:
    """In a fork of a confined process: keep only these paths. The filter stays as it is."""
    if abi := support().landlock_abi:
        landlock.restrict(abi, _grants(policy), policy.network)


def broker_paths(write: Sequence[str], sockets: Sequence[str], network: bool) -> list[list[str]]:
    """The folders in which the broker changes files for a tree, and those it connects to."""
    sockets = [*write, *sockets, *(paths.RESOLVER_SOCKETS if network else ())]
    return [[os.path.realpath(folder) for folder in folders] for folders in (write, sockets)]


def deny_sockets() -> None:
    """Stop all threads from creating sockets other than Unix ones. Existing ones keep working."""
    if not support().seccomp:
        return
    forbid_new_privileges()
    if thread := seccomp.load(unix_sockets_only_filter(), seccomp.ALL_THREADS):
        raise OSError(f"Can't deny sockets to thread {thread}: it has its own seccomp filter.")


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
    if policy.broker is not None and _load_brokered_filter(policy, policy.broker):
        return
    if policy.routed:
        raise OSError(_NOT_ROUTED)
    # An outer policy's broker would connect for this process, where its own Landlock can't see.
    sockets = Sockets(policy.network, may_connect=policy.network or not _broker_connects())
    seccomp.load(filters.confinement_filter(landlock_abi, sockets, False))


def _brokered_filter(network: bool, routed: bool, moves: bool = False) -> bytes:
    abi = support().landlock_abi
    guard_unix = 0 < abi < landlock.UNIX_ABI and may_read_descendants()
    moves = moves and 0 < abi < landlock.REFER_ABI
    return filters.confinement_filter(abi, Sockets(network, routed, guard_unix), True, moves)


def _load_brokered_filter(policy: Policy, broker: str) -> bool:
    """Load it and hand its listener to the broker. False if there can be no listener."""
    if "broker" in disabled_features():
        return False
    folders, sockets = broker_paths(policy.write, policy.sockets, policy.network)
    tree = {
        "folders": folders,
        "sockets": sockets,
        "network": policy.network,
        "mark": read_mark(os.getpid()),
    }
    # Made first, since the filter may refuse datagram sockets.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        program = _brokered_filter(policy.network, policy.routed, policy.moves)
        listener = seccomp.load_with_listener(program)
        if listener is None:
            return False
        rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))
        try:
            channel.sendmsg([json.dumps(tree).encode()], [rights], 0, broker)
        except OSError as error:
            raise OSError(error.errno, f"No broker answers at {broker}: {error}") from error
        finally:
            os.close(listener)
    return True


def _broker_connects() -> bool:
    """Whether `connect` already goes to a broker, which reports success for no descriptor."""
    try:
        syscalls.call("connect", -1)
    except OSError:
        return False
    return True


def _grants(policy: Policy) -> Iterator[tuple[str, Right]]:
    for granted, rights in (
        (policy.read, landlock.READ),
        (policy.write, landlock.EVERYTHING),
        (policy.for_forks, landlock.EVERYTHING),
        (policy.sockets, Right.RESOLVE_UNIX),
        (paths.RESOLVER_SOCKETS if policy.network else (), Right.RESOLVE_UNIX),
        (paths.KERNEL_INFORMATION, Right.READ_FILE | Right.READ_DIR),
        (paths.DEVICES, landlock.USE_FILE),
        ([paths.SHARED_MEMORY] if policy.shared_memory else (), _USE_WITHOUT_LISTING),
        (paths.import_folders(), Right.READ_DIR),
    ):
        for path in granted:
            yield path, rights
