"""Tiers: a session that passes one is stopped, alone, and its children count against it."""

import pytest

from tests.agents.python_exec.harness import (
    PATIENT,
    QUICK,
    Session,
    is_gone,
    open_agent,
)
from tests.support.supervisor import wait_until

MIB = 2**20
# Each in a tier of its own: filling memory takes CPU time, and spinning forks take memory.
TIERS = {"small": {"memory": "48MB"}, "large": {"cpu_seconds": 0.3}}
DAEMON = """
import os, time
def daemon(work):
    '''Leaves the session's group and its parent, as a daemon does. Returns the pid.'''
    reader, writer = os.pipe()
    if middle := os.fork():
        os.waitpid(middle, 0)
        return int(os.read(reader, 20))
    os.setsid()
    if pid := os.fork():
        os.write(writer, str(pid).encode())
    else:
        work()
    os._exit(0)
def spin(seconds=999):
    while time.process_time() < seconds: pass
"""


@pytest.fixture(scope="module")
def agent():
    with open_agent(tiers=TIERS, max_processes=12, max_file_size="1MB", **PATIENT) as opened:
        bystander = Session(opened)
        bystander.value("kept = 1")
        yield opened
        assert bystander.value("kept") == 1


@pytest.mark.parametrize(
    "code",
    [
        "held = b'x' * (80 << 20)",
        "import mmap\nheld = mmap.mmap(-1, 80 << 20)\nheld[::4096] = b'x' * (20 << 10)",
        "daemon(lambda: (b'x' * (80 << 20), time.sleep(999)))",
    ],
)
def test_passing_the_memory_limit_ends_only_that_session(session, code):
    answer = session.run(f"{DAEMON}\n{code}\ntime.sleep(999)")
    assert (answer["error_type"], answer["session_reset"]) == ("MemoryError", True)
    assert "small tier's 48 MB" in answer["error"]
    assert session.value("1 + 1") == 2


def test_an_absurd_allocation_fails_at_once_and_keeps_the_state(session):
    answer = session.run("size = 1 << 40\nb'x' * size")
    assert (answer["error_type"], answer["session_reset"]) == ("MemoryError", False)


def test_a_named_tier_gives_room_and_lasts(session):
    code = "import time\nheld = b'x' * (80 << 20)\ntime.sleep(0.2)"
    assert session.run(code, tier="medium")["success"]
    later = session.run("time.sleep(0.2)\nlen(held)")
    assert (later["result"], later["tier"]) == (80 * MIB, "medium")
    assert session.call("get_session")["memory_bytes"] > 80 * MIB


def test_the_analyzer_picks_the_tier_unless_the_caller_names_one(agent):
    heavy = "if False: import scipy"
    assert Session(agent).run(heavy)["tier"] == "large"
    assert Session(agent).run(heavy, tier="small")["tier"] == "small"


@pytest.mark.parametrize(
    "code",
    [
        "spin()",
        "subprocess.run('while :; do :; done', shell=True)",
        "while True: daemon(lambda: spin(0.01)); time.sleep(0.02)",
    ],
)
def test_passing_the_cpu_limit_interrupts_the_call(session, code):
    session.value(f"{DAEMON}\nimport subprocess\nkept = 1")
    answer = session.run(code, tier="large")
    assert answer["error_type"] == "CpuLimitError"
    assert session.value("kept") == 1


def test_cpu_time_is_counted_for_each_call(session):
    session.value(DAEMON, tier="large")
    for _ in range(5):
        assert session.run("spin(time.process_time() + 0.1)\ntime.sleep(0.1)")["success"]


def test_what_a_call_leaves_spinning_is_stopped():
    with open_agent(tiers=TIERS, **QUICK) as agent:
        session, bystander = Session(agent), Session(agent)
        bystander.value("kept = 1")
        pid = session.value(f"{DAEMON}\ndaemon(spin)", tier="large")
        wait_until(lambda: is_gone(pid), 120)
        assert session.run("1")["session_reset"]
        assert bystander.value("kept") == 1


def test_too_many_processes_end_the_session(session):
    code = "import subprocess\nall = [subprocess.Popen(['sleep', '999']) for _ in range(20)]"
    assert session.run(f"{code}\nall[0].wait()")["error_type"] == "ProcessLimitError"


def test_a_file_has_a_size_limit(session):
    answer = session.run("with open('big', 'wb') as file: file.write(bytes(2 << 20))")
    assert "File too large" in answer["error"]


@pytest.mark.parametrize("ending", ["close", "crash"])
def test_a_daemon_does_not_outlive_its_session(session, ending):
    pid = session.value(f"{DAEMON}\ndaemon(lambda: time.sleep(999))")
    assert not is_gone(pid)
    if ending == "close":
        session.call("close_session")
    else:
        session.run("os._exit(0)")
    assert is_gone(pid)


@pytest.mark.parametrize(
    "code",
    [
        "import resource; resource.setrlimit(resource.RLIMIT_RSS, (1, 1))",
        "import resource; resource.prlimit(0, resource.RLIMIT_RSS, (1, 1))",
        "import os; os.memfd_create('uncounted')",
    ],
)
def test_a_session_can_not_leave_its_accounting(session, code):
    assert session.run(code)["error_type"] in ("ValueError", "PermissionError", "OSError")


def test_tiers_and_their_sum_stay_within_the_agents_limit():
    with open_agent(memory=200 * MIB) as agent:
        tiers = agent.call("get_info")["tiers"]
        assert {tier["memory_bytes"] for tier in tiers.values()} == {100 * MIB}
        smaller, larger = Session(agent), Session(agent)
        smaller.value("held = b'x' * (30 << 20)")
        answer = larger.run("import time\nheld = b'x' * (75 << 20)\ntime.sleep(999)")
        assert "this session held the most" in answer["error"]
        assert smaller.value("len(held)") == 30 * MIB
