"""What ordinary code does, which must work when confined. All is imported before changing user."""

import asyncio
import encodings.idna  # noqa: F401
import gzip  # noqa: F401
import mimetypes
import multiprocessing.pool
import multiprocessing.popen_fork
import multiprocessing.queues
import multiprocessing.synchronize
import os
import resource
import shutil
import signal
import socket
import sqlite3
import stat
import subprocess
import tarfile
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from par_worker import sandbox
from par_worker.sandbox import marks
from par_worker.sandbox.landlock import REFER_ABI
from tests.worker.sandbox.scene import needs


def _mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def _shell(command):
    return subprocess.run(command, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy_files_and_trees(scene):
    shutil.copy(scene.package / "file", "a")
    shutil.copy2("a", "b")
    os.mkdir("tree")
    os.symlink("../a", "tree/link")
    shutil.copytree("tree", "copy", symlinks=True)
    shutil.copytree(scene.package, ".", dirs_exist_ok=True)
    shutil.move("b", "copy/b")
    assert Path("copy/b").read_text() == Path("copy/link").read_text() == "text"
    shutil.rmtree("copy")


@needs(abi=REFER_ABI)
def rename_between_folders(scene):
    os.mkdir("folder")
    os.rename("file", "folder/file")


def use_temporary_files(scene):
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile(dir=folder) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(b"text")
        file.truncate(1)


def use_sqlite(scene):
    database = sqlite3.connect("db")
    database.executescript("pragma journal_mode=wal; create table t(n); insert into t values (7)")
    assert database.execute("select n from t").fetchall() == [(7,)]


def pack_and_unpack(scene):
    def owned_by_another(member):
        member.uid, member.uname = 1234, ""
        return member

    with tarfile.open("a.tgz", "w:gz") as archive:
        archive.add(scene.package, "p", filter=owned_by_another)
    with tarfile.open("a.tgz") as archive:
        archive.extractall("by-python", filter="tar")
    _shell("tar xzf a.tgz && cp -a p q && touch q/file && sed -i s/t/n/ q/file")
    assert Path("by-python/p/file").read_text() == "text"
    assert Path("q/file").read_text() == "next"


@needs(broker=True)
def make_a_script_executable(scene):
    assert _shell("echo 'echo ran' > script && chmod +x script && ./script") == "ran\n"


@needs(broker=True)
def keep_modes_and_times_in_a_copy(scene):
    os.chmod(os.open("file", os.O_RDONLY), 0o640)
    os.utime("file", ns=(5, 7_000_000_123))
    shutil.copy2("file", scene.workspace / "copy")
    assert (_mode("copy"), os.stat("copy").st_mtime_ns) == (0o640, 7_000_000_123)
    Path("copy").touch()
    assert os.stat("copy").st_mtime > 1e9


@needs(broker=True)
def change_a_link_and_not_its_target(scene):
    os.symlink(scene.package / "file", "link")
    os.utime("link", (5, 5), follow_symlinks=False)
    assert os.lstat("link").st_mtime == 5 != os.stat("link").st_mtime
    os.chmod("file", 0o600, dir_fd=os.open(".", os.O_RDONLY), follow_symlinks=False)
    assert _mode("file") == 0o600


@needs(broker=True)
def get_the_usual_errors_from_chmod(scene):
    with pytest.raises(FileNotFoundError):
        os.chmod("absent", 0o600)
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.fchmod(999, 0o600)
    with pytest.raises(OSError, match="too long"):
        os.chmod("a/" * 3000, 0o600)


def use_multiprocessing(scene):
    context = multiprocessing.get_context("fork")
    with context.Lock(), context.Pool(2) as pool:
        assert pool.map(abs, [-1, -2]) == [1, 2]


def signal_its_own_processes(scene):
    child, leader = (subprocess.Popen(["sleep", "60"], start_new_session=new) for new in (0, 1))
    child.terminate()
    os.killpg(leader.pid, signal.SIGKILL)
    assert (child.wait(), leader.wait()) == (-signal.SIGTERM, -signal.SIGKILL)
    signal.raise_signal(signal.SIGWINCH)
    os.kill(0, signal.SIGWINCH)
    with pytest.raises(ProcessLookupError):
        os.kill(child.pid, 0)


def schedule_and_limit_itself(scene):
    core, nice = min(os.sched_getaffinity(0)), os.nice(0)
    os.sched_setaffinity(0, {core})
    resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))
    assert (os.sched_getaffinity(0), os.nice(1)) == ({core}, min(nice + 1, 19))
    assert marks.read_mark(os.getpid()) == scene.mark


@needs(broker=True)
def schedule_and_limit_its_threads_and_children(scene):
    thread = threading.Thread(target=time.sleep, args=(60,), daemon=True)
    thread.start()
    child = subprocess.Popen(["sleep", "60"])
    for target in (thread.native_id, child.pid):
        os.sched_setaffinity(target, {min(os.sched_getaffinity(0))})
        os.setpriority(os.PRIO_PROCESS, target, 19)
        assert len(os.sched_getaffinity(target)) == 1
        assert os.getpriority(os.PRIO_PROCESS, target) == 19
    resource.prlimit(child.pid, resource.RLIMIT_NOFILE, (99, 99))
    assert resource.prlimit(child.pid, resource.RLIMIT_NOFILE) == (99, 99)


def use_asyncio_threads_and_devices(scene):
    async def in_a_thread():
        return await asyncio.get_running_loop().run_in_executor(ThreadPoolExecutor(), os.urandom, 4)

    assert len(asyncio.run(in_a_thread())) == 4
    assert _shell("head -c 3 /dev/urandom > /dev/null; echo done > /dev/stdout") == "done\n"
    assert Path("/proc/self/environ").read_bytes()
    mimetypes.init()


def use_its_own_and_its_peers_sockets(scene):
    peer = socket.create_server(str(scene.peers / "peer"), family=socket.AF_UNIX)
    yield
    scene.deny_sockets()
    for server in (peer, socket.create_server("own", family=socket.AF_UNIX)):
        socket.socket(socket.AF_UNIX).connect(server.getsockname())


def hold_no_capability_even_after_exec(scene):
    for status in (Path("/proc/self/status").read_text(), _shell("cat /proc/self/status")):
        fields = dict(line.split(":\t", 1) for line in status.splitlines() if ":\t" in line)
        assert {int(fields[name], 16) for name in ("CapPrm", "CapEff", "CapInh", "CapAmb")} == {0}
        assert fields["NoNewPrivs"] == "1"


def confine_itself_further(scene):
    os.mkdir("session")
    shared = f"/dev/shm/par-test-{os.getpid()}"
    os.close(os.open(shared, os.O_CREAT))
    os.unlink(shared)
    read = [*sandbox.library_paths(), str(scene.elsewhere)]
    sandbox.confine(sandbox.Policy(read, ["session"], network=False, shared_memory=False))
    sandbox.deny_sockets()
    shutil.copy2("/bin/sh", "session/copy")
    os.chmod("file", 0o600)
    assert _mode("file") == 0o644
    for path in ("file", scene.elsewhere / "file", shared):
        with pytest.raises(PermissionError):
            os.open(path, os.O_CREAT)
