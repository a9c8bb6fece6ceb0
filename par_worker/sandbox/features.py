"""What this kernel can confine."""

import functools
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from par_worker.sandbox import landlock, seccomp, syscalls
from par_worker.sandbox.signatures import require_signatures

DISABLE_VARIABLE = "PAR_DISABLE_KERNEL_FEATURES"

_FEATURES = ("landlock", "seccomp", "broker", "cgroups")
_YAMA_ADMINS_ONLY = 2

# What older kernels lose where there is no broker to make up for it.
_LOST_BELOW_ABI = {
    landlock.TCP_ABI: "An agent with `network: false` can reconnect a TCP socket that it accepted"
    " (closing that needs Linux 6.7, or the broker).",
    landlock.SCOPES_ABI: "An agent can reach abstract Unix sockets and signal other processes"
    " (closing that needs Linux 6.12, or the broker).",
    landlock.UNIX_ABI: "An agent can connect to any Unix socket that this user can"
    " (closing that needs Linux 7.1, or the broker).",
}


@dataclass(frozen=True)
class Support:
    landlock_abi: int
    """0 without Landlock."""
    seccomp: bool

    @property
    def missing(self) -> list[str]:
        """Plain sentences on what can't be confined; empty when confinement is whole."""
        lost = []
        if self.landlock_abi == 0:
            lost.append(
                "Landlock is not available, so an agent can read and change whatever this user"
                " can, the files and memory of the supervisor and of other agents included."
            )
        elif self.landlock_abi < landlock.UNIX_ABI and (gap := self.broker_gap):
            lost += [text for abi, text in _LOST_BELOW_ABI.items() if self.landlock_abi < abi]
            lost[-1] += f" {gap}"
        if not self.seccomp:
            lost.append(
                "seccomp is not available, so `network: false` does not hold, and an agent can"
                " change the modes of this user's files and the limits of its processes."
            )
        return lost

    @property
    def broker_gap(self) -> str | None:
        """Why a broker can't make the connections of this process's descendants, if it can't."""
        if not self.seccomp:
            return "The broker needs Linux with seccomp."
        if "broker" in disabled_features() or not _listener_is_free():
            return "The broker needs seccomp's one listener, and a container or WSL holds it."
        if not may_read_descendants():
            return "The broker needs the sysctl kernel.yama.ptrace_scope to be 0 or 1."
        return None


def network_gap() -> str | None:
    """Why an agent can't be held to a list of hosts on this machine, if it can't."""
    if support().landlock_abi == 0:
        return "That needs Landlock, which Linux has from 5.13 unless it was switched off."
    return support().broker_gap


def private_port_gap() -> str | None:
    """Why an agent can't have a private port on this machine, if it can't."""
    if gap := support().broker_gap:
        return gap
    with socket.socket() as probe:
        try:
            require_signatures(probe, b"probe")
        except OSError:
            return "This kernel has no TCP MD5 signatures (CONFIG_TCP_MD5SIG, and not FIPS mode)."
    return None


@functools.cache
def may_read_descendants() -> bool:
    try:
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()) < _YAMA_ADMINS_ONLY
    except FileNotFoundError:
        return True


@functools.cache
def _listener_is_free() -> bool:
    """Try to get one, in a thread of its own: a filter binds only the thread that loads it."""

    def attempt() -> bool:
        seccomp.forbid_new_privileges()
        if (listener := seccomp.load_with_listener(seccomp.compile_filter([]))) is not None:
            os.close(listener)
        return listener is not None

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(attempt).result()


def disabled_features() -> set[str]:
    """The features to treat as absent: any of `_FEATURES`, or landlock>N (ABIs past N)."""
    return {word.strip() for word in os.environ.get(DISABLE_VARIABLE, "").split(",")} - {""}


def support() -> Support:
    return _probe(frozenset(disabled_features()))


@functools.cache
def _probe(disabled: frozenset[str]) -> Support:
    if not syscalls.AVAILABLE:
        return Support(landlock_abi=0, seccomp=False)
    abi = 0 if "landlock" in disabled else landlock.kernel_abi()
    for word in disabled:
        name, _, newest = word.partition(">")
        if name == "landlock" and newest.isdecimal():
            abi = min(abi, int(newest))
        elif word not in _FEATURES:
            raise ValueError(
                f"{DISABLE_VARIABLE}: unknown feature {word!r}."
                f" Use {', '.join(_FEATURES)}, or landlock>N to stop at Landlock ABI N."
            )
    return Support(abi, "seccomp" not in disabled and seccomp.is_available())
