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
