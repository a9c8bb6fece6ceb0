"""The `direct` executor: trusted code, inside the worker."""

import gc
import os
import sys
import threading

import coverage
import pytest

from tests.agents.python_exec.harness import PATIENT, QUICK, Session, open_agent
from tests.support.supervisor import wait_until


@pytest.fixture(scope="module")
def agent():
    with open_agent(executor="direct", **PATIENT) as opened:
        yield opened


def test_it_runs_in_this_process_and_says_it_is_unconfined(agent, session):
    assert (
        session.value("import pathlib\nint(pathlib.Path('/proc/self').resolve().name)")
        == os.getpid()
    )
    isolation = agent.call("get_info")["isolation"]
    assert isolation["executor"] == "direct"
    assert "all its rights" in isolation["missing"][0]


def test_state_output_files_and_await(agent, session):
    before = os.getcwd()
    session.value("import asyncio, helper\nkept = helper.VALUE", files={"helper.py": "VALUE = 5"})
    answer = session.run(
        "print(kept)\nwith open('out', 'w') as f: f.write('x')\nawait asyncio.sleep(0, 6)"
    )
    assert (answer["stdout"], answer["result"], answer["files"]) == ("5\n", 6, {"out": "x"})
    assert os.getcwd() == before
    assert Session(agent).run("kept")["error_type"] == "NameError"
    assert Session(agent).run("import helper")["error_type"] == "ModuleNotFoundError"


def test_closing_a_session_closes_its_event_loop(session):
    address = session.value("import asyncio\nawait asyncio.sleep(0, id(asyncio.get_event_loop()))")
    [loop] = [each for each in gc.get_objects() if id(each) == address]
    session.call("close_session")
    wait_until(loop.is_closed)


def test_imports_are_restricted_even_when_built_at_run_time(session):
    assert session.run("import subprocess")["error_type"] == "RestrictedImportError"
    assert "policy restricts the import of os" in session.run("__import__('o' + 's')")["error"]


def test_a_timeout_interrupts_and_keeps_the_state(session):
    session.value("kept = 1")
    assert session.run("while True: pass", timeout=0.1)["error_type"] == "TimeoutError"
    assert session.value("kept") == 1


@pytest.fixture
def unmeasured():
    """Pauses coverage: in Python 3.11, traced threads stall while another has an interrupt due."""
    measuring = coverage.Coverage.current()
    if measuring:
        measuring.stop()
    yield
    if measuring:
        measuring.start()


def test_a_blocked_thread_is_left_behind_and_the_loss_is_told(unmeasured, monkeypatch):
    gate = threading.Lock()
    monkeypatch.setitem(sys.modules, "gate", gate)
    with open_agent(executor="direct", **QUICK) as agent, gate:
        session = Session(agent)
        blocked = session.value("import gate, threading; threading.get_ident()")
        answer = session.run("gate.acquire()", timeout=0.1)
        assert (answer["error_type"], answer["session_reset"]) == ("TimeoutError", True)
        assert session.value("1 + 1") == 2
        [thread] = [each for each in threading.enumerate() if each.ident == blocked]
    thread.join()
