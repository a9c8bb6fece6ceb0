"""What this kernel can confine."""

import functools
import os
from dataclasses import dataclass

from par_worker.sandbox import landlock, seccomp, syscalls

DISABLE_VARIABLE = "PAR_DISABLE_KERNEL_FEATURES"

_LOST_BELOW_ABI = {
    landlock.TCP_ABI: "An agent with `network: false` can reconnect a TCP socket that it accepted"
    " (closing that needs Linux 6.7).",
    landlock.SCOPES_ABI: "An agent can reach abstract Unix sockets, and a process confined without"
    " the supervisor's broker can signal others (closing that needs Linux 6.12).",
    landlock.UNIX_ABI: "An agent can connect to any Unix socket that this user can"
    " (closing that needs Linux 7.1).",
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
        else:
            lost += [text for abi, text in _LOST_BELOW_ABI.items() if self.landlock_abi < abi]
        if not self.seccomp:
            lost.append(
                "seccomp is not available, so `network: false` does not hold, and an agent can"
                " change the modes of this user's files and the limits of its processes."
            )
        return lost


def disabled_features() -> set[str]:
    """The features to treat as absent: landlock, seccomp, cgroups, or landlock>N (ABIs past N)."""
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
        elif word not in ("landlock", "seccomp", "cgroups"):
            raise ValueError(
                f"{DISABLE_VARIABLE}: unknown feature {word!r}."
                " Use landlock, seccomp, cgroups, or landlock>N to stop at Landlock ABI N."
            )
    return Support(abi, "seccomp" not in disabled and seccomp.is_available())
