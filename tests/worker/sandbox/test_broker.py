import contextlib
import os
import socket
import stat
import subprocess
import sys
import time

import pytest

from par_worker.sandbox.broker import Broker

CONFINE = """
import ctypes, os, sys
from par_worker.sandbox import Policy, confine, library_paths
confine(Policy(library_paths(), ["."], broker=sys.argv[1]))
"""


@pytest.fixture
def broker(tmp_path_factory):
    with contextlib.closing(Broker(str(tmp_path_factory.mktemp("b") / "socket"))) as broker:
        yield broker


def run(code, broker_path, folder):
    command = [sys.executable, "-c", code, broker_path]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)


def test_each_tree_is_held_to_its_own_folders(broker, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir(0o755)
    for own, other in ("ab", "ba"):
        code = f"{CONFINE}os.chmod('.', 0o750); os.chmod('../{other}', 0o700)"
        assert "PermissionError" in run(code, broker.path, tmp_path / own).stderr
    assert {stat.S_IMODE(folder.stat().st_mode) for folder in tmp_path.iterdir()} == {0o750}


def test_a_broker_that_is_stuck_does_not_keep_its_process_from_ending(tmp_path):
    code = """
import socket, threading
from par_worker.sandbox.broker import server
server._STOP_PATIENCE, stuck = 0.01, threading.Event()
server.Broker._handle = lambda *_: (stuck.set(), threading.Event().wait())
broker = server.Broker("b")
socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b"x", broker.path)
stuck.wait()
broker.close()
"""
    done = run(code, "", tmp_path)
    assert done.returncode == 0 and "did not stop" in done.stderr and "_serve" in done.stderr


def test_bad_input_neither_stops_it_nor_leaks_descriptors(broker, tmp_path):
    before = len(os.listdir("/proc/self/fd"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.connect(broker.path)
        channel.send(b"no descriptor")
        socket.send_fds(channel, [b"/"], [channel.fileno()] * 3)
    code = f"""{CONFINE}
libc = ctypes.CDLL(None, use_errno=True)
for pointer in (0, 8, -1):
    assert libc.chmod(ctypes.c_void_p(pointer), 0) == -1
    print(os.strerror(ctypes.get_errno()))
os.chmod(".", 0o711)
"""
    assert run(code, broker.path, tmp_path).stdout == "Bad address\n" * 3
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o711
    deadline = time.monotonic() + 30
    while len(os.listdir("/proc/self/fd")) > before:
        assert time.monotonic() < deadline
        time.sleep(0.01)


BUILD_ON_LINUX_5_15 = f"""
import errno, os, signal
from par_worker.sandbox import seccomp
os.environ["PAR_DISABLE_KERNEL_FEATURES"] = "landlock>1"
seccomp._WAIT_UNINTERRUPTED = 0
{CONFINE.replace("broker=", "moves=True, broker=")}
def outcome(action, *paths, **options):
    try:
        action(*paths, **options)
    except OSError as error:
        return errno.errorcode[error.errno]
os.makedirs("a/tree"), os.mkdir("b"), open("a/file", "w").close()
"""


def test_before_linux_5_19_it_moves_and_links_for_a_build(broker, tmp_path):
    code = f"""{BUILD_ON_LINUX_5_15}
a, b = os.open("a", os.O_PATH), os.open("b", os.O_PATH)
os.rename("a/tree/", os.path.abspath("b/tree"))
os.link("a/file", "linked")
os.symlink("absent", "a/link")
os.link("link", "link", src_dir_fd=a, dst_dir_fd=b, follow_symlinks=False)
os.rename("file", "tree/moved", src_dir_fd=a, dst_dir_fd=b)
os.rename("linked", "renamed")
print(outcome(os.rename, "a/absent", "b/new"), outcome(os.link, "renamed", "b/link"))
print(outcome(os.rename, "a/link", "absent/new"), outcome(os.rename, "a", "b/tree"))
"""
    done = run(code, broker.path, tmp_path)
    assert done.stdout.split() == ["ENOENT", "EEXIST", "ENOENT", "ENOTEMPTY"], done.stderr
    assert (tmp_path / "b/tree/moved").samefile(tmp_path / "renamed")
    assert os.readlink(tmp_path / "b/link") == "absent"


def test_a_move_that_a_signal_interrupts_still_succeeds(broker, tmp_path):
    code = f"""{BUILD_ON_LINUX_5_15}
signal.signal(signal.SIGALRM, lambda *_: None)
signal.siginterrupt(signal.SIGALRM, False)
for delay in range(1, 400, 4):
    signal.setitimer(signal.ITIMER_REAL, delay / 1e6)
    os.rename("a/file", "b/file")
    os.rename("b/file", "a/file")
signal.setitimer(signal.ITIMER_REAL, 0)
"""
    done = run(code, broker.path, tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


def test_it_moves_and_links_nothing_into_or_out_of_a_builds_folders(broker, tmp_path):
    for name in ("own", "own-not"):
        (tmp_path / name).mkdir()
    (tmp_path / "own-not/file").touch()
    code = f"""{BUILD_ON_LINUX_5_15}
os.symlink("../own-not", "out"), os.symlink("../own-not/file", "link")
for action in (os.rename, os.link):
    for out in ("../own-not", "out", f"/proc/self/fd/{{os.open('out', os.O_PATH)}}"):
        print(outcome(action, f"{{out}}/file", "b/new"), outcome(action, "a/file", f"{{out}}/new"))
print(outcome(os.link, "link", "b/new", src_dir_fd=os.open(".", os.O_PATH)))
print(outcome(os.rename, "../own", "b/new"), outcome(os.rename, "out/", "b/new"))
"""
    done = run(code, broker.path, tmp_path / "own")
    assert done.returncode == 0 and "None" not in done.stdout, done
    assert os.listdir(tmp_path / "own-not") == ["file"] and not os.listdir(tmp_path / "own/b")


def test_only_a_build_has_its_moves_made(broker, tmp_path):
    code = BUILD_ON_LINUX_5_15.replace("moves=True, ", "") + "os.rename('a/file', 'b/file')"
    assert "Invalid cross-device link" in run(code, broker.path, tmp_path).stderr


def test_an_absent_broker_is_named(tmp_path):
    assert "No broker answers at absent" in run(CONFINE, "absent", tmp_path).stderr


def test_where_the_one_listener_is_taken_it_confines_without_the_broker(broker, tmp_path):
    code = f"""
from par_worker.sandbox import confinement, seccomp
confinement.forbid_new_privileges()
seccomp.load(seccomp.compile_filter([]), seccomp.NEW_LISTENER)
{CONFINE}
os.chmod(".", 0o711)
os.listdir("..")
"""
    assert "PermissionError: [Errno 13]" in run(code, broker.path, tmp_path).stderr
    assert stat.S_IMODE(tmp_path.stat().st_mode) != 0o711
