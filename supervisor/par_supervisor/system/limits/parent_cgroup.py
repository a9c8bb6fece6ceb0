"""PAR's own cgroup in one hierarchy: made beneath the supervisor's, and removed again.

A supervisor holds a shared flock on its branch's folder, which the kernel drops however it ends,
and sets the folder's sticky bit to say so. A sticky branch that nobody has locked is therefore
abandoned. One without the bit is a stranger's, or an earlier release's that may still be running.
"""

import contextlib
import errno
import fcntl
import os
import signal
import stat
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from par_supervisor.system.limits.discovery import Hierarchy, is_root_cgroup, processes_in
from par_supervisor.system.limits.process_stats import send_signal

_CLEANUP_TIMEOUT = 2.0


class Branch:
    def __init__(self, hierarchy: Hierarchy, name: str, exists: bool = False) -> None:
        """Create the cgroup. If the kernel refuses, raises OSError and leaves nothing behind.

        One that `exists` stays another process's to remove.
        """
        self.hierarchy = hierarchy
        self.path = hierarchy.own / name
        self._supervisor_leaf = self.path / "supervisor"
        self._is_ours = not exists
        if exists:
            return
        _remove_abandoned(hierarchy.own, keep=self.path)
        self._lock = contextlib.ExitStack()
        try:
            self._claim()
            _remove_workers(self.path)
            if hierarchy.version == 2:
                self._enable_controllers()
        except OSError:
            self.remove()
            raise

    def remove(self) -> None:
        """Ends whatever is still in a worker's cgroup."""
        if not self._is_ours:
            return
        with contextlib.suppress(OSError):
            _remove_workers(self.path)
        if self._supervisor_leaf.exists():
            for cgroup in (self.path, self.hierarchy.own):
                with contextlib.suppress(OSError):
                    self._switch_controllers(cgroup, "-")
            with contextlib.suppress(OSError):
                _move(processes_in(self._supervisor_leaf), self.hierarchy.own)
            remove_cgroup(self._supervisor_leaf)
        remove_cgroup(self.path)
        self._lock.close()

    def _claim(self) -> None:
        """Make the folder and lock it. Another start may be removing it as abandoned just now."""
        deadline = time.monotonic() + 2 * _CLEANUP_TIMEOUT
        while True:
            self.path.mkdir(exist_ok=True)
            try:
                status = self._lock.enter_context(_locked(self.path, fcntl.LOCK_SH))
                self.path.chmod(stat.S_IMODE(status.st_mode) | stat.S_ISVTX)
                return
            except (BlockingIOError, FileNotFoundError):
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.002)

    def _enable_controllers(self) -> None:
        own = self.hierarchy.own
        if not is_root_cgroup(own):
            # A v2 cgroup that hands controllers to its children may hold no process itself.
            self._supervisor_leaf.mkdir(exist_ok=True)
            _move(processes_in(own), self._supervisor_leaf)
        for cgroup in (own, self.path):
            self._switch_controllers(cgroup, "+")

    def _switch_controllers(self, cgroup: Path, sign: str) -> None:
        changes = " ".join(sign + name for name in sorted(self.hierarchy.controllers))
        write_control(cgroup / "cgroup.subtree_control", changes)


@contextlib.contextmanager
def _locked(cgroup: Path, kind: int) -> Iterator[os.stat_result]:
    """Hold a flock. BlockingIOError if it is taken, FileNotFoundError if the cgroup is gone."""
    descriptor = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
        if not os.path.samestat(status := os.fstat(descriptor), cgroup.stat()):
            raise FileNotFoundError(errno.ENOENT, "The cgroup was replaced", str(cgroup))
        yield status
    finally:
        os.close(descriptor)


def _remove_abandoned(parent: Path, keep: Path) -> None:
    """Remove the branches of this user's killed supervisors, whatever their data folders."""
    for branch in set(parent.glob("par-*")) - {keep}:
        with contextlib.suppress(OSError), _locked(branch, fcntl.LOCK_EX) as status:
            if status.st_mode & stat.S_ISVTX and status.st_uid == os.geteuid():
                _remove_workers(branch)
                remove_cgroup(branch / "supervisor")
                remove_cgroup(branch)


def _remove_workers(branch: Path) -> None:
    deadline = time.monotonic() + _CLEANUP_TIMEOUT
    for cgroup in branch.glob("worker-*"):
        while not remove_cgroup(cgroup):
            kill_cgroup(cgroup)
            if time.monotonic() > deadline:
                break
            time.sleep(0.002)


def write_control(file: Path, value: object) -> None:
    """Write a cgroup's control file. One that this kernel lacks raises FileNotFoundError."""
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
        send_signal(set(processes_in(cgroup)) - {0, os.getpid()}, signal.SIGKILL)


def remove_cgroup(cgroup: Path) -> bool:
    """Returns whether it is gone. It can't be removed while it holds a process."""
    try:
        cgroup.rmdir()
    except OSError as error:
        return error.errno == errno.ENOENT
    return True


def _move(pids: Iterable[int], cgroup: Path) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            write_control(cgroup / "cgroup.procs", pid)
