"""Find this process's own cgroups, and which limits PAR may set beneath them. Changes nothing."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from par_worker.sandbox.features import disabled_features

PROC_SELF = Path("/proc/self")
CONTROLLERS = {"memory": "memory", "cpu": "cpu", "processes": "pids"}
_SYSTEMD_RUNNING = Path("/run/systemd/system")


@dataclass(frozen=True)
class Hierarchy:
    own: Path
    """The folder of this process's cgroup."""
    version: int
    controllers: frozenset[str]


def usable_hierarchies(proc: Path = PROC_SELF) -> list[Hierarchy]:
    if "cgroups" in disabled_features():
        return []
    try:
        found = {h.own: h for h in _own_cgroups(proc) if h.controllers and _can_create_children(h)}
    except OSError:
        return []
    # Version 1 keeps CPU time in a controller of its own, and a limit without it can't be shown.
    cpu_pair = {"cpu", "cpuacct"}
    old = {name for h in found.values() if h.version == 1 for name in h.controllers}
    dropped = set() if cpu_pair <= old else cpu_pair & old
    kept = (Hierarchy(h.own, h.version, h.controllers - dropped) for h in found.values())
    return [hierarchy for hierarchy in kept if hierarchy.controllers]


def processes_in(cgroup: Path) -> list[int]:
    """The pids in a cgroup. A process outside our pid namespace is listed as 0."""
    return [int(pid) for pid in (cgroup / "cgroup.procs").read_text().split()]


def is_root_cgroup(cgroup: Path) -> bool:
    """Whether it is the machine's top v2 cgroup, the only one to mix processes and children."""
    return not (cgroup / "cgroup.type").exists()


def _own_cgroups(proc: Path) -> Iterator[Hierarchy]:
    memberships = [line.split(":", 2) for line in (proc / "cgroup").read_text().splitlines()]
    for line in (proc / "mountinfo").read_text(errors="surrogateescape").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        if kind not in ("cgroup", "cgroup2"):
            continue
        root, mount_point = (Path(_unescape(field)) for field in mount.split(" ")[3:5])
        for _, listed, member_of in memberships:
            path = Path(member_of)
            if not path.is_relative_to(root) or ".." in path.parts:
                continue
            own = mount_point / path.relative_to(root)
            if kind == "cgroup2" and not listed and own.is_dir():
                offered = frozenset((own / "cgroup.controllers").read_text().split())
                yield Hierarchy(own, 2, offered & set(CONTROLLERS.values()))
            elif kind == "cgroup" and (names := set(listed.split(","))) <= set(options.split(",")):
                yield Hierarchy(own, 1, frozenset(names & {*CONTROLLERS.values(), "cpuacct"}))


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda digits: chr(int(digits[1], 8)), field)


def _can_create_children(hierarchy: Hierarchy) -> bool:
    own = hierarchy.own
    if not os.access(own, os.W_OK):
        return False
    if hierarchy.version == 1:
        return True
    if not all(os.access(own / f, os.W_OK) for f in ("cgroup.procs", "cgroup.subtree_control")):
        return False
    if os.geteuid() == 0 and _SYSTEMD_RUNNING.exists() and not _is_delegated(own):
        return False  # root could, but systemd would undo it at its next reload
    return is_root_cgroup(own) or all(_is_ours(pid) for pid in processes_in(own))


def _is_delegated(cgroup: Path) -> bool:
    return not {"trusted.delegate", "user.delegate"}.isdisjoint(os.listxattr(cgroup))


def _is_ours(pid: int) -> bool:
    """Whether it is this process or a descendant. PAR moves no others out of a v2 cgroup."""
    if pid in (0, os.getpid()):
        return pid != 0
    try:
        return any(parent.pid == os.getpid() for parent in psutil.Process(pid).parents())
    except psutil.NoSuchProcess:
        return True
