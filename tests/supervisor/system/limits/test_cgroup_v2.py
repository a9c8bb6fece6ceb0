"""Version 2's files, against a tree that keeps the kernel's rules for them."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from apkg_tools.manifest import Resources
from par_supervisor.system.limits import Limiter, cgroup, discovery
from par_supervisor.system.limits import parent_cgroup as branch

FILES = {
    "memory": ["memory.max", "memory.swap.max", "memory.stat", "memory.events"],
    "cpu": ["cpu.max", "cpu.stat"],
    "pids": ["pids.max", "pids.events"],
}
MARK = os.getpid() * 10


def words(file):
    return set(file.read_text().split())


class FakeKernel:
    def __init__(self, top, monkeypatch):
        self.proc, self.own = top / "proc", top / "cgroup fs" / "par.service"
        self.proc.mkdir()
        self.own.mkdir(parents=True)
        mount = str(self.own.parent).replace(" ", "\\040")
        (self.proc / "cgroup").write_text("0::/system.slice/par.service\n")
        (self.proc / "mountinfo").write_text(
            f"1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 /system.slice {mount} rw - cgroup2 none rw\n"
        )
        self._populate(self.own, "cpu io memory pids")
        (self.own / "cgroup.procs").write_text(str(os.getpid()))
        monkeypatch.setattr(Path, "mkdir", lambda path, **_: self._mkdir(path))
        monkeypatch.setattr(Path, "rmdir", lambda path: self._rmdir(path))
        monkeypatch.setattr(discovery, "_SYSTEMD_RUNNING", top / "systemd")
        self._write = branch.write_control
        for module in (branch, cgroup):
            monkeypatch.setattr(module, "write_control", self._write_control)

    def _populate(self, folder, controllers):
        names = ["cgroup.procs", "cgroup.type", "cgroup.kill", "cgroup.subtree_control"]
        for name in names + [file for c in controllers.split() for file in FILES.get(c, [])]:
            (folder / name).touch()
        (folder / "cgroup.controllers").write_text(controllers)

    def _mkdir(self, folder):
        os.mkdir(folder)
        self._populate(folder, (folder.parent / "cgroup.subtree_control").read_text())

    def _rmdir(self, folder):
        if words(folder / "cgroup.procs") or any(entry.is_dir() for entry in folder.iterdir()):
            raise OSError(errno.EBUSY, "busy")
        shutil.rmtree(folder)

    def _write_control(self, file, value):
        folder = file.parent
        if file.name == "cgroup.subtree_control":
            names = {word[1:] for word in value.split()}
            if value[0] == "+" and words(folder / "cgroup.procs"):
                raise OSError(errno.EBUSY, "holds processes")
            value = " ".join(words(file) | names if value[0] == "+" else words(file) - names)
            for offered in folder.glob("*/cgroup.controllers"):
                offered.write_text(value)
            assert words(folder / "cgroup.controllers") >= set(value.split())
        elif file.name == "cgroup.procs":
            if words(folder / "cgroup.subtree_control"):
                raise OSError(errno.EBUSY, "hands down controllers")
            for other in self.own.rglob("cgroup.procs"):
                other.write_text(" ".join(words(other) - {str(value)}))
        self._write(file, value)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    with monkeypatch.context() as patches:
        patches.delenv("PAR_DISABLE_KERNEL_FEATURES", raising=False)
        yield FakeKernel(tmp_path, patches)


async def test_limits_are_written_usage_is_read_and_all_is_undone(kernel):
    limiter = Limiter("a", kernel.proc)
    assert set(limiter.mechanisms.values()) == {"cgroup"}
    assert words(kernel.own / "par-a/supervisor/cgroup.procs") == {str(os.getpid())}
    group = limiter.add(MARK, Resources(cpu=0.25, memory=1 << 26, processes=20))
    folder = kernel.own / f"par-a/worker-{MARK}"
    assert group.join_files == [str(folder / "cgroup.procs")]
    assert (folder / "cpu.max").read_text() == "100000 100000"
    group.end_startup()
    limits = ("cpu.max", "memory.max", "memory.swap.max", "pids.max")
    assert [(folder / f).read_text() for f in limits] == ["25000 100000", "67108864", "0", "20"]

    (folder / "memory.stat").write_text("anon 100\nfile 7000\nshmem 20\n")
    (folder / "cpu.stat").write_text("usage_usec 1500000\nuser_usec 1\n")
    assert (group.memory_bytes(), group.cpu_seconds()) == (120, 1.5)
    (folder / "memory.events").write_text("max 0\noom 0\noom_kill 1\n")  # the machine ran out
    assert group.stopped_for() is None
    (folder / "memory.events").write_text("max 9\noom 1\noom_kill 2\n")
    assert "memory limit of 64MB" in group.stopped_for()

    await limiter.close()
    assert not (kernel.own / "par-a").exists()
    assert words(kernel.own / "cgroup.procs") == {str(os.getpid())}
    assert not words(kernel.own / "cgroup.subtree_control")


def test_each_limit_falls_back_alone(kernel):
    (kernel.own / "cgroup.controllers").write_text("memory pids")
    mechanisms = Limiter("a", kernel.proc).mechanisms
    assert mechanisms == {"memory": "cgroup", "cpu": "throttle", "processes": "cgroup"}


def test_a_cgroup_shared_with_a_stranger_is_left_alone(kernel):
    (kernel.own / "cgroup.procs").write_text(f"{os.getpid()} {os.getppid()}")
    assert "cgroup" not in Limiter("a", kernel.proc).mechanisms.values()
    assert not (kernel.own / "par-a").exists()


def test_root_under_systemd_waits_for_delegation(kernel, monkeypatch):
    discovery._SYSTEMD_RUNNING.touch()
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert discovery.usable_hierarchies(kernel.proc) == []
    os.setxattr(kernel.own, "user.delegate", b"1")
    assert len(discovery.usable_hierarchies(kernel.proc)) == 1
