"""Order, separation, timeouts, expiry, and telling the caller when state was lost."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from par_worker import CallError
from par_worker.testing import TestAgent
from tests.agents.python_exec.harness import (
    AGENT,
    QUICK,
    Session,
    is_gone,
    open_agent,
    waiting_for,
)
from tests.support.supervisor import wait_until


@pytest.fixture
def impatient():
    with open_agent(**QUICK) as opened:
        yield opened


async def test_calls_in_one_session_keep_their_order():
    async with TestAgent(AGENT) as agent:
        codes = ["import time; time.sleep(0.1); seen = []"]
        codes += [f"seen.append({n}); seen" for n in range(20)]
        answers = await asyncio.gather(*(agent.call("execute", {"code": code}) for code in codes))
    assert answers[-1]["result"] == list(range(20))


def test_sessions_run_side_by_side(agent, session):
    folder = session.folder
    blocked = session.stream(f"print('waiting', end='')\n{waiting_for('go')}")
    next(blocked)
    assert Session(agent).value("1 + 1") == 2
    assert session.call("get_session")["busy"]
    (folder / "go").touch()
    assert list(blocked)[-1]["success"]


def test_twenty_sessions_made_at_once_come_from_the_template(agent):
    code = "import os, sys\n[os.getpid(), os.getppid(), {'grpc', 'pydantic'} & set(sys.modules)]"
    with ThreadPoolExecutor(20) as threads:
        answers = list(threads.map(lambda _: Session(agent).value(code), range(20)))
    pids, parents, loaded = zip(*answers, strict=True)
    assert len(set(pids)) == 20
    assert len(set(parents)) == 1
    assert parents[0] != os.getpid()
    assert not any(loaded)


def test_each_caller_has_its_own_default_session(agent):
    agent.call("execute", {"code": "secret = 1"}, principal="ann")
    assert agent.call("execute", {"code": "secret"}, principal="bob")["error_type"] == "NameError"
    assert agent.call("list_sessions", principal="eve") == {"sessions": []}
    assert agent.call("close_session", principal="eve") == {"closed": False}
    with pytest.raises(CallError, match="404 unknown_session"):
        agent.call("get_session", principal="eve")
    assert agent.call("execute", {"code": "secret"}, principal="ann")["result"] == 1


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "import time; time.sleep(999)",
        "import os; os.system('sleep 999')",
        "import asyncio; await asyncio.sleep(999)",
    ],
)
def test_a_timeout_interrupts_and_keeps_the_state(session, code):
    session.value("import asyncio; kept = 1")
    answer = session.run(code, timeout=0.2)
    assert (answer["error_type"], answer["session_reset"]) == ("TimeoutError", False)
    after = session.run("kept")
    assert (after["result"], after["session_reset"]) == (1, False)


@pytest.mark.parametrize(
    "code",
    [
        "import itertools; sum(itertools.repeat(0))",
        "import time\nwhile True:\n    try: time.sleep(999)\n    except BaseException: pass",
    ],
)
def test_code_that_ignores_the_interrupt_is_killed_and_the_loss_is_told(impatient, code):
    session = Session(impatient)
    session.value("lost = 1", files={"kept.txt": "kept"})
    pid = session.pid
    answer = session.run(f"print('began')\n{code}", timeout=0.2)
    assert (answer["error_type"], answer["session_reset"]) == ("TimeoutError", True)
    assert answer["stdout"] == "began\n"
    assert is_gone(pid)
    after = session.run("['lost' in globals(), open('kept.txt').read()]")
    assert (after["result"], after["session_reset"]) == ([False, "kept"], True)
    assert not session.run("1")["session_reset"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("import os; os._exit(0)", "exited with status 0"),
        ("import ctypes; ctypes.string_at(0)", "Segmentation fault"),
        ("import os, time\nif os.fork(): os._exit(4)\ntime.sleep(999)", "exited with status 4"),
        ("import os, time; os.write(3, b'nonsense'); time.sleep(999)", "own connection"),
        ("import os, time; os.write(3, b'R\\0\\0\\0\\2[]'); time.sleep(999)", "own connection"),
    ],
)
def test_a_crash_affects_only_its_session(agent, session, code, cause):
    other = Session(agent)
    other.value("kept = 1")
    answer = session.run(code)
    assert answer["error_type"] == "SessionCrashed"
    assert cause in answer["error"]
    assert session.run("1")["session_reset"]
    assert other.value("kept") == 1


def test_a_death_between_calls_is_told(session):
    os.kill(session.pid, signal.SIGKILL)
    wait_until(lambda: session.call("get_session")["session_reset"])
    answer = session.run("1")
    assert (answer["success"], answer["session_reset"]) == (True, True)


def test_a_caller_that_leaves_interrupts_its_code(session):
    events = session.stream("kept = 1\nprint('began', end='')\nwhile True: pass")
    next(events)
    events.close()
    assert session.value("kept") == 1


def test_the_template_is_restarted_and_sessions_outlive_it(agent, session):
    template = session.value("import os; kept = 1; os.getppid()")
    assert psutil.Process(template).ppid() == os.getpid()
    os.kill(template, signal.SIGKILL)
    assert Session(agent).value("import os; os.getppid()") != template
    assert session.value("kept") == 1
    assert session.run("os._exit(1)")["error_type"] == "SessionCrashed"


def test_get_session_and_list_sessions(agent):
    agent.call("execute", {"code": "n = 3", "files": {"a/b.txt": "abc"}}, principal="lister")
    state = agent.call("get_session", principal="lister")
    assert state["variables"] == {"n": {"type": "int", "preview": "3"}}
    assert (state["files"], state["executions"], state["busy"]) == ({"a/b.txt": 3}, 1, False)
    (listed,) = agent.call("list_sessions", principal="lister")["sessions"]
    assert listed["session_id"] == "default"


def test_closing_ends_running_code_and_deletes_the_files(session):
    pid, folder = session.pid, session.folder
    running = session.stream("print('began', end='')\nwhile True: pass")
    next(running)
    assert session.call("close_session") == {"closed": True}
    assert list(running)[-1]["error_type"] == "SessionClosed"
    assert is_gone(pid)
    assert not folder.exists()
    assert not session.run("1")["session_reset"]


def test_an_idle_session_expires_but_a_busy_one_does_not():
    with open_agent(idle_seconds=0.3) as agent:
        session = Session(agent)
        pid = session.value("import os, time; time.sleep(0.6); os.getpid()")
        wait_until(lambda: is_gone(pid))
        with pytest.raises(CallError, match="has expired"):
            session.call("get_session")
        assert session.run("1")["session_reset"]


def test_at_the_cap_an_idle_session_makes_room_and_busy_ones_do_not():
    with open_agent(max_sessions=2) as agent:
        oldest, newer, newest = (Session(agent) for _ in range(3))
        for session in (oldest, newer, newest):
            session.value("kept = 1")
        assert newer.value("kept") == 1
        assert oldest.run("1")["session_reset"]
        running = [s.stream(f"print(1)\n{waiting_for('never')}") for s in (oldest, newer)]
        for events in running:
            next(events)
        with pytest.raises(CallError, match="429 too_many_sessions"):
            newest.run("1")
        for events in running:
            events.close()


def test_state_lost_in_a_restart_is_told(tmp_path):
    with open_agent(workspace=tmp_path) as agent:
        pid, folder = Session(agent, "a").pid, Session(agent, "a").folder
    assert is_gone(pid)
    assert not folder.exists()
    with open_agent(workspace=tmp_path) as agent:
        assert Session(agent, "a").run("1")["session_reset"]
        assert not Session(agent, "b").run("1")["session_reset"]


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"timeout": 0}, 422, "timeout"),
        ({"timeout": 601}, 422, "max_timeout"),
        ({"tier": "huge"}, 422, "tier"),
        ({"context": {"not a name": 1}}, 422, "Python name"),
        ({"context": {"big": "x" * 9_000_000}}, 413, "files"),
        ({"code": "#" * 300_000}, 413, "files"),
        ({"sesion_id": "typo"}, 422, "sesion_id"),
    ],
)
def test_bad_input_is_refused_with_its_cause(agent, fields, status, named):
    with pytest.raises(CallError, match=named) as refusal:
        agent.call("execute", {"code": "1"} | fields)
    assert refusal.value.status == status
