"""Apply a policy to this process, with whatever the kernel has."""

from collections.abc import Iterator

from par_worker.sandbox import filters, landlock, paths, seccomp, syscalls
from par_worker.sandbox.capabilities import drop_capabilities, forbid_new_privileges
from par_worker.sandbox.features import support
from par_worker.sandbox.landlock import Right
from par_worker.sandbox.policy import Policy


def prepare() -> None:
    """Do once, before forking, the work that every `confine` would repeat."""
    paths.library_paths()
    if support().seccomp:
        filters.unix_sockets_only_filter()
        for network in (True, False):
            _filter(network)


def confine(policy: Policy) -> None:
    """Confine this process and all it starts, for good. Call it while single-threaded."""
    if not syscalls.AVAILABLE:
        return
    kernel = support()
    forbid_new_privileges()
    drop_capabilities()
    if kernel.landlock_abi:
        landlock.restrict(kernel.landlock_abi, _grants(policy), policy.network)
    if kernel.seccomp:
        seccomp.load(_filter(policy.network))


def deny_sockets() -> None:
    """Deny every thread any new socket but a Unix one. Bound listeners keep serving."""
    if not support().seccomp:
        return
    forbid_new_privileges()
    if thread := seccomp.load(filters.unix_sockets_only_filter(), seccomp.ALL_THREADS):
        raise OSError(f"Can't deny sockets to thread {thread}: it has its own seccomp filter.")


def _filter(network: bool) -> bytes:
    # Without Landlock any file can be overwritten, so refusing truncate() would gain nothing.
    return filters.confinement_filter(
        network, not 0 < support().landlock_abi < landlock.TRUNCATE_ABI
    )


def _grants(policy: Policy) -> Iterator[tuple[str, Right]]:
    for granted, rights in (
        (policy.read, landlock.READ),
        (policy.write, landlock.EVERYTHING),
        (policy.sockets, Right.RESOLVE_UNIX),
        (paths.RESOLVER_SOCKETS if policy.network else (), Right.RESOLVE_UNIX),
        (paths.KERNEL_INFORMATION, Right.READ_FILE | Right.READ_DIR),
        (paths.DEVICES, landlock.USE_FILE),
        ([paths.SHARED_MEMORY], landlock.USE_FILE | Right.MAKE_REG | Right.REMOVE_FILE),
        (paths.import_folders(), Right.READ_DIR),
    ):
        for path in granted:
            yield path, rights
