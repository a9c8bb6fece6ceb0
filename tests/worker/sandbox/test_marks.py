import os
import subprocess
import sys

import pytest

from par_worker.sandbox import marks

TREE = """
import ctypes, os, sys, threading, time
from par_worker.sandbox.marks import set_mark
set_mark(int(sys.argv[1]))
if (zombie := os.fork()) == 0:
    os._exit(0)
os.waitid(os.P_PID, zombie, os.WEXITED | os.WNOWAIT)
if (middle := os.fork()) == 0:
    os.setsid()
    if os.fork() == 0:
        threading.Thread(target=time.sleep, args=(60,)).start()
        os.write(1, b"%d\\n" % os.getpid())
        ctypes.CDLL(None).pthread_exit(None)  # it now looks like a zombie, but runs on
    os._exit(0)
os.waitpid(middle, 0)
os.write(1, b"%d\\n" % os.getpid())
time.sleep(60)
"""


@pytest.fixture
def start_tree():
    started = {}

    def start():
        mark = os.getpid() * 10 + len(started)
        command = [sys.executable, "-c", TREE, str(mark)]
        started[mark] = root = subprocess.Popen(command, stdout=subprocess.PIPE)
        return mark, {int(root.stdout.readline()) for _ in range(2)}

    yield start
    marks.kill_marked(started.__contains__)
    for root in started.values():
        root.communicate()


def test_a_mark_finds_and_kills_one_whole_tree(start_tree):
    (mark, pids), (other_mark, other_pids) = start_tree(), start_tree()
    assert set(marks.living(mark.__eq__)) == pids
    assert marks.read_mark(os.getpid()) is None
    marks.kill_marked(lambda found: found == mark)
    assert not any(marks.living(mark.__eq__))
    assert set(marks.living(other_mark.__eq__)) == other_pids


def test_the_caller_is_spared():
    code = """
import os, subprocess
from par_worker.sandbox import marks
marks.set_mark(own := os.getpid() * 10)
child = subprocess.Popen(["sleep", "60"])
marks.kill_marked(lambda mark: mark == own)
print(child.wait())
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"-9\n"
