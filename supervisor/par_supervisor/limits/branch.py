"""PAR's own cgroup in one hierarchy: made beneath the supervisor's, and removed again."""

import contextlib
import errno
import os
import signal
import time
from collections.abc import Iterable
from pathlib import Path

from par_supervisor.limits.discovery import Hierarchy, is_true_root, processes_in

_LEFTOVER_PATIENCE = 2.0


class Branch:
    def __init__(self, hierarchy: Hierarchy, name: str) -> None:
        """Raises OSError, with nothing left behind, where the kernel refuses."""
        self.hierarchy = hierarchy
        self.path = hierarchy.own / name
        self._supervisor_leaf = self.path / "supervisor"
        self._remove_leftovers()
        self.path.mkdir(exist_ok=True)
        if hierarchy.version == 2:
            try:
                self._hand_down_controllers()
            except OSError:
                self.remove()
                raise

    def remove(self) -> None:
        """Call once the workers' cgroups are gone."""
        if self._supervisor_leaf.exists():
            for cgroup in (self.path, self.hierarchy.own):
                with contextlib.suppress(OSError):
                    self._switch_controllers(cgroup, "-")
            with contextlib.suppress(OSError):
                _move(processes_in(self._supervisor_leaf), self.hierarchy.own)
            remove_cgroup(self._supervisor_leaf)
        remove_cgroup(self.path)

    def _hand_down_controllers(self) -> None:
        own = self.hierarchy.own
        if not is_true_root(own):
            # A v2 cgroup that hands controllers to its children may hold no process itself.
            self._supervisor_leaf.mkdir(exist_ok=True)
            _move(processes_in(own), self._supervisor_leaf)
        for cgroup in (own, self.path):
            self._switch_controllers(cgroup, "+")

    def _switch_controllers(self, cgroup: Path, sign: str) -> None:
        changes = " ".join(sign + name for name in sorted(self.hierarchy.controllers))
        write_control(cgroup / "cgroup.subtree_control", changes)

    def _remove_leftovers(self) -> None:
        deadline = time.monotonic() + _LEFTOVER_PATIENCE
        for cgroup in self.path.glob("worker-*"):
            while not remove_cgroup(cgroup):
                kill_cgroup(cgroup)
                if time.monotonic() > deadline:
                    break
                time.sleep(0.002)


def write_control(file: Path, value: object) -> None:
    """Never creates the file, so one that this kernel lacks raises FileNotFoundError."""
    descriptor = os.open(file, os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def kill_cgroup(cgroup: Path) -> None:
    with contextlib.suppress(FileNotFoundError):
        if (cgroup / "cgroup.kill").exists():
            write_control(cgroup / "cgroup.kill", 1)
            return
        for pid in set(processes_in(cgroup)) - {0, os.getpid()}:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)


def remove_cgroup(cgroup: Path) -> bool:
    """False while it still holds a process."""
    try:
        cgroup.rmdir()
    except OSError as error:
        return error.errno == errno.ENOENT
    return True


def _move(pids: Iterable[int], cgroup: Path) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            write_control(cgroup / "cgroup.procs", pid)
