"""What this machine can enforce. Examining it changes nothing."""

from dataclasses import dataclass

from par_supervisor.limits import census
from par_supervisor.limits.discovery import CONTROLLERS, usable_hierarchies
from par_worker.sandbox import support
from par_worker.sandbox.features import DISABLE_VARIABLE, disabled_features

_CGROUP_FIX = (
    "Give PAR a cgroup of its own: Delegate=yes in its systemd unit, or"
    " `systemd-run --user --scope -p Delegate=yes par-supervisor serve`."
)
_WITHOUT_CGROUP = {
    "memory": "Enforced by a watchdog: a worker can pass its limit briefly before it is killed.",
    "cpu": "Enforced by a throttle, which stops and continues a worker that passes its share.",
    "processes": "Enforced by a watchdog, which kills a worker that has passed its limit.",
}


@dataclass(frozen=True)
class Finding:
    topic: str
    ok: bool
    detail: str
    fix: str = ""


def examine() -> list[Finding]:
    return [*_switched_off(), *_isolation(), *_limits()]


def _switched_off() -> list[Finding]:
    if not (disabled := disabled_features()):
        return []
    detail = f"{DISABLE_VARIABLE} switches off: {', '.join(sorted(disabled))}."
    return [Finding("settings", False, detail, f"Unset {DISABLE_VARIABLE}.")]


def _isolation() -> list[Finding]:
    kernel = support()
    if not kernel.missing:
        detail = f"Workers are confined by Landlock (ABI {kernel.landlock_abi}) and seccomp."
        return [Finding("isolation", True, detail)]
    if kernel.landlock_abi and kernel.seccomp:
        fix = "Run a newer kernel, or host only agents that you trust this far."
    else:
        fix = (
            "Run on x86_64 or aarch64 Linux with seccomp, and with landlock listed in"
            " /sys/kernel/security/lsm. A container's seccomp profile must allow both."
        )
    return [Finding("isolation", False, sentence, fix) for sentence in kernel.missing]


def _limits() -> list[Finding]:
    versions = {name: h.version for h in usable_hierarchies() for name in h.controllers}
    fix = _CGROUP_FIX if census.HAS_MARKS else "Run on Linux for limits that the kernel enforces."
    return [
        Finding(limit, True, f"Enforced by the kernel, through cgroup v{versions[controller]}.")
        if controller in versions
        else Finding(limit, False, _WITHOUT_CGROUP[limit], fix)
        for limit, controller in CONTROLLERS.items()
    ]
